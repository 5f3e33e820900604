/* The locks that each thread holds, what it waits for, who last signalled each condition variable, and who forked. */
#include "history.h"

ALWAYS_INLINE void await(const void *lock, enum coretrace_lock_kind kind) {
    struct coretrace_thread_history *history = coretrace_own_history();
    if (history) history->awaited = coretrace_tagged(lock, kind);
}

/* Word by word and volatile, so that this does not become a call of memmove, which the program may have replaced. */
ALWAYS_INLINE void drop_hold(struct coretrace_thread_history *history, uint32_t index, uint32_t count) {
    volatile struct coretrace_hold *holds = history->holds;
    for (; index + 1 < count; index++) {
        holds[index].lock = holds[index + 1].lock;
        holds[index].site.callers = holds[index + 1].site.callers;
        holds[index].site.ticks = holds[index + 1].site.ticks;
    }
    history->hold_count = count - 1;
}

ALWAYS_INLINE int tried(int error, const void *lock, enum coretrace_lock_kind kind, uint64_t caller) {
    struct coretrace_thread_history *history = coretrace_own_history();
    if (!history) return error;
    history->awaited = 0;
    if (error && error != EOWNERDEAD) return error;
    uint32_t count = __atomic_load_n(&history->hold_count, __ATOMIC_RELAXED);
    /* When the list is full, the oldest hold is dropped: it is the likeliest to have been released unseen. */
    if (__builtin_expect(count >= CORETRACE_HOLDS, 0)) drop_hold(history, 0, (count = CORETRACE_HOLDS - 1) + 1);
    history->holds[count] = (struct coretrace_hold){coretrace_tagged(lock, kind),
                                                    coretrace_paced_site(history, &history->lock_pace, caller)};
    history->hold_count = count + 1;
    return error;
}

/* One shared copy of `tried` for the rarer functions, to keep the code small. */
OUT_OF_LINE int attempted(int error, const void *lock, enum coretrace_lock_kind kind, uint64_t caller) {
    return tried(error, lock, kind, caller);
}

ALWAYS_INLINE uint64_t *release_ticks_of(struct coretrace_thread_history *history, const void *mutex) {
    return &history->release_ticks[coretrace_hash(coretrace_tagged(mutex, 0), CORETRACE_RELEASE_BITS)];
}

ALWAYS_INLINE void unlocking(const void *lock) {
    struct coretrace_thread_history *history = coretrace_own_history();
    if (!history) return;
    *release_ticks_of(history, lock) = coretrace_paced_site(history, &history->lock_pace, 0).ticks;
    uint32_t count = __atomic_load_n(&history->hold_count, __ATOMIC_RELAXED);
    /* A recursive lock has several holds. Drop the one that was taken under the same open calls, or else the newest, so
       that a hold which a callee has leaked stays on record. */
    uint32_t released = CORETRACE_HOLDS;
    for (uint32_t index = count - 1; index < CORETRACE_HOLDS; index--) {
        if (coretrace_address_in(history->holds[index].lock) != coretrace_tagged(lock, 0)) continue;
        bool is_of_same_calls = (history->holds[index].site.callers ^ history->stack) >> CORETRACE_TAG_SHIFT == 0;
        if (is_of_same_calls || released == CORETRACE_HOLDS) released = index;
        if (is_of_same_calls) break;
    }
    if (released < CORETRACE_HOLDS) drop_hold(history, released, count);
}

#define WATCH_LOCK(name, kind)                                        \
    WATCH(int, name, (void *lock)) {                                  \
        await(lock, kind);                                            \
        return tried(REAL(name)(lock), lock, kind, RETURN_ADDRESS()); \
    }
/* For the try and timed forms, which cannot wait for ever. They take up to two more words: a clock and a deadline. */
#define WATCH_ATTEMPT(name, kind)                                                        \
    WATCH(int, name, (void *lock, uintptr_t second, uintptr_t third)) {                  \
        return attempted(REAL(name)(lock, second, third), lock, kind, RETURN_ADDRESS()); \
    }
#define WATCH_UNLOCK(name)           \
    WATCH(int, name, (void *lock)) { \
        unlocking(lock);             \
        return REAL(name)(lock);     \
    }
#define WATCH_SIGNAL(name)                                                                   \
    WATCH(int, name, (void *condition)) {                                                    \
        coretrace_note_object_call(coretrace_history->signals, condition, RETURN_ADDRESS()); \
        return REAL(name)(condition);                                                        \
    }

/* Waking counts as a release: it shows that the thread has looked at what the mutex guards. */
OUT_OF_LINE int woken(int error, const void *mutex) {
    struct coretrace_thread_history *history = coretrace_own_history();
    if (!history) return error;
    history->awaited = 0;
    *release_ticks_of(history, mutex) = coretrace_exact_site(history, 0).ticks;
    return error;
}

