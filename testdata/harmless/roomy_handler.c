// A handler asks for a signal stack that the program never set up, and needs most of its thread's stack.
// limits: ulimit -s 8192
// compilers: gcc clang musl-gcc
#include "scenario.h"

static volatile size_t needed;

FN void on_signal(int signo) {
    volatile char room[needed];
    for (size_t left = needed; left > 0; left -= 1024) room[left - 1] = (char)signo;
    printf("%d\n", room[1023]);
}

FN void *use_stack(void *megabytes) {
    stack_t stack;
    sigaltstack(NULL, &stack);
    printf("has a signal stack: %d\n", !(stack.ss_flags & SS_DISABLE));
    needed = (size_t)megabytes << 20;
    raise(SIGUSR1);
    return NULL;
}

int main(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    use_stack((void *)6);
    for (size_t megabytes = 1; megabytes <= 16; megabytes *= 4) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstacksize(&attributes, (megabytes + 1) << 20);
        pthread_t thread;
        pthread_create(&thread, &attributes, use_stack, (void *)megabytes);
        pthread_join(thread, NULL);
    }
}
