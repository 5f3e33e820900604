/* Counts its own calls of `probed` with a uprobe that it sets once it runs, as a tracer would from outside.
   The argument is that function's offset in the file. It prints "refused" where the kernel gives it no uprobes. */
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

volatile long total;


__attribute__((noipa)) long probed(long first, long second) {
    total++;
    return first + second;
}

int main(int count, char **words) {
    struct perf_event_attr event = {.size = sizeof event, .config1 = (uintptr_t)words[0]};
    FILE *type = fopen("/sys/bus/event_source/devices/uprobe/type", "r");
    if (count < 2 || !type || fscanf(type, "%u", &event.type) != 1) return puts("refused") < 0;
    event.config2 = strtoull(words[1], NULL, 16);
    int probe = syscall(SYS_perf_event_open, &event, 0, -1, -1, 0);
    if (probe < 0) return puts("refused") < 0;
    long sum = 0;
    for (long round = 0; round < 200000; round++) sum += probed(round, 1);
    uint64_t hits = 0;
    if (read(probe, &hits, sizeof hits) != sizeof hits) return 1;
    printf("%lu hits, %ld\n", hits, sum);
}
