/* Finds the calling thread's block, and lets the owner make it or attend to it. */
#include "events.h"

static void attach(void *thread) {
    int saved = errno;
    struct coretrace_thread *found = *(struct coretrace_thread **)thread = coretrace_process->owner->current_thread();
    if (found) coretrace_use_fixed_offset(); /* A fork may have wiped the offset. */
    errno = saved;
}

static void attend(void *thread) {
    int saved = errno;
    coretrace_process->owner->attend(thread);
    errno = saved;
}

IN_HOOK void coretrace_ask_owner_to_attend(struct coretrace_thread *thread) {
    coretrace_settle_jumps(thread); /* The owner may write the event of a pause. */
    coretrace_call_keeping_vectors(attend, thread);
}

IN_HOOK static bool is_left_unrecorded(void) {
    intptr_t offset = coretrace_exact_offset | coretrace_sampled_offset;
    return offset && ((const struct coretrace_local *)((char *)__builtin_thread_pointer() + offset))->attach_tried;
}

IN_HOOK struct coretrace_thread *coretrace_this_thread(void) {
    if (!coretrace_process) return NULL;
    if (coretrace_is_in_fault_handler()) return coretrace_is_overwritten() ? NULL : coretrace_known_thread();
    struct coretrace_thread *thread = coretrace_known_thread();
    if (!thread && !is_left_unrecorded()) coretrace_call_keeping_vectors(attach, &thread);
    if (thread && __atomic_load_n(&thread->needs_attention, __ATOMIC_RELAXED)) coretrace_ask_owner_to_attend(thread);
    return thread;
}
