// A handler that asks for a signal stack, in a thread that has none, sets one up and gives it up again.
#include "scenario.h"
#include <errno.h>

static char room[1 << 17];

FN void on_inner(int signo) {
    char here = 0;
    printf("signal %d on the new stack: %d\n", signo, (size_t)(&here - room) < sizeof room);
}

FN void on_outer(int signo) {
    stack_t old = {0};
    errno = 0;
    int result = sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, &old);
    printf("set: %d, errno %d, had none: %d\n", result, errno, old.ss_flags == SS_DISABLE);
    raise(signo + 2);
    printf("given up: %d\n", sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL));
    result = sigaltstack(&(stack_t){.ss_sp = room, .ss_size = 1}, NULL);
    printf("too small: %d, errno %d\n", result, errno);
}

FN void on_last(int signo) { sink = signo + sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL); }

FN void *keeps_it(void *unused) {
    stack_t now = {0};
    raise(SIGHUP);
    sigaltstack(NULL, &now);
    printf("kept: %d\n", now.ss_sp == room);
    return unused;
}

int main(void) {
    pthread_t thread;
    sigaction(SIGHUP, &(struct sigaction){.sa_handler = on_last, .sa_flags = SA_ONSTACK}, NULL);
    pthread_create(&thread, NULL, keeps_it, NULL);
    pthread_join(thread, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_outer, .sa_flags = SA_ONSTACK}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_inner, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    raise(SIGUSR1);
}
