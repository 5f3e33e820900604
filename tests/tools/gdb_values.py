"""For gdb -x: stops the program in each function of $STOPS, saves a core, and compares coretrace's values with gdb's.

The last line is JSON: how many values agreed, how many only one of the two could tell, and each that differs.
"""

import json
import os
import random
import re
import struct
import subprocess

import gdb

MAX_TEXT = 120
tally = {"agreed": 0, "only_gdb": 0, "only_ours": 0, "differences": []}


def unescaped(text):
    """The bytes of one of coretrace's quoted strings."""
    simple = {"n": b"\n", "r": b"\r", "t": b"\t", "0": b"\0"}

    def byte(escape):
        code = escape[1].decode()
        if code[0] == "x":
            return bytes([int(code[1:], 16)])
        return chr(int(code[2:-1], 16)).encode() if code[0] == "u" else simple.get(code, escape[1])

    return re.sub(rb"\\(x..|u\{\w+\}|.)", byte, text[1 : text.rindex('"')].encode())


def c_string(value, capacity):
    text = b""
    while len(text) < min(capacity, MAX_TEXT) and int(value[len(text)]) != 0:
        text += bytes([int(value[len(text)]) & 0xFF])
    return text


def agrees(ours, value):
    """Whether coretrace's text says what gdb's value does. None if the text holds no value, as `{…}` does."""
    kind = value.type.strip_typedefs()
    if kind.code in (gdb.TYPE_CODE_STRUCT, gdb.TYPE_CODE_UNION):
        return None
    if kind.code == gdb.TYPE_CODE_ARRAY and not ours.startswith('"'):
        items = [item for item in re.findall(r'"(?:[^"\\]|\\.)*"…?|[^\[\], ][^,\]]*', ours) if item != "…"]
        return all(agrees(item, value[index]) is not False for index, item in enumerate(items)) if items else None
    if ours.startswith('"'):
        return unescaped(ours) == c_string(
            value, kind.sizeof or MAX_TEXT if kind.code == gdb.TYPE_CODE_ARRAY else MAX_TEXT
        )
    first = ours.split(" ")[0]
    if kind.code == gdb.TYPE_CODE_PTR:
        pointee = ours.partition(" → ")[2]
        return int(first, 16) == int(value) and (not pointee or agrees(pointee, value.dereference()) is not False)
    if kind.code == gdb.TYPE_CODE_FLT:
        form = "f" if kind.sizeof == 4 else "d"
        return (
            str(float(value)) == "nan"
            if first == "NaN"
            else struct.pack(form, float(first)) == struct.pack(form, float(value))
        )
    return first in (str(value), str(int(value)))


def compare(where, ours, read):
    try:
        value = read()
        if ours["state"] != "known":
            tally["only_gdb"] += not value.is_optimized_out and "<" not in str(value)[:1]
            return
        verdict = agrees(ours["value"], value)
    except gdb.error:
        tally["only_ours"] += ours["state"] == "known"
        return
    tally["agreed"] += verdict is True
    if verdict is False:
        tally["differences"].append(f"{where}: {ours['value']}, and gdb says {value}")
    for field in ours.get("fields", []):
        compare(f"{where}.{field['name']}", field, lambda name=field["name"]: value[name])


def by_machine_frame(frames, is_inlined):
    """For each frame of the machine, its function and then those that were inlined into it."""
    groups = [[]]
    for frame in frames:
        groups[-1].insert(0, frame)
        if not is_inlined(frame):
            groups.append([])
    return groups[:-1]


def is_overwritten(frame, name):
    """Whether gdb would take the variable from a register that the frame's call was free to overwrite."""
    if frame.level() == 0 or all(inner.type() == gdb.INLINE_FRAME for inner in newer_frames(frame)):
        return False
    frame.select()
    places = gdb.execute(f"info address {name}", to_string=True)
    ranges = re.findall(r"Range (0x\w+)-(0x\w+): a variable in \$(?:r[acd]x|r[sd]i|r[89]|r1[01])\b", places)
    return any(int(start, 16) < frame.pc() <= int(end, 16) for start, end in ranges)


def newer_frames(frame):
    while frame := frame.newer():
        yield frame


def compare_stop():
    gdb.execute("generate-core-file core", to_string=True)
    command = ["coretrace", "extract", "core", "program", "--json", "-o", "calls.txt"]
    stack = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["threads"][0]["stack"]
    frames = [gdb.newest_frame()]
    while frames[-1].older():
        frames.append(frames[-1].older())
    ours = by_machine_frame(stack, lambda frame: frame["inlined"])
    ours = [group for group in ours if group[0]["found_by"] != "tail_call"]
    theirs = by_machine_frame(frames, lambda frame: frame.type() == gdb.INLINE_FRAME)
    theirs = [group for group in theirs if group[0].type() != gdb.TAILCALL_FRAME]
    for our_group, their_group in zip(ours, theirs, strict=False):
        assert int(our_group[0]["address"], 16) == their_group[0].pc(), (our_group, their_group[0].name())
        for our_frame, frame in zip(our_group, their_group, strict=False):
            for variable in our_frame.get("variables", []):
                name = variable["name"]
                if variable["argument"] and is_overwritten(frame, name):
                    continue
                compare(
                    f"{our_frame['function']}: {name}", variable, lambda name=name, frame=frame: frame.read_var(name)
                )


random.seed(1)
gdb.execute("set suppress-cli-notifications on")
gdb.execute("start")
for function in os.environ["STOPS"].split():
    stop = gdb.Breakpoint(function, internal=True)
    stop.ignore_count = random.randrange(6)
    gdb.execute("continue")
    assert stop.hit_count > 0 and stop.ignore_count == 0, f"{function} was not reached"
    stop.delete()
    gdb.execute(f"stepi {random.randrange(1, 40)}")
    compare_stop()
print(json.dumps(tally))
