/* Starts 100 threads that wait, of which the last has work to do first. Prints the ring files' MiB, and is killed. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

enum { THREADS = 100 };
static pthread_barrier_t started;
static volatile long sum;

__attribute__((noipa)) static void late_work(long step) { sum += step * sum + step; }

static void *wait_for_ever(void *has_work) {
    for (long step = 0; has_work && step < 200; step++) late_work(step);
    pthread_barrier_wait(&started);
    for (;;) pause();
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&started, NULL, THREADS);
    for (int count = 2; count < THREADS; count++) pthread_create(&thread, NULL, wait_for_ever, NULL);
    pthread_create(&thread, NULL, wait_for_ever, &thread);
    pthread_barrier_wait(&started);
    if (system("du -sm \"$CORETRACE_DIR\" >taken") == 0) raise(SIGKILL);
}
