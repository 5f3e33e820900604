// In a large module the budget makes only single pages writable. Afterwards none is, and the code is one mapping again.
// cpus: x86-64
#include <stdio.h>
#include <string.h>

__asm__(".text\n.skip 20 << 20, 0xcc");

__attribute__((noinline)) static unsigned hot(unsigned value) {
    __asm__ volatile("");
    return value * 2654435761u + (value >> 7) + 1;
}

int main(void) {
    unsigned value = 0, mappings = 0, writable = 0;
    for (int round = 0; round < 2000000; round++) value = hot(value);
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) {
        writable += strstr(line, " rwxp ") != NULL;
        mappings += strstr(line, " r-xp ") && strstr(line, "/program\n");
    }
    printf("%u %u %u\n", value, mappings, writable);
}
