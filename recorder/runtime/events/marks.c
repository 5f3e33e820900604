/* The marks, counters and spans of coretrace.h. Safe in a signal handler. */
#include "events.h"

#include "../../coretrace.h"

#define LOW_BITS ((1ULL << CORETRACE_KIND_SHIFT) - 1)

void coretrace_record(enum coretrace_mark_kind kind, const char *name, uint64_t value) {
    struct coretrace_thread *thread = coretrace_known_thread();
    if (!thread || __atomic_load_n(&thread->needs_attention, __ATOMIC_RELAXED)) thread = coretrace_this_thread();
    if (!thread || thread->is_paused) return;
    coretrace_settle_jumps(thread);
    uint64_t ticks = coretrace_now(thread);
    uint64_t word = (uint64_t)kind << CORETRACE_KIND_SHIFT | (uintptr_t)name;

    uint64_t at = coretrace_claim(&thread->written, (uint64_t)2 * CORETRACE_EVENT_SIZE);
    coretrace_fill_slot(thread, at, word | value >> CORETRACE_KIND_SHIFT << CORETRACE_DEPTH_SHIFT, ticks);
    coretrace_fill_slot(thread, at + CORETRACE_EVENT_SIZE,
                        (uint64_t)CORETRACE_VALUE << CORETRACE_KIND_SHIFT | (value & LOW_BITS), ticks);

    volatile struct coretrace_mark *mark = &thread->marks[coretrace_claim(&thread->marks_written, 1) % CORETRACE_MARKS];
    coretrace_begin_entry(&mark->ticks);
    mark->word = word;
    mark->value = value;
    coretrace_publish_entry(&mark->ticks, ticks);
    /* A program without traced calls has no other occasion to refresh the clock. */
    if (ticks - thread->refreshed_ticks > thread->ticks_per_second) coretrace_close_fast_path(thread);
}

void coretrace_end_scope(const char *const *name) { coretrace_record(CORETRACE_KIND_SPAN_END, *name, 0); }
