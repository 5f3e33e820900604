/* Gives each new thread of a process that `coretrace run` only watches a signal stack, so that the recorder's handler
   can run after the thread's own stack has overflowed. */
#include "preload.h"

#define MAX_STARTING 256

/* A thread that has been asked for, and has not begun. The slot is free while `start` is null. */
static struct starting {
    void *(*start)(void *);
    void *argument;
} starting[MAX_STARTING] MOSTLY_UNUSED;

OUT_OF_LINE void take_signal_stack(void) {
    int saved = errno;
    uint64_t mask;
    coretrace_lock_process(&mask);
    coretrace_offer_signal_stack_without_ring();
    coretrace_unlock(&mask);
    errno = saved;
}

/* It ends in a tail call, so it leaves no frame. */
static void *WATCHER(start)(void *slot) {
    struct starting own = *(struct starting *)slot;
    __atomic_store_n(&((struct starting *)slot)->start, NULL, __ATOMIC_RELEASE);
    if (coretrace_is_only_watched()) take_signal_stack();
    return own.start(own.argument);
}

static struct starting *take_slot(void *(*start)(void *)) {
    for (struct starting *slot = starting; slot < starting + MAX_STARTING; slot++) {
        void *(*vacant)(void *) = NULL;
        if (__atomic_compare_exchange_n(&slot->start, &vacant, start, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            return slot;
    }
    return NULL;
}

WATCH(int, pthread_create,
      (pthread_t * thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument)) {
    coretrace_make_wanted_file();
    struct starting *slot = start ? take_slot(start) : NULL;
    if (!slot) return REAL(pthread_create)(thread, attributes, start, argument);
    slot->argument = argument;
    int error = REAL(pthread_create)(thread, attributes, WATCHER(start), slot);
    if (error) __atomic_store_n(&slot->start, NULL, __ATOMIC_RELEASE);
    return error;
}

const struct coretrace_import coretrace_watched_thread_imports[] = {IMPORT(pthread_create, CORETRACE_MUST_BE_SEEN),
                                                                    {0}};
