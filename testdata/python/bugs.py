"""Runs the function that its argument names."""

import ctypes
import os
import sys
import threading
import time
from typing import Any

import shop

left: Any = None
right: Any = None


def one_caller() -> None:
    token = os.environ.get("TOKEN", "") + " and tea"
    shop.lookup(len(token))


def another_caller() -> None:
    shop.visit(lambda: list(map(shop.lookup, [2])))


def peek() -> None:
    ctypes.string_at(8)


def poke() -> None:
    ctypes.memset(8, 0, 8)


def beneath_extension() -> None:
    shop.visit(peek)


def smashed() -> None:
    shop.smash()


def endless() -> None:
    sys.setrecursionlimit(10**7)
    shop.visit(endless)


def use_freed() -> None:
    carts = [[number] for number in range(200)]
    shop.remember(carts[100])
    del carts
    fillers = [b"x" * 40 + bytes([number]) for number in range(200)] + [b"y" * 30 + bytes([n]) for n in range(200)]
    print(shop.first_remembered(), len(fillers))


def rearrange() -> None:
    shop.move_shelf(0x5000)


def overwritten() -> None:
    rearrange()
    shop.count_stock()


def gil_and_mutex() -> None:
    threading.Thread(target=lambda: shop.audit()).start()
    while shop.parked_count() < 1:
        time.sleep(0.001)
    shop.pay()


def transfer(source: Any, target: Any, barrier: threading.Barrier) -> None:
    with source:
        if barrier.wait() == 0:
            print("stuck", flush=True)
        with target:
            pass


def in_opposite_orders(make: Any) -> None:
    global left, right
    left, right, barrier = make(), make(), threading.Barrier(2)
    threading.Thread(target=transfer, args=(left, right, barrier)).start()
    transfer(right, left, barrier)


def rlocks() -> None:
    in_opposite_orders(threading.RLock)


def locks() -> None:
    in_opposite_orders(threading.Lock)


def lock_as_signal() -> None:
    """No deadlock: the thread has left its `with`, and waits for someone to release the lock that it then took."""
    done = threading.Lock()
    with done:
        pass
    done.acquire()
    print("stuck", flush=True)
    done.acquire()


def busy() -> None:
    outer, inner, started = threading.RLock(), threading.Lock(), threading.Barrier(4, lambda: print("busy", flush=True))

    def work() -> None:
        started.wait()
        while True:
            with outer, inner:
                sum(range(1000))
            time.sleep(0.001)

    for _ in range(3):
        threading.Thread(target=work).start()
    work()


globals()[sys.argv[1]]()
