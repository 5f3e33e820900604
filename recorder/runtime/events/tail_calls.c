/* Tail calls. A call that ends by jumping to another function stays on the shadow stack, so that its target shows
   under it, and ends when the target does.

   An untraced target returns unseen. So whoever writes an event first asks whether the calls that have jumped are
   still running, and ends the others at the last moment when they were known to be. */
#include "events.h"

uint64_t coretrace_first_stack_top;

/* The time for an event that happened at `ticks`. A sampled clock ignores `ticks`, since it must be read whenever a
   reading is due. */
IN_HOOK static inline uint64_t time_or_sample(struct coretrace_thread *thread, uint64_t ticks) {
    return thread->is_sampled ? coretrace_stamp(thread) : ticks;
}

/* Changes the depth only if it is still `from`, since a signal handler may end the calls that have jumped at any
   moment. */
IN_HOOK static inline bool change_depth(struct coretrace_thread *thread, uint64_t from, uint64_t to) {
    uint64_t expected = from * CORETRACE_FRAME_SIZE;
#ifdef __x86_64__
    bool is_done = false;
    __asm__ volatile("cmpxchg %3, %1"
                     : "=@ccz"(is_done), "+m"(thread->top), "+a"(expected)
                     : "r"(to * CORETRACE_FRAME_SIZE)
                     : "memory");
    return is_done;
#else
    return __atomic_compare_exchange_n(&thread->top, &expected, to * CORETRACE_FRAME_SIZE, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_RELAXED);
#endif
}

/* Ends the innermost call, which has jumped. It was running at its jump, and at each event since. */
IN_HOOK static inline void end_call(struct coretrace_thread *thread, uint64_t depth) {
    const struct coretrace_frame *frame = &thread->frames[depth];
    uint64_t last =
        thread->ring[((thread->written - CORETRACE_EVENT_SIZE) & thread->mask) / CORETRACE_EVENT_SIZE].ticks;
    uint64_t ticks = time_or_sample(thread, last > frame[1].ticks ? last : frame[1].ticks);
    coretrace_append(thread, coretrace_word_of(CORETRACE_JUMP, depth, frame->word), ticks);
    if (coretrace_may_be_slow(thread, frame, ticks)) coretrace_keep_if_slow(thread, depth, CORETRACE_JUMP, ticks);
    if (change_depth(thread, depth, depth - 1) && depth - 1 < thread->paused_depth) thread->paused_depth = depth - 1;
}

/* The target runs for as long as the return address is in place and the stack is in use below it. */
IN_HOOK static inline bool is_running(const struct coretrace_frame *frame, uint64_t sp) {
    return coretrace_may_look_at(frame, sp) && coretrace_is_return_address_in_place(frame);
}

IN_HOOK void coretrace_end_finished_jumps(struct coretrace_thread *thread, uint64_t sp) {
    for (;;) {
        SIGNAL_FENCE();
        uint64_t depth = coretrace_depth(thread);
        if (!coretrace_has_jumped(&thread->frames[depth]) || is_running(&thread->frames[depth], sp)) return;
        end_call(thread, depth);
    }
}

IN_HOOK void coretrace_note_jump(struct coretrace_thread *thread, uint64_t address, uint64_t return_address,
                                 uint64_t fingerprint) {
    volatile struct coretrace_frame *frame = &thread->frames[coretrace_depth(thread)];
    frame->return_address = (uint32_t)return_address;
    frame->jump_offset = (int32_t)(address - coretrace_address_in(frame->word));
    frame[1].ticks = thread->is_sampled ? thread->recent_ticks : coretrace_ticks();
    frame[1].sp = fingerprint;
    frame->word |= CORETRACE_JUMP_BITS;
}

/* How many open calls stay when the innermost one jumps to the function at `address`. A chain of tail calls can be
   endless, so it holds each function once, and only so many: `even(odd) even(odd)`, not `even(odd(even(odd)))`. */
IN_HOOK static inline uint64_t depth_under_target(const struct coretrace_thread *thread, uint64_t depth,
                                                  uint64_t address) {
    for (uint64_t at = depth;; at--) {
        if (coretrace_address_in(thread->frames[at].word) == address) return at - 1;
        if (!coretrace_continues_chain(&thread->frames[at])) return depth - (depth - at + 1 >= CORETRACE_MAX_CHAIN);
    }
}

IN_HOOK bool coretrace_enter_target(struct coretrace_thread *thread, uint64_t address, uint64_t sp,
                                    uint64_t return_address, uint64_t fingerprint) {
    uint64_t depth = coretrace_depth(thread);
    const struct coretrace_frame *top = &thread->frames[depth];
    uint64_t ticks = top[1].ticks;
    SIGNAL_FENCE();
    if (!coretrace_has_jumped(top) || sp - top->sp >= CORETRACE_MAX_CHAIN) return false;
    if (top->return_address != (uint32_t)return_address || top[1].sp != fingerprint) return false;
    for (uint64_t kept = depth_under_target(thread, depth, address); depth > kept; depth--, top--) {
        if (coretrace_depth(thread) != depth) return false;
        end_call(thread, depth);
    }
    bool is_in_chain = sp - top->sp < CORETRACE_MAX_CHAIN;
    return coretrace_push_at(thread, depth, address, is_in_chain ? top->sp - 1 : sp, time_or_sample(thread, ticks));
}

IN_HOOK bool coretrace_push_at(struct coretrace_thread *thread, uint64_t depth, uint64_t address, uint64_t sp,
                               uint64_t ticks) {
    volatile struct coretrace_frame *frame = &thread->frames[depth + 1];
    uint64_t word = coretrace_word_of(CORETRACE_ENTER, depth + 1, address);
    bool is_pushed = false;
    do {
        frame->sp = sp;
        frame->word = word;
        frame->ticks = ticks;
        frame->jump_offset = 0;
        if (!is_pushed && !(is_pushed = change_depth(thread, depth, depth + 1))) return false;
    } while (frame->sp != sp); /* A signal handler used the frame before the depth changed. */
    coretrace_append(thread, word, ticks);
    return true;
}