WATCH(int, pthread_cond_wait, (void *condition, void *mutex)) {
    struct coretrace_thread_history *history = coretrace_own_history();
    if (history) {
        history->wait_site = coretrace_exact_site(history, RETURN_ADDRESS());
        history->wait_mutex = coretrace_tagged(mutex, 0);
        history->awaited = coretrace_tagged(condition, CORETRACE_CONDITION);
    }
    return woken(REAL(pthread_cond_wait)(condition, mutex), mutex);
}

/* A timed wait lets go of its mutex too, and a reader must not take the thread for the holder. */
OUT_OF_LINE void await_with_deadline(const void *condition, const void *mutex) {
    struct coretrace_thread_history *history = coretrace_own_history();
    if (!history) return;
    history->wait_mutex = coretrace_tagged(mutex, 0);
    history->awaited = coretrace_tagged(condition, CORETRACE_TIMED_CONDITION);
}

#define WATCH_TIMED_WAIT(name)                                                            \
    WATCH(int, name, (void *condition, void *mutex, uintptr_t third, uintptr_t fourth)) { \
        await_with_deadline(condition, mutex);                                            \
        return woken(REAL(name)(condition, mutex, third, fourth), mutex);                 \
    }

/* A child inherits every lock as it is. The time of the fork tells what each holder was doing then. */
WATCH(pid_t, fork, (void)) {
    struct coretrace_object_call call = {0};
    coretrace_fill_object_call(&call, 1, RETURN_ADDRESS());
    pid_t child = REAL(fork)();
    if (child == 0) coretrace_copy_object_call(&coretrace_history->fork, &call);
    return child;
}

/* clang-format off */
#define EACH_ATTEMPT(DO)                                                                                    \
    DO(pthread_mutex_trylock, CORETRACE_MUTEX) DO(pthread_mutex_timedlock, CORETRACE_MUTEX)                 \
    DO(pthread_mutex_clocklock, CORETRACE_MUTEX) DO(pthread_rwlock_tryrdlock, CORETRACE_READ_LOCK)          \
    DO(pthread_rwlock_timedrdlock, CORETRACE_READ_LOCK) DO(pthread_rwlock_clockrdlock, CORETRACE_READ_LOCK) \
    DO(pthread_rwlock_trywrlock, CORETRACE_WRITE_LOCK) DO(pthread_rwlock_timedwrlock, CORETRACE_WRITE_LOCK) \
    DO(pthread_rwlock_clockwrlock, CORETRACE_WRITE_LOCK)
/* clang-format on */
#define IMPORT_ATTEMPT(name, kind) IMPORT(name, CORETRACE_ANY_DEFINITION),

EACH_ATTEMPT(WATCH_ATTEMPT)
WATCH_LOCK(pthread_mutex_lock, CORETRACE_MUTEX)
WATCH_LOCK(pthread_rwlock_rdlock, CORETRACE_READ_LOCK)
WATCH_LOCK(pthread_rwlock_wrlock, CORETRACE_WRITE_LOCK)
WATCH_UNLOCK(pthread_mutex_unlock)
WATCH_UNLOCK(pthread_rwlock_unlock)
WATCH_SIGNAL(pthread_cond_signal)
WATCH_SIGNAL(pthread_cond_broadcast)
WATCH_TIMED_WAIT(pthread_cond_timedwait)
WATCH_TIMED_WAIT(pthread_cond_clockwait)

const struct coretrace_import coretrace_lock_imports[] = {
    IMPORT(pthread_mutex_lock, CORETRACE_ANY_DEFINITION),
    IMPORT(pthread_rwlock_rdlock, CORETRACE_ANY_DEFINITION),
    IMPORT(pthread_rwlock_wrlock, CORETRACE_ANY_DEFINITION),
    IMPORT(pthread_mutex_unlock, CORETRACE_ANY_DEFINITION),
    IMPORT(pthread_rwlock_unlock, CORETRACE_ANY_DEFINITION),
    IMPORT(pthread_cond_signal, CORETRACE_ANY_DEFINITION),
    IMPORT(pthread_cond_broadcast, CORETRACE_ANY_DEFINITION),
    IMPORT(pthread_cond_wait, CORETRACE_ANY_DEFINITION),
    IMPORT(pthread_cond_timedwait, CORETRACE_ANY_DEFINITION),
    IMPORT(pthread_cond_clockwait, CORETRACE_ANY_DEFINITION),
    IMPORT(fork, CORETRACE_LIBC_ONLY),
    EACH_ATTEMPT(IMPORT_ATTEMPT){0},
};
