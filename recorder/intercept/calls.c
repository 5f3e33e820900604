/* Entries and returns, in every case that the assembly hooks pass on. */
#include "intercept.h"

#ifdef __x86_64__
#define INLINED_CALLS_SHARE_FRAMES 0
#else
#define INLINED_CALLS_SHARE_FRAMES 1
#endif

static void locate_signal_stack(void *own) {
    struct coretrace_thread *thread = own;
    stack_t stack;
    if (syscall(SYS_sigaltstack, NULL, &stack) != 0) return;
    thread->signal_stack_start = (uintptr_t)stack.ss_sp;
    thread->signal_stack_size = stack.ss_size;
}

IN_HOOK void coretrace_enter(uint64_t address, uint64_t sp) {
    struct coretrace_thread *thread = coretrace_this_thread();
    if (!thread || thread->is_ignored) return;
    coretrace_count(address);
    uint64_t deepest_live = sp - INLINED_CALLS_SHARE_FRAMES;
    if (thread->frames[coretrace_known_depth(thread)].sp <= deepest_live) {
        coretrace_call_keeping_vectors(locate_signal_stack, thread);
        coretrace_unwind_to(thread, deepest_live);
    }
    coretrace_push(thread, address, sp, CORETRACE_ENTER);
}

IN_HOOK static bool is_frame_of(const struct coretrace_frame *frame, uint64_t address, uint64_t sp) {
    uint64_t entry = coretrace_address_in(frame->word);
    if (INLINED_CALLS_SHARE_FRAMES) return frame->sp == sp && entry == address;
    /* gcc keeps a nested function's static chain on the stack during its entry hook, and then has `pop %r10`. */
    return frame->sp == sp || (frame->sp == sp - 8 && ((const uint8_t *)entry)[0] == 0x41 && ((const uint8_t *)entry)[1] == 0x5a);
}

/* gcc gives a C++ thunk a return hook before its jump, and no entry hook. */
IN_HOOK static bool precedes_jump(uint64_t address) {
#ifdef __x86_64__
    uint8_t opcode = *(const uint8_t *)address;
    return opcode == 0xe9 || opcode == 0xeb;
#else
    (void)address;
    return false;
#endif
}

IN_HOOK void coretrace_exit(uint64_t address, uint64_t sp) {
    struct coretrace_thread *thread = coretrace_this_thread();
    if (!thread || thread->is_ignored) return;
    uint64_t depth = coretrace_known_depth(thread);
    if (sp < thread->frames[depth].sp && precedes_jump(address)) return;
    if (thread->excess && !coretrace_is_dead(thread, depth, sp)) {
        coretrace_append(thread, coretrace_word_of(CORETRACE_EXIT, CORETRACE_DEPTH_UNKNOWN, address), coretrace_now(thread));
        if (--thread->excess == 0) thread->top = depth * CORETRACE_FRAME_SIZE;
        return;
    }
    while (depth > 0 && !is_frame_of(&thread->frames[depth], address, sp)) depth--;
    if (depth == 0) {
        coretrace_append(thread, coretrace_word_of(CORETRACE_STRAY_EXIT, CORETRACE_DEPTH_UNKNOWN, address), coretrace_now(thread));
        return;
    }
    coretrace_pop_to(thread, depth, CORETRACE_UNWIND);
    uint64_t ticks = coretrace_now(thread);
    coretrace_append(thread, coretrace_word_of(CORETRACE_EXIT, depth, thread->frames[depth].word), ticks);
    bool is_slow = coretrace_keep_if_slow(thread, depth, CORETRACE_EXIT, ticks);
    coretrace_set_depth(thread, depth - 1);
    if (is_slow && thread->tracks_offset) coretrace_call_keeping_vectors(coretrace_copy_perf, thread);
    if (ticks - thread->refreshed_ticks > thread->ticks_per_second) coretrace_ask_owner_to_attend(thread);
}

#ifdef __aarch64__
/* The instrumented function's frame pointer is the first word of the hook's own frame record. */
#define CALLERS_FRAME() (*(const uint64_t *)__builtin_frame_address(0))

__attribute__((visibility("hidden"))) void __cyg_profile_func_enter(void *function, void *call_site) {
    (void)call_site;
    coretrace_enter((uintptr_t)function, CALLERS_FRAME());
}

__attribute__((visibility("hidden"))) void __cyg_profile_func_exit(void *function, void *call_site) {
    (void)call_site;
    coretrace_exit((uintptr_t)function, CALLERS_FRAME());
}
#endif
