"""Does to a program what `ld -z mark-plt` of binutils 2.42 does: each JUMP_SLOT's addend becomes its PLT entry."""

import re
import struct
import subprocess
import sys

sections = subprocess.check_output(["readelf", "-SW", sys.argv[1]], text=True)
start, size = (int(word, 16) for word in re.search(r"\.rela\.plt +RELA +\w+ (\w+) (\w+)", sections).groups())
plt = int(re.search(r" \.plt +PROGBITS +(\w+)", sections)[1], 16)
with open(sys.argv[1], "r+b") as file:
    for index in range(size // 24):
        file.seek(start + 24 * index + 16)
        file.write(struct.pack("<q", plt + 16 * (index + 1)))
