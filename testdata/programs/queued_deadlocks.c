/* Hangs: six threads lock in one cycle and two in another, and 200 more queue behind them. */
#include "scenario.h"
#include <pthread.h>

enum { HOLDERS = 8, QUEUED = 200 };
static pthread_mutex_t locks[HOLDERS];
static pthread_barrier_t all_hold;

FN void take(long lock) { pthread_mutex_lock(&locks[lock]); WORK(); }

FN void *hold(void *argument) {
    long own = (long)argument;
    take(own);
    pthread_barrier_wait(&all_hold);
    take(own < 6 ? (own + 1) % 6 : 13 - own);
    return NULL;
}

FN void *queue(void *argument) { take((long)argument % HOLDERS); return NULL; }

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&all_hold, NULL, HOLDERS + 1);
    for (long each = 0; each < HOLDERS; each++) pthread_create(&thread, NULL, hold, (void *)each);
    pthread_barrier_wait(&all_hold);
    for (long each = 0; each < QUEUED; each++) pthread_create(&thread, NULL, queue, (void *)each);
    sink = write(1, "stuck\n", 6);
    pause();
}
