// cpus: x86-64
// arguments: restores
// arguments: leaves_zeros
// reported: yes
// flags: -Wl,-z,now -fno-stack-protector
// status: 3
// except: default sampled ring-file tiny-ring skip budget perf run marks-only watched
// A crash handler overwrites all anonymous memory but its stack, and makes calls meanwhile. Only `record` hears of a
// handler in time.
#include "scenario.h"

#include <fcntl.h>
#include <stdint.h>

struct range {
    volatile uint64_t *start, *end;
};

static int restores = 1;

/* The kernel reads this part of a thread's storage whenever it preempts the thread, and kills it for nonsense there. */
extern const long __rseq_offset __attribute__((weak));
static char *kernels_area;

FN static void flip(volatile uint64_t *word) { *word = ~*word; }

FN static void change(struct range range) {
    for (volatile uint64_t *word = range.start; word < range.end && word < range.start + 1024; word++) {
        if ((uintptr_t)((char *)word - kernels_area) < 32) continue;
        if (restores) flip(word);
        else *word = 0;
    }
}

static void on_fault(int signo) {
    char maps[65536] = {0}, *rest = maps;
    struct range ranges[256];
    int count = 0, file = open("/proc/self/maps", O_RDONLY);
    for (ssize_t got = 0, used = 0; (got = read(file, maps + used, sizeof maps - 1 - used)) > 0;) used += got;
    for (char *line; (line = strsep(&rest, "\n")) && count < 256;) {
        struct range *range = &ranges[count];
        if (!strstr(line, "rw-p") || strpbrk(line, "/[") || sscanf(line, "%p-%p", &range->start, &range->end) != 2) continue;
        count += (char *)range->start > (char *)&signo || (char *)&signo > (char *)range->end;
    }
    write(1, "testing\n", 8);
    for (int i = 0; i < count; i++) change(ranges[i]);
    for (int i = 0; i < count && restores; i++) change(ranges[i]);
    _exit(3);
}

int main(int count, char **words) {
    restores = count > 1 && strcmp(words[1], "restores") == 0;
    if (&__rseq_offset) kernels_area = (char *)__builtin_thread_pointer() + __rseq_offset;
    signal(SIGSEGV, on_fault);
    FAULT();
}
