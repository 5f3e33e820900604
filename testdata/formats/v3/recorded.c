/* An ordinary build, which ran under `coretrace record`. Its argument picks how it ends. */
#define main earlier_endings
#include "../v2/recorded.c"
#undef main

#include <fcntl.h>
#include <sys/resource.h>

STEP char *new_label(size_t size) { return malloc(size); }
STEP void fill_label(volatile char *label, size_t count) {
    for (size_t at = 0; at < count; at++) label[at] = 'x';
}
STEP void drop_label(char *label) { free(label), sink++; }
STEP int open_log(void) { return open("/released/recorded", O_RDONLY) + (int)(sink & 0); }
STEP void close_log(int log) { sink = close(log); }
STEP void read_log(int log) {
    char byte;
    if (read(log, &byte, 1) < 0) abort();
}

int main(int count, char **words) {
    const char *way = words[count - 1];
    earlier_endings(count, words);
    if (!strcmp(way, "overflow")) fill_label(new_label(32), 40);
    if (!strcmp(way, "slack")) {
        char *label = new_label(21);
        fill_label(label, 22);
        drop_label(label);
    }
    if (!strcmp(way, "closed")) {
        int log = open_log();
        close_log(log);
        read_log(log);
    }
    if (!strcmp(way, "descriptors")) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){40, 40});
        while (open_log() >= 0) {}
        abort();
    }
    if (!strcmp(way, "memory")) {
        for (int round = 0; round < 50; round++) new_label(200);
        fill_label(new_label((size_t)1 << 46), 1);
    }
    return 0;
}
