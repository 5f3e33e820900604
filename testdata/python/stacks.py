"""Stops threads in every kind of frame, prints the interpreter's own tracebacks of them, and crashes."""

import json
import sys
import threading
import time
import traceback
from collections.abc import Callable, Coroutine, Generator, Iterator
from typing import Any

import shop


def recurse(depth: int) -> None:
    if depth:
        recurse(depth - 1)
    shop.park()


def numbers() -> Iterator[int]:
    yield 1
    yield shop.park()


def delegate() -> Iterator[int]:
    yield from numbers()


class Pause:
    def __await__(self) -> Generator[None, None, None]:
        yield


async def fetch() -> None:
    try:
        await Pause()
    finally:
        shop.park()


async def serve() -> None:
    await fetch()


def cancel(task: Coroutine[Any, Any, None]) -> None:
    task.send(None)
    task.throw(KeyError())


class Größe:
    def __init__(self, last: bool) -> None:
        if last:
            self.价格_𠀀()

    def 价格_𠀀(self) -> None:
        shop.visit(
            lambda: [shop.park() for _ in range(1)],
        )


def construct() -> None:
    # After some rounds, the interpreter calls `__init__` by way of a frame that tracebacks do not have.
    for index in range(200):
        Größe(index == 199)


def far_lines() -> None:
    exec(compile("\n" * 70000 + "shop.park()", "généré.py", "exec"))


def report(frame: Any) -> int:
    frames = {**sys._current_frames(), threading.get_ident(): frame}
    stacks = {thread.native_id: traceback.walk_stack(frames[thread.ident or 0]) for thread in threading.enumerate()}
    lines = {tid: [[f.f_code.co_name, f.f_code.co_filename, n] for f, n in stack] for tid, stack in stacks.items()}
    print(json.dumps(lines), flush=True)
    return 3


def checkout(count: int, name: str, *rest: int, flag: bool = True) -> None:
    nothing, price, debt, huge, raw = None, 2.5, -(2**70), 2**200, b"a\xff"
    wide, items, pair, table, cart = "žluť 价𠀀", [1, "two", [3], 4.0, 5, 6], (7, None), {1: 2}, Größe(False)

    def total() -> object:
        return count, price

    shop.lookup(report(sys._getframe()))
    unbound = nothing, debt, huge, raw, wide, items, pair, table, cart
    print(unbound)


def main() -> None:
    sys.setrecursionlimit(10000)
    depth = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    works: list[Callable[[], object]] = [
        lambda: recurse(depth),
        lambda: sum(delegate()),
        lambda: cancel(serve()),
        construct,
        far_lines,
    ]
    for work in works:
        threading.Thread(target=work, daemon=True).start()
    while shop.parked_count() < len(works):
        time.sleep(0.001)
    shop.visit(lambda: checkout(250, "green tea", 8, 9))


if __name__ == "__main__":
    main()
