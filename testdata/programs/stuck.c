/* Two threads deadlock, a third exits after that, and then main prints "stuck" and waits. */
#include "scenario.h"
pthread_mutex_t alice = PTHREAD_MUTEX_INITIALIZER, bob = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t holding;
FN void *transfer(void *first) {
    pthread_mutex_lock(first);
    pthread_barrier_wait(&holding);
    pthread_mutex_lock(first == &alice ? &bob : &alice);
    return first;
}
FN void *pass_by(void *unused) { WORK(); return unused; }
int main(void) {
    pthread_t thread;
    pthread_barrier_init(&holding, 0, 2);
    pthread_create(&thread, 0, transfer, &alice);
    pthread_create(&thread, 0, transfer, &bob);
    /* glibc's lock word is 2 once a thread waits. */
    while (*(volatile int *)&alice != 2 || *(volatile int *)&bob != 2) sched_yield();
    pthread_create(&thread, 0, pass_by, 0);
    pthread_join(thread, 0);
    printf("stuck %d\n", getpid());
    fflush(stdout);
    pause();
}
