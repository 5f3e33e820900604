// cpus: x86-64
// Asynchronous cancellation strikes a loop of calls at any instruction, and the destructors further out still run.
#include "scenario.h"

#include <semaphore.h>

static sem_t spinning;
static int destroyed;

struct Guard {
    ~Guard() { destroyed++; }
};

FN static void step() { WORK(); }

FN static void spin() {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
    for (;;) step();
}

static void (*volatile work)() = spin;

static void *run(void *) {
    Guard guard;
    sem_post(&spinning);
    work();
    return nullptr;
}

int main() {
    for (int round = 0; round < 30; round++) {
        pthread_t thread;
        int start = sink;
        pthread_create(&thread, nullptr, run, nullptr);
        sem_wait(&spinning);
        while (sink - start < 1000) sched_yield();
        pthread_cancel(thread);
        pthread_join(thread, nullptr);
    }
    printf("%d\n", destroyed);
}
