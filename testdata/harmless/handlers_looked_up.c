// cpus: x86-64
// compilers: gcc
// except: default sampled ring-file tiny-ring skip budget perf run marks-only watched
// A runtime checks its handlers through a `sigaction` that it has looked up by name, and survives faults. Only `record`
// puts shims before handlers.
#include "scenario.h"

#include <dlfcn.h>
#include <sys/mman.h>

static char *page;

FN static void count(void) { WORK(); }

/* It makes more calls than the recorder keeps of a handler. */
static void on_fault(int signo) {
    for (int round = 0; round < 100 * signo; round++) count();
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
}

int main(void) {
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, on_fault);
    for (int round = 0; round < 200; round++) {
        mprotect(page, 4096, PROT_NONE);
        ++*(volatile char *)page;
    }
    int (*looked_up)(int, const struct sigaction *, struct sigaction *) = dlsym(RTLD_DEFAULT, "sigaction");
    struct sigaction installed;
    looked_up(SIGSEGV, NULL, &installed);
    printf("%d %d %d\n", installed.sa_handler == on_fault, sink, dlsym(RTLD_NEXT, "puts") == dlsym(RTLD_DEFAULT, "puts"));
}
