/* The second thread overflows its stack while the first waits for it. */
#include "scenario.h"

FN static void descend(int depth) {
    if (depth >= 0) descend(depth + 1);
    WORK();
}

static void *work(void *unused) {
    descend(0);
    return unused;
}

static void *nothing(void *unused) { return unused; }

static void on_fault(int signo) { _exit(signo); }

int main(int count, char **words) {
    /* The kernel cannot run a handler without a signal stack, and kills the process at once. */
    if (count > 1 && strcmp(words[1], "handled") == 0) signal(SIGSEGV, on_fault);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 18);
    /* More threads come and go than there are signal stacks. */
    for (int round = 0; round < 1200; round++) {
        pthread_create(&thread, &attributes, nothing, NULL);
        pthread_join(thread, NULL);
    }
    pthread_create(&thread, &attributes, work, NULL);
    return pthread_join(thread, NULL);
}
