/* Prints the nanoseconds that a malloc and its free take, or a lock and its unlock, as the best of many rounds.
   The first argument is `heap` or `lock`. A second one adds an idle thread. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define PAIRS 500000
#define ROUNDS 30

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void *volatile kept;

static void *idle(void *unused) {
    pause();
    return unused;
}

int main(int count, char **words) {
    pthread_t thread;
    if (count < 2 || (count > 2 && pthread_create(&thread, NULL, idle, NULL) != 0)) return 1;
    /* The thread has its ring before the first round. */
    usleep(20000);
    double best = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        if (words[1][0] == 'h') {
            for (int i = 0; i < PAIRS; i++) free(kept = malloc(48));
        } else {
            for (int i = 0; i < PAIRS; i++) pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
        }
        clock_gettime(CLOCK_MONOTONIC, &end);
        double ns = ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) / PAIRS;
        if (ns < best) best = ns;
    }
    printf("%f\n", best);
}
