/* Calls that may return unseen: their function has an exit that could not be patched, or the budget has switched it
   off.

   Such a call is over once its return address has left the stack. No other call is judged so, since a call that has
   smashed its stack still runs. The event is an UNWIND, and the reader tells it from a true one by the function. */
#include "events.h"

/* The return address of a call that is over may still lie on the stack, so this many of its callers are checked too. If
   one of them is over, so is the call. */
#define CALLERS_ASKED 4

IN_HOOK static inline bool is_over(const struct coretrace_thread *thread, uint64_t depth, uint64_t sp) {
#ifdef __x86_64__
    const struct coretrace_frame *frame = &thread->frames[depth];
    return coretrace_is_dead(thread, depth, sp) ||
           (coretrace_may_look_at(frame, sp) && !coretrace_is_return_address_in_place(frame));
#else
    return coretrace_is_dead(thread, depth, sp - 1); /* Inlined calls share their caller's frame. */
#endif
}

IN_HOOK void coretrace_end_unseen_calls(struct coretrace_thread *thread, uint64_t sp) {
    uint64_t top = coretrace_depth(thread), kept = top;
    if (top > CORETRACE_MAX_DEPTH) return;
    for (uint64_t depth = top;
         depth > 0 && kept - depth <= CALLERS_ASKED && coretrace_may_end_unseen(&thread->frames[depth]); depth--) {
        if (is_over(thread, depth, sp)) kept = depth - 1;
    }
    if (kept < top) coretrace_pop_to(thread, kept, CORETRACE_UNWIND);
}
