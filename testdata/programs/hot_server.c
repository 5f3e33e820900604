/* For `record`. Four threads are inside `reply` when the budget switches it off, then return from it and sleep. The
   first thread crashes in a later call of `reply`, while that is off. */
#include "scenario.h"

#include <semaphore.h>

enum { SLEEPERS = 4, REQUESTS = 300000 };

static sem_t arrived, released;

FN void reply(int *out, int waits) {
    if (waits) sem_post(&arrived), sem_wait(&released);
    *out = 1;
    WORK();
}

FN void handle(int *out, int waits) {
    reply(out, waits);
    WORK();
}

FN void *sleeper(void *number) {
    char name[16];
    snprintf(name, sizeof name, "sleeper-%d", (int)(long)number);
    pthread_setname_np(pthread_self(), name);
    int out;
    handle(&out, 1);
    sem_post(&arrived);
    for (;;) pause();
}

FN void audit(void) {
    for (int i = 0; i < 20000; i++) WORK();
}

FN void tidy(void) { WORK(); }

int main(void) {
    int out;
    pthread_t thread;
    sem_init(&arrived, 0, 0), sem_init(&released, 0, 0);
    for (long i = 0; i < SLEEPERS; i++) pthread_create(&thread, NULL, sleeper, (void *)i), sem_wait(&arrived);
    for (int i = 0; i < REQUESTS; i++) handle(&out, 0);
    for (int i = 0; i < SLEEPERS; i++) sem_post(&released), sem_wait(&arrived);

    /* A short call between two long waits, for measuring. */
    usleep(8000), audit(), usleep(8000), tidy();
    /* Those calls may have switched everything on again. */
    for (int i = 0; i < REQUESTS; i++) handle(&out, 0);
    usleep(8000);
    handle((int *)(long)(sink * 0 + 8), 0);
    return out;
}
