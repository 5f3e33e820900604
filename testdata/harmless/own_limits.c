// Uses most of its address space, its data segment or its locked memory, while it has many threads.
// limits: ulimit -l 8192
// arguments: address-space
// arguments: data
// arguments: locked
// user: nobody
// compilers: gcc
// cpus: x86-64
// The table in which `coretrace tune` counts calls is locked with the program's memory.
// except: counting
#include "crowd.h"
#include <sys/mman.h>
#include <sys/resource.h>

static size_t wanted;

FN void take_the_rest(void) {
    void *rest = mmap(NULL, wanted, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    printf("the rest is there: %d\n", rest != MAP_FAILED);
}

int main(int count, char **arguments) {
    const char *limit = arguments[count - 1];
    if (!strcmp(limit, "locked")) {
        printf("mlockall: %d\n", mlockall(MCL_CURRENT | MCL_FUTURE));
        /* Pages that are locked cannot be discarded. */
        printf("is locked: %d\n", madvise((void *)((size_t)&sink & -4096), 4096, MADV_COLD) != 0);
        wanted = 2 << 20;
        printf("%d threads\n", gather_crowd(20, 1 << 16, take_the_rest));
    } else {
        setrlimit(strcmp(limit, "data") ? RLIMIT_AS : RLIMIT_DATA, &(struct rlimit){500 << 20, 500 << 20});
        wanted = 400 << 20;
        printf("%d threads\n", gather_crowd(200, 1 << 17, take_the_rest));
    }
}
