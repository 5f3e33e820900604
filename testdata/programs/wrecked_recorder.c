/* Takes away the memory of the recorder's rings, so that the next hook faults. */
#include "scenario.h"

#include <stdint.h>
#include <sys/mman.h>

FN static void innocent(void) { WORK(); }

int main(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[512];
    uint64_t *start = NULL, *end = NULL, *ring = NULL;
    while (fgets(line, sizeof line, maps)) {
        if (strstr(line, " rw-") && sscanf(line, "%p-%p", &start, &end) == 2 && *start == 0x647268746374c0de) ring = start;
    }
    /* The mask of the ring's cursor. */
    ring[17] = ring[16] = 0x7fffffffff00;
    innocent();
}
