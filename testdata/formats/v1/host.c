/* A program whose calls, jumps, fibers, threads and controls cross into guest.c and back. It crashes there. */
#define _GNU_SOURCE
#include <coretrace.h>

#include "guest.h"

static ucontext_t home, away;
static char fiber_stack[1 << 16];
static jmp_buf out;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

FN static void host_leaf(void) { WORK(); }
FN static void host_jump(void) { guest_jump(out); WORK(); }
FN static void host_fiber(void) { guest_yield(&away, &home); host_leaf(); WORK(); }

FN static void host_switch(void) {
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = fiber_stack, .ss_size = sizeof fiber_stack};
    away.uc_link = &home;
    makecontext(&away, host_fiber, 0);
    swapcontext(&home, &away);
    swapcontext(&home, &away);
}

int main(void) {
    pthread_t thread;
    CORETRACE_MARK("host", 1);
    guest_call(host_leaf);
    if (!setjmp(out)) host_jump();
    host_switch();
    pthread_create(&thread, NULL, guest_thread, (void *)host_leaf);
    pthread_join(thread, NULL);
    pthread_mutex_lock(&mutex);
    free(guest_swap(malloc(24), &mutex));
    guest_pause();
    host_leaf();
    coretrace_resume();
    guest_control();
    plugin_run(1);
}
