// A handler has little of its signal stack to spare, and makes its thread's first traced calls there.
// flags: -Wl,-z,now
// cpus: x86-64
#include "scenario.h"
#include <dlfcn.h>
#include <sys/mman.h>

enum { GUARD = 4096, SIZE = 32768, SPARE = 1024 };

static char *bottom;

FN void slow_call(void) { usleep(100); }

UNTRACED static void on_signal(int signo) {
    volatile char filler[(char *)__builtin_frame_address(0) - bottom - SPARE];
    filler[0] = (char)signo;
    slow_call();
    sink += filler[0];
}

UNTRACED static void *take_signals(void *unused) {
    bottom = (char *)mmap(NULL, GUARD + SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + GUARD;
    mprotect(bottom - GUARD, GUARD, PROT_NONE);
    int (*volatile set_unwrapped)(const stack_t *, stack_t *) = dlsym(RTLD_DEFAULT, "sigaltstack");
    set_unwrapped(&(stack_t){.ss_sp = bottom, .ss_size = SIZE}, NULL);
    raise(SIGUSR1);
    raise(SIGUSR1);
    return unused;
}

int main(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, take_signals, NULL);
    pthread_join(thread, NULL);
    printf("%d\n", sink);
}
