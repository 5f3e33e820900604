/* The one lock, which no hook takes on its fast path. Owner only. */
#include "base.h"

static void *holder; /* A thread pointer. */

/* Signals stay blocked under the lock, so no handler can wait for its own thread. The wait is bounded
   because a crash may have overwritten the lock. */
void coretrace_lock(sigset_t *saved) {
    const uint64_t all = UINT64_MAX;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, saved, sizeof all);
    for (int tries = 0; tries < 100000; tries++) {
        void *nobody = NULL;
        if (__atomic_compare_exchange_n(&holder, &nobody, __builtin_thread_pointer(), false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) return;
        coretrace_sleep(50000);
    }
    __atomic_store_n(&holder, __builtin_thread_pointer(), __ATOMIC_SEQ_CST);
}

void coretrace_reset_lock(void) { __atomic_store_n(&holder, NULL, __ATOMIC_RELEASE); }

void coretrace_unlock(const sigset_t *saved) {
    coretrace_reset_lock();
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, saved, NULL, sizeof(uint64_t));
}

/* A program may replace a libc function with traced code, whose hooks then run under the lock. */
bool coretrace_holds_lock(void) { return __atomic_load_n(&holder, __ATOMIC_RELAXED) == __builtin_thread_pointer(); }
