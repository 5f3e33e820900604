/* The shadow stack of open calls, and the events that tell of each change to it. */
#include "events.h"

/* Copies a call that is ending to the ring of slow calls, if it lasted long enough. Returns whether it did. */
IN_HOOK bool coretrace_keep_if_slow(struct coretrace_thread *thread, uint64_t depth, enum coretrace_kind kind,
                                    uint64_t ticks) {
    const struct coretrace_frame *frame = &thread->frames[depth];
    uint64_t threshold = thread->ticks_per_second / 1000 * thread->slow_us / 1000;
    if (!threshold || thread->is_paused || ticks - frame->ticks < threshold || !coretrace_address_in(frame->word))
        return false;
    volatile struct coretrace_slow_call *call =
        &thread->slow_calls[coretrace_claim(&thread->slow_written, 1) % CORETRACE_SLOW_CALLS];
    coretrace_begin_entry(&call->end_ticks);
    call->word = coretrace_word_of(kind, depth, frame->word);
    call->start_ticks = frame->ticks;
    coretrace_publish_entry(&call->end_ticks, ticks);
    return true;
}

/* The shadow stack goes on during a pause, so calls that outlast it keep their starts. */
IN_HOOK void coretrace_set_paused(struct coretrace_thread *thread, bool is_paused) {
    if (is_paused == thread->is_paused) return;
    if (is_paused) thread->paused_depth = coretrace_depth(thread);
    uint64_t depth = thread->paused_depth < CORETRACE_MAX_DEPTH ? thread->paused_depth + 1 : CORETRACE_DEPTH_UNKNOWN;
    thread->is_paused = false;
    coretrace_append(thread, coretrace_word_of(is_paused ? CORETRACE_PAUSE : CORETRACE_UNPAUSE, depth, 0),
                     coretrace_now(thread));
    thread->is_paused = is_paused;
}

IN_HOOK void coretrace_pop_to(struct coretrace_thread *thread, uint64_t depth, enum coretrace_kind kind) {
    if (depth >= coretrace_depth(thread)) return;
    uint64_t ticks = coretrace_now(thread);
    coretrace_append(thread, coretrace_word_of(kind, depth + 1, 0), ticks);
    for (uint64_t left = coretrace_known_depth(thread); left > depth; left--)
        coretrace_keep_if_slow(thread, left, kind, ticks);
    coretrace_set_depth(thread, depth);
    thread->excess = 0;
}

/* Ends the calls whose frames lie at `sp` or deeper. */
IN_HOOK void coretrace_unwind_to(struct coretrace_thread *thread, uint64_t sp) {
    uint64_t known = coretrace_known_depth(thread);
    uint64_t depth = known;
    while (depth > 0 && coretrace_is_dead(thread, depth, sp)) depth--;
    if (depth < known) coretrace_pop_to(thread, depth, CORETRACE_UNWIND);
}

IN_HOOK void coretrace_push(struct coretrace_thread *thread, uint64_t address, uint64_t sp, enum coretrace_kind kind) {
    uint64_t ticks = coretrace_now(thread);
    uint64_t depth = coretrace_known_depth(thread) + 1;
    uint64_t word = coretrace_word_of(kind, depth, address);
    if (depth > CORETRACE_MAX_DEPTH) {
        thread->excess++;
        thread->top = depth * CORETRACE_FRAME_SIZE;
    } else {
        volatile struct coretrace_frame *frame = &thread->frames[depth];
        do {
            frame->sp = sp;
            frame->word = coretrace_word_of(CORETRACE_ENTER, depth, address);
            frame->ticks = ticks;
            frame->jump_offset = 0;
            SIGNAL_FENCE();
            thread->top = depth * CORETRACE_FRAME_SIZE;
            SIGNAL_FENCE();
        } while (frame->sp != sp); /* A signal handler used the frame before `top` moved. */
    }
    if (address) coretrace_append(thread, word, ticks);
}
