// cpus: x86-64
// plugin: spinning.c
// Asynchronous cancellation strikes a library of C at any instruction, and its callers' destructors still run.
#include "scenario.h"

#include <dlfcn.h>

static volatile unsigned number, rounds;
static void (*spin)(volatile unsigned *, volatile unsigned *);
static int destroyed;

struct Guard {
    ~Guard() { destroyed++; }
};

static void *run(void *) {
    Guard guard;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
    spin(&number, &rounds);
    return nullptr;
}

int main() {
    spin = (decltype(spin))dlsym(dlopen("libspinning.so", RTLD_NOW), "spin");
    for (int round = 0; round < 60; round++) {
        pthread_t thread;
        rounds = 0;
        pthread_create(&thread, nullptr, run, nullptr);
        while (rounds < 20000) sched_yield();
        pthread_cancel(thread);
        pthread_join(thread, nullptr);
    }
    printf("%d\n", destroyed);
}
