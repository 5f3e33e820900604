/* Entries and exits of code that was patched in memory. Unlike a compiler's hooks, these need not come in pairs. */
#include "intercept.h"

#ifdef __x86_64__
IN_HOOK static inline bool is_call_of(const struct coretrace_frame *frame, uint64_t address, uint64_t sp) {
    return sp - frame->sp < CORETRACE_MAX_CHAIN && coretrace_address_in(frame->word) == address &&
           !coretrace_has_jumped(frame);
}

/* The innermost call at `sp` or above it. The target of a tail call lies over the call that made it. */
IN_HOOK static inline struct coretrace_frame *frame_at(struct coretrace_thread *thread, uint64_t sp) {
    uint64_t depth = coretrace_known_depth(thread);
    while (depth > 0 && coretrace_is_dead(thread, depth, sp - CORETRACE_MAX_CHAIN)) depth--;
    return &thread->frames[depth];
}

IN_HOOK void coretrace_enter_patched(uint64_t address, uint64_t sp, uint64_t fingerprint, bool may_end_unseen,
                                     bool may_loop) {
    struct coretrace_thread *thread = coretrace_recorded_thread();
    if (!thread || !coretrace_admit(thread, address)) return;
    if (may_loop) {
        const struct coretrace_frame *frame = frame_at(thread, sp);
        if (is_call_of(frame, address, sp) && coretrace_is_return_address_in_place(frame)) return;
    }
    coretrace_enter_call(thread, address, sp, fingerprint);
    if (may_end_unseen && !thread->excess)
        coretrace_expect_unseen_end(&thread->frames[coretrace_depth(thread)], CORETRACE_HAS_SILENT_EXIT);
    coretrace_spend(thread, 1);
}

IN_HOOK void coretrace_leave_patched(uint64_t address, uint64_t place, uint64_t sp, uint64_t fingerprint,
                                     bool is_jump) {
    struct coretrace_thread *thread = coretrace_recorded_thread();
    if (!thread) return;
    bool is_beyond_shadow_stack = thread->excess && !coretrace_is_dead(thread, CORETRACE_MAX_DEPTH, sp);
    if (!is_beyond_shadow_stack && !is_call_of(frame_at(thread, sp), address, sp)) return;
    coretrace_leave_call(thread, is_jump ? place : address, sp, fingerprint, is_jump);
}
#endif
