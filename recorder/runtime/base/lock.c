/* The one lock, which guards the owner's table of threads. Its holder waits for nothing else, and it is not held
   across a fork, so it has no place in any order of locks. Owner only. */
#include "base.h"

#include <limits.h>

/* The lock's states. A waiter passes all of CORETRACE_SLEEP_MAGIC to futex, which tells a reader that the wait is the
   recorder's. The kernel compares only the low half, so AWAITED is that half. */
#define FREE 0U
#define HELD 1U
#define AWAITED ((uint32_t)CORETRACE_SLEEP_MAGIC)

/* In a saved mask, this bit says that signals could not be blocked. No real mask has it. */
#define MASK_UNCHANGED (1ULL << (SIGKILL - 1))

/* The kernel wipes this page in a forked child, so the lock is free there, whichever thread held it in the parent. */
static struct {
    _Alignas(LARGEST_PAGE) uint32_t state;
    void *holder; /* A thread pointer. */
    bool knows_process;
} lock __attribute__((section(WIPED_SECTION)));

void coretrace_start_lock(void) {
    lock.knows_process = true;
    coretrace_wipe_on_fork(&lock);
}

/* Whether this is a child in which the owner still has its parent's threads. */
bool coretrace_is_new_child(void) { return !__atomic_load_n(&lock.knows_process, __ATOMIC_ACQUIRE); }

/* With `is_new`, this resets the lock as the kernel does at a fork, for systems that do not wipe its page. */
void coretrace_set_new_child(bool is_new) {
    if (is_new) {
        lock.state = FREE;
        lock.holder = NULL;
    }
    __atomic_store_n(&lock.knows_process, !is_new, __ATOMIC_RELEASE);
}

/* Bypasses the sandbox's check: if the program has installed a filter since signals were blocked, they must still be
   unblocked. */
static void restore_signals(const uint64_t *saved) {
    if (*saved != MASK_UNCHANGED) UNCHECKED_CALL(SYS_rt_sigprocmask, SIG_SETMASK, saved, NULL, sizeof *saved);
}

/* Signals stay blocked under the lock, so that no handler can keep it or jump out with it. A waiter sleeps until
   it is woken, or for a second in case a new filter forbids the holder to wake it. */
bool coretrace_lock_within(uint64_t *saved, unsigned seconds) {
    static const uint64_t all = UINT64_MAX;
    *saved = MASK_UNCHANGED;
    SYSTEM_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &all, saved, sizeof all);
    uint32_t expected = FREE;
    if (!__atomic_compare_exchange_n(&lock.state, &expected, HELD, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) {
        while (__atomic_exchange_n(&lock.state, AWAITED, __ATOMIC_ACQUIRE) != FREE) {
            long result = SYSTEM_CALL(SYS_futex, &lock.state, FUTEX_WAIT_PRIVATE, CORETRACE_SLEEP_MAGIC,
                                      (&(struct timespec){1, 0}));
            bool has_failed = result < 0 && result != -EAGAIN && result != -EINTR;
            if (has_failed && seconds != UINT_MAX && --seconds == 0) {
                restore_signals(saved);
                return false;
            }
        }
    }
    __atomic_store_n(&lock.holder, __builtin_thread_pointer(), __ATOMIC_RELAXED);
    return true;
}

void coretrace_lock(uint64_t *saved) { coretrace_lock_within(saved, UINT_MAX); }

void coretrace_unlock(const uint64_t *saved) {
    __atomic_store_n(&lock.holder, NULL, __ATOMIC_RELAXED);
    if (__atomic_exchange_n(&lock.state, FREE, __ATOMIC_RELEASE) != HELD)
        SYSTEM_CALL(SYS_futex, &lock.state, FUTEX_WAKE_PRIVATE, 1);
    restore_signals(saved);
}

/* Whether the calling thread holds the lock. A program may replace a libc function with traced code, whose hooks then
   run under the lock and must not take it again. */
bool coretrace_holds_lock(void) {
    return __atomic_load_n(&lock.holder, __ATOMIC_RELAXED) == __builtin_thread_pointer();
}
