/* usage: thread_churn IDLE BATCH. Prints the microseconds that starting, running and joining a thread take, while
   IDLE others are alive and BATCH at a time come and go. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define THREADS 4000
#define ROUNDS 5
#define MOST_IN_BATCH 2000

static sem_t has_started;
static volatile int sink;

__attribute__((noinline)) static void *work(void *unused) {
    sink = sink + 1;
    return unused;
}

static void *idle(void *unused) {
    sem_post(&has_started);
    pause();
    return unused;
}

int main(int count, char **arguments) {
    static pthread_t threads[MOST_IN_BATCH];
    long batch = count == 3 ? strtol(arguments[2], NULL, 10) : 0;
    if (batch < 1 || batch > MOST_IN_BATCH) return 2;
    sem_init(&has_started, 0, 0);
    for (long left = strtol(arguments[1], NULL, 10); left > 0; left--) {
        if (pthread_create(threads, NULL, idle, NULL) != 0) return 1;
        sem_wait(&has_started);
    }
    double best = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (long done = 0; done < THREADS; done += batch) {
            for (long i = 0; i < batch; i++) {
                if (pthread_create(&threads[i], NULL, work, NULL) != 0) return 1;
            }
            for (long i = 0; i < batch; i++) pthread_join(threads[i], NULL);
        }
        clock_gettime(CLOCK_MONOTONIC, &end);
        double us = ((double)(end.tv_sec - start.tv_sec) * 1e6 + (double)(end.tv_nsec - start.tv_nsec) / 1e3) / THREADS;
        if (us < best) best = us;
    }
    printf("%f\n", best);
}
