/* A thread's side of the budget. With one, every hook takes its slow path and comes here.

   A thread earns calls as time passes. When it has spent them, the owner switches its hottest functions off. */
#include "events.h"

/* The most calls that a thread can save up, which is the burst that is always recorded whole. */
#define MOST_CALLS 8192
#define LEAST_CALLS 256

/* Marks the open calls whose functions have been switched off since the thread last looked. Such a call may return
   unseen even if its function is on again by now, so the next exit may be that of a later call. */
IN_HOOK void coretrace_catch_up_with_switches(struct coretrace_thread *thread) {
    uint32_t seen = thread->seen_switches;
    thread->seen_switches = __atomic_load_n(&coretrace_budget->switches, __ATOMIC_ACQUIRE);
    for (uint64_t depth = coretrace_known_depth(thread); depth > 0; depth--) {
        struct coretrace_frame *frame = &thread->frames[depth];
        const struct coretrace_hot_function *function = coretrace_find_hot_function(coretrace_address_in(frame->word));
        bool was_off = function && (function->is_off || (int32_t)(function->off_at_switch - seen) > 0);
        if (was_off) coretrace_expect_unseen_end(frame, CORETRACE_WAS_SWITCHED);
    }
}

static void keep_budget(void *thread) {
    int saved = errno;
    coretrace_process->owner->keep_budget(thread);
    errno = saved;
}

IN_HOOK void coretrace_settle_budget(struct coretrace_thread *thread) {
    if (coretrace_is_in_fault_handler()) return;
    uint64_t ticks = coretrace_ticks();
    if (thread->calls_left < 0 && thread->awaits_file) {
        thread->refreshed_ticks = 0;
        coretrace_close_fast_path(thread);
    }
    if (thread->calls_left < 0) {
        uint64_t earned = coretrace_least(thread->earned_ticks / coretrace_budget->ticks_per_call, MOST_CALLS);
        thread->earned_ticks = 0;
        if (earned >= LEAST_CALLS) thread->calls_left = (int32_t)earned;
    }
    if (thread->calls_left >= 0 && ticks < __atomic_load_n(&coretrace_budget->probe_ticks, __ATOMIC_RELAXED)) return;
    coretrace_call_keeping_vectors(keep_budget, thread);
    coretrace_notice_switches(thread);
}
