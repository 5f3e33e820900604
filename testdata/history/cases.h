/* Each program here has several cases, and its argument picks one. */
#pragma once
#include "scenario.h"
#include <semaphore.h>

static void *volatile kept;

struct a_case {
    const char *name;
    void (*run)(void);
};
#define CASE(name) {#name, name}

#define MAIN(...)                                                   \
    int main(int count, char **words) {                             \
        static const struct a_case cases[] = {__VA_ARGS__};         \
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) { \
            if (count > 1 && !strcmp(words[1], cases[i].name)) cases[i].run(); \
        }                                                           \
        return 0;                                                   \
    }

/* Innocent work on blocks of a size that no case uses. */
FN static void churn(int rounds) {
    while (rounds--) free(kept = malloc(700));
    WORK();
}

struct job {
    const char *name;
    void (*run)(void);
    int stays;
    sem_t done;
};

FN static void *run_job(void *argument) {
    struct job *job = (struct job *)argument;
    int stays = job->stays;
    pthread_setname_np(pthread_self(), job->name);
    job->run();
    sem_post(&job->done);
    while (stays) pause();
    return NULL;
}

static struct job jobs[4];
static int job_count;

FN static pthread_t start_job(const char *name, void (*run)(void), int stays) {
    struct job *job = &jobs[job_count++];
    pthread_t thread;
    job->name = name, job->run = run, job->stays = stays;
    sem_init(&job->done, 0, 0);
    pthread_create(&thread, NULL, run_job, job);
    return thread;
}

/* Returns once `run` has. Its thread stays alive. */
FN static void in_thread(const char *name, void (*run)(void)) {
    start_job(name, run, 1);
    sem_wait(&jobs[job_count - 1].done);
}
