/* Entries and exits of code that was patched in memory. Unlike a compiler's hooks, these need not come in pairs.

   Each function gets a trampoline's data, the patched function's rsp and rbp, and a hash of its registers. */
#include "preload.h"

#ifdef __x86_64__
/* The call's `sp`, as its frame on the shadow stack has it: 8 below the return address. */
IN_HOOK static inline uint64_t sp_of_call(const struct coretrace_hook_data *data, uint64_t rsp, uint64_t rbp) {
    return (data->is_from_frame_pointer ? rbp : rsp) + data->return_slot - 8;
}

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

IN_HOOK static inline struct coretrace_thread *thread_to_record(uint64_t rsp) {
    if (coretrace_is_any_fault_handled() && !coretrace_may_hook_in_handler(rsp)) return NULL;
    return coretrace_recorded_thread();
}

IN_HOOK void coretrace_enter_patched(const struct coretrace_hook_data *data, uint64_t rsp, uint64_t rbp,
                                     uint64_t fingerprint) {
    uint64_t address = data->place + data->function, sp = sp_of_call(data, rsp, rbp);
    struct coretrace_thread *thread = thread_to_record(rsp);
    if (!thread || !coretrace_admit(thread, address)) return;
    if (data->may_loop) {
        const struct coretrace_frame *frame = frame_at(thread, sp);
        if (is_call_of(frame, address, sp) && coretrace_is_return_address_in_place(frame)) return;
    }
    /* A jump to a function whose hook comes late leaves that function's address in place of a hash. */
    if (thread->frames[coretrace_known_depth(thread) + 1].sp == address) fingerprint = address;
    coretrace_enter_call(thread, address, sp, fingerprint);
    if (data->may_end_unseen && !thread->excess)
        coretrace_expect_unseen_end(&thread->frames[coretrace_depth(thread)], CORETRACE_HAS_SILENT_EXIT);
    coretrace_spend(thread, 1);
}

IN_HOOK void coretrace_leave_patched(const struct coretrace_hook_data *data, uint64_t rsp, uint64_t rbp,
                                     uint64_t fingerprint) {
    uint64_t address = data->place + data->function, sp = sp_of_call(data, rsp, rbp);
    struct coretrace_thread *thread = thread_to_record(rsp);
    if (!thread) return;
    bool is_beyond_shadow_stack = thread->excess && !coretrace_is_dead(thread, CORETRACE_MAX_DEPTH, sp);
    if (!is_beyond_shadow_stack && !is_call_of(frame_at(thread, sp), address, sp)) return;
    if (data->late_target) fingerprint = data->place + data->late_target;
    coretrace_leave_call(thread, data->is_tail_call ? data->place : address, sp, fingerprint, data->is_tail_call);
}
#endif
