// fork waits for stdio's lock, whose holder waits for a new thread, and children are forked while threads come and go.
// compilers: gcc
// cpus: x86-64
#include "child.h"
#include "crowd.h"

static sem_t is_flushing, is_forking;

FN void announce_fork(void) { sem_post(&is_forking); }

FN ssize_t write_slowly(void *unused, const char *bytes, size_t count) {
    sem_post(&is_flushing);
    sem_wait(&is_forking);
    gather_crowd(20, 1 << 17, NULL);
    return unused || !bytes ? 0 : (ssize_t)count;
}

FN void *flush_all(void *unused) {
    fputs("x", fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_slowly}));
    fflush(NULL);
    for (int i = 0; i < 10; i++) gather_crowd(20, 1 << 17, NULL);
    return unused;
}

FN void *work(void *unused) { return unused; }

int main(void) {
    pthread_atfork(announce_fork, NULL, NULL);
    pthread_t flusher, worker;
    pthread_create(&flusher, NULL, flush_all, NULL);
    sem_wait(&is_flushing);
    for (int i = 0; i < 20; i++) IN_CHILD(pthread_create(&worker, NULL, work, NULL), pthread_join(worker, NULL));
    pthread_join(flusher, NULL);
}
