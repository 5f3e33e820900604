/* A library whose copy of the recorder asks the owner's copy for everything that it can. host.c links it, and
   programs/plugin_host.c can load it. */
#define _GNU_SOURCE
#include <coretrace.h>
#include <sys/wait.h>

#include "guest.h"

FN void guest_leaf(void) { WORK(); }
FN void guest_call(void (*back)(void)) { CORETRACE_MARK("guest", 2); back(); WORK(); }
FN void guest_jump(jmp_buf out) { longjmp(out, 1); }
FN void guest_yield(ucontext_t *from, ucontext_t *to) { swapcontext(from, to); WORK(); }
FN void guest_pause(void) { coretrace_pause(); WORK(); }

FN void *guest_thread(void *back) {
    pthread_setname_np(pthread_self(), "guest");
    ((void (*)(void))back)();
    return NULL;
}

/* Frees and unlocks what the other module allocated and locked, and gives it a block to free. */
FN void *guest_swap(void *block, pthread_mutex_t *held) {
    free(block);
    pthread_mutex_unlock(held);
    return malloc(24);
}

FN void guest_control(void) {
    int status = 1;
    pid_t child = _Fork();
    if (child == 0) guest_leaf(), _exit(0);
    if (waitpid(child, &status, 0) != child || status) exit(1);
    execl("./absent", "absent", (char *)NULL);
    if (coretrace_set_ring_size(64 << 10) || coretrace_snapshot("snapshot", 0)) exit(2);
    if (signal(SIGSEGV, SIG_DFL) != SIG_DFL) exit(3);
}

FN static void guest_fault(void) { FAULT(); }
FN void plugin_run(int crash) { guest_leaf(); if (crash) guest_fault(); WORK(); }
