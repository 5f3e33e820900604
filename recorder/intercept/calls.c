/* Entries and returns, in every case that the assembly hooks pass on. */
#include "intercept.h"

#include "../history/history.h"

#include <sys/auxv.h>

#ifdef __x86_64__
#define INLINED_CALLS_SHARE_FRAMES 0
#else
#define INLINED_CALLS_SHARE_FRAMES 1
#endif

IN_HOOK static inline struct coretrace_frame *innermost(struct coretrace_thread *thread) {
    return &thread->frames[coretrace_depth(thread)];
}

#ifdef __x86_64__
/* Under -mfunction-return=thunk, a jump to this is how a function returns. */
__attribute__((weak, visibility("hidden"))) void __x86_return_thunk(void);

/* The assembly hooks read these too. */
__attribute__((visibility("hidden"))) bool coretrace_has_return_thunk;
__attribute__((visibility("hidden"))) uint64_t coretrace_signal_return = UINT64_MAX;

/* On x86-64 a call's return address lies just above its `sp`, and after that a signal handler's context. clang's
   `sp` is rbp, which holds anything in code that was forced to do without frame pointers. Then this gives 0. */
IN_HOOK static inline uint64_t return_address_at(uint64_t sp) {
    enum { LARGEST_FRAME = 1 << 20 };
    return sp - (uintptr_t)__builtin_frame_address(0) < LARGEST_FRAME ? ((const uint64_t *)sp)[1] : 0;
}

IN_HOOK static inline bool is_signal_handler(uint64_t sp) { return return_address_at(sp) == coretrace_signal_return; }

IN_HOOK static inline const ucontext_t *context_at(uint64_t sp) { return (const ucontext_t *)(sp + 16); }

/* Learns where the signal stack is from a handler's context. Untraced code can set a signal stack unseen, and a hook
   may make no system call to ask. */
IN_HOOK static inline void locate_signal_stack(struct coretrace_thread *thread, uint64_t sp) {
    if (!is_signal_handler(sp)) return;
    thread->signal_stack_start = (uintptr_t)context_at(sp)->uc_stack.ss_sp;
    thread->signal_stack_size = context_at(sp)->uc_stack.ss_size;
}

/* How deep the stack is in use for the target of the call that has `jumped`, as far as a new call at `sp` shows. */
IN_HOOK static inline uint64_t reach_of_target(const struct coretrace_frame *jumped, uint64_t sp) {
    enum { SAME_FUNCTION = 1024 };
    if (is_signal_handler(sp)) return (uint64_t)context_at(sp)->uc_mcontext.gregs[REG_RSP] - 16;
    /* A return address close to that of the call that jumped means that the same caller has made its next call, so the
       target has returned. `sp` would hide that if the new call has stack arguments, since it then lies deeper and
       padding may keep the old return address. */
    uint32_t distance = (uint32_t)return_address_at(sp) - jumped->return_address;
    return distance + SAME_FUNCTION < 2 * SAME_FUNCTION ? UINT64_MAX : sp;
}

IN_HOOK static inline void keep_return_address(struct coretrace_thread *thread, uint64_t sp) {
    innermost(thread)->return_address = (uint32_t)return_address_at(sp);
}
#else
static inline bool is_signal_handler(uint64_t sp) { return (void)sp, false; }
static inline void keep_return_address(struct coretrace_thread *thread, uint64_t sp) { (void)thread, (void)sp; }
static inline void locate_signal_stack(struct coretrace_thread *thread, uint64_t sp) { (void)thread, (void)sp; }
static inline uint64_t reach_of_target(const struct coretrace_frame *jumped, uint64_t sp) { return (void)jumped, sp; }
#endif

IN_HOOK static inline void end_unseen_calls(struct coretrace_thread *thread, uint64_t sp) {
    if (coretrace_may_end_unseen(innermost(thread)) && !is_signal_handler(sp)) coretrace_end_unseen_calls(thread, sp);
}

IN_HOOK static inline void enter(struct coretrace_thread *thread, uint64_t address, uint64_t sp) {
    end_unseen_calls(thread, sp);
    while (coretrace_has_jumped(innermost(thread))) {
        coretrace_end_finished_jumps(thread, reach_of_target(innermost(thread), sp));
        end_unseen_calls(thread, sp);
        uint64_t depth = coretrace_depth(thread);
        if (thread->frames[depth].sp <= sp) break;
        if (coretrace_push_at(thread, depth, address, sp, coretrace_stamp(thread))) return;
    }
    uint64_t deepest_live = sp - INLINED_CALLS_SHARE_FRAMES;
    if (thread->frames[coretrace_known_depth(thread)].sp <= deepest_live) {
        locate_signal_stack(thread, sp);
        coretrace_unwind_to(thread, deepest_live);
    }
    coretrace_push(thread, address, sp, CORETRACE_ENTER);
}

IN_HOOK void coretrace_enter(uint64_t address, uint64_t sp) {
    struct coretrace_thread *thread = coretrace_recorded_thread();
    if (!thread || !coretrace_admit(thread, address)) return;
    enter(thread, address, sp);
    keep_return_address(thread, sp);
    coretrace_spend(thread, 1);
}

IN_HOOK static inline bool is_frame_of(const struct coretrace_frame *frame, uint64_t address, uint64_t sp) {
    uint64_t entry = coretrace_address_in(frame->word);
    if (INLINED_CALLS_SHARE_FRAMES) return frame->sp == sp && entry == address;
    if (coretrace_has_jumped(frame)) return false;
    /* gcc keeps a nested function's static chain on the stack during its entry hook, and then has `pop %r10`. */
    return sp - frame->sp < CORETRACE_MAX_CHAIN ||
           (frame->sp == sp - 8 && ((const uint8_t *)entry)[0] == 0x41 && ((const uint8_t *)entry)[1] == 0x5a);
}

/* The depth of the open call that is at its end, or 0 if there is none. Ends the calls that it had left open. */
IN_HOOK static inline uint64_t return_to(struct coretrace_thread *thread, uint64_t address, uint64_t sp) {
    if (coretrace_has_jumped(innermost(thread))) coretrace_end_finished_jumps(thread, UINT64_MAX);
    uint64_t depth = coretrace_known_depth(thread);
    while (depth > 0 && !is_frame_of(&thread->frames[depth], address, sp)) depth--;
    if (depth > 0 && depth < coretrace_depth(thread)) coretrace_pop_to(thread, depth, CORETRACE_UNWIND);
    if (depth == 0 || !coretrace_was_switched(&thread->frames[depth])) return depth;
    /* The call may have returned while its function was off, and this be the exit of a later one. */
    coretrace_pop_to(thread, depth - 1, CORETRACE_UNWIND);
    return 0;
}

/* Once the budget has switched a function off, an exit may belong to an entry that was not recorded. Entries are
   passed over from when the function is listed, which is before the switch is counted. */
IN_HOOK static inline bool may_lack_entry(void) { return coretrace_budget && coretrace_budget->count; }

/* Whether the exit at `sp` belongs to an entry that the budget passed over. This finds the common case without a
   search: the exit lies deeper than the innermost open call. */
IN_HOOK static inline bool lacks_entry(struct coretrace_thread *thread, uint64_t sp) {
    return may_lack_entry() && !thread->excess && !coretrace_is_dead(thread, coretrace_depth(thread), sp);
}

/* `kind` is EXIT or JUMP. */
IN_HOOK static inline void leave(struct coretrace_thread *thread, uint64_t address, uint64_t sp,
                                 enum coretrace_kind kind) {
    uint64_t depth = coretrace_known_depth(thread);
    if (thread->excess && !coretrace_is_dead(thread, depth, sp)) {
        coretrace_append(thread, coretrace_word_of(kind, CORETRACE_DEPTH_UNKNOWN, address), coretrace_now(thread));
        if (--thread->excess == 0) thread->top = depth * CORETRACE_FRAME_SIZE;
        return;
    }
    depth = return_to(thread, address, sp);
    if (depth == 0) {
        if (!may_lack_entry())
            coretrace_append(thread, coretrace_word_of(CORETRACE_STRAY_EXIT, CORETRACE_DEPTH_UNKNOWN, address),
                             coretrace_now(thread));
        return;
    }
    uint64_t ticks = coretrace_stamp(thread);
    bool is_slow = false;
    /* The calls that jumped to this one end with it. */
    for (;; ticks = thread->is_sampled ? coretrace_stamp(thread) : ticks) {
        const struct coretrace_frame *frame = &thread->frames[depth];
        coretrace_append(thread, coretrace_word_of(kind, depth, frame->word), ticks);
        if (coretrace_may_be_slow(thread, frame, ticks)) is_slow |= coretrace_keep_if_slow(thread, depth, kind, ticks);
        depth--;
        if (!coretrace_continues_chain(frame)) break;
    }
    coretrace_set_depth(thread, depth);
    if (is_slow && thread->tracks_offset) coretrace_call_keeping_vectors(coretrace_copy_perf, thread);
    if (ticks - thread->refreshed_ticks > thread->ticks_per_second) coretrace_ask_owner_to_attend(thread);
}

IN_HOOK void coretrace_exit(uint64_t address, uint64_t sp) {
    struct coretrace_thread *thread = coretrace_recorded_thread();
    if (!thread || lacks_entry(thread, sp)) return;
    leave(thread, address, sp, CORETRACE_EXIT);
    coretrace_spend(thread, 0);
}

#ifdef __x86_64__
void coretrace_prepare_for_tail_calls(void) {
    coretrace_first_stack_top = getauxval(AT_RANDOM);
    /* The C library names one return address for all handlers. Only the kernel's form of the structure shows it. */
    struct {
        uint64_t handler, flags, restorer, mask;
    } action = {0};
    if (!coretrace_process->signal_return &&
        SYSTEM_CALL(SYS_rt_sigaction, SIGSYS, NULL, &action, sizeof action.mask) == 0) {
        coretrace_process->signal_return = action.restorer;
    }
    if (coretrace_process->signal_return) coretrace_signal_return = coretrace_process->signal_return;
    coretrace_has_return_thunk = __x86_return_thunk;
}

IN_HOOK void coretrace_enter_call(struct coretrace_thread *thread, uint64_t address, uint64_t sp,
                                  uint64_t fingerprint) {
    if (!coretrace_enter_target(thread, address, sp, return_address_at(sp), fingerprint)) enter(thread, address, sp);
    keep_return_address(thread, sp);
}

IN_HOOK void coretrace_enter_from_hook(uint64_t address, uint64_t sp, uint64_t fingerprint) {
    struct coretrace_thread *thread = coretrace_recorded_thread();
    if (!thread || !coretrace_admit(thread, address)) return;
    coretrace_enter_call(thread, address, sp, fingerprint);
    coretrace_spend(thread, 1);
}

IN_HOOK static inline bool is_tail_call(const uint8_t *code) {
    enum { RET = 0xc3, REP = 0xf3, CALL = 0xe8, JUMP = 0xe9 };
    int32_t distance = 0;
    if (*code != JUMP) return *code != RET && *code != REP && *code != CALL; /* The last two begin guarded returns. */
    __builtin_memcpy(&distance, code + 1, sizeof distance);
    return (uintptr_t)code + 5 + distance != (uintptr_t)__x86_return_thunk;
}

/* gcc gives a C++ thunk a return hook before its jump, and no entry hook. Beyond the shadow stack, only the
   instruction before the hook tells: it moves `this` by a constant, or by an entry of the virtual table. */
IN_HOOK static inline bool is_thunk(struct coretrace_thread *thread, const uint8_t *code, uint64_t sp) {
    const struct coretrace_frame *top = innermost(thread);
    if (!thread->excess) return sp < top->sp || (coretrace_has_jumped(top) && sp - top->sp < CORETRACE_MAX_CHAIN);
    uint32_t before = code[-9] << 16 | code[-8] << 8 | code[-7];
    return before == 0x4883ef || before == 0x49037a; /* sub $N, %rdi and add N(%r10), %rdi */
}

IN_HOOK static inline void jump(struct coretrace_thread *thread, uint64_t address, uint64_t sp, uint64_t fingerprint) {
    /* The hook that a signal interrupted expects to find the shadow stack as it left it, so a handler ends at once. */
    if (coretrace_depth(thread) >= CORETRACE_MAX_DEPTH || is_signal_handler(sp))
        return leave(thread, address, sp, CORETRACE_JUMP);
    if (!return_to(thread, address, sp)) return;
    /* A nested function's entry hook ran with the static chain pushed, so its frame has an `sp` that is 8 too low. */
    if (innermost(thread)->sp == sp - 8) innermost(thread)->sp = sp;
    coretrace_note_jump(thread, address, return_address_at(sp), fingerprint);
    coretrace_forget_open_calls(thread);
}

IN_HOOK void coretrace_leave_call(struct coretrace_thread *thread, uint64_t address, uint64_t sp, uint64_t fingerprint,
                                  bool is_jump) {
    if (is_jump)
        jump(thread, address, sp, fingerprint);
    else
        leave(thread, address, sp, CORETRACE_EXIT);
    coretrace_spend(thread, 0);
}

IN_HOOK void coretrace_exit_from_hook(uint64_t address, uint64_t sp, uint64_t fingerprint) {
    struct coretrace_thread *thread = coretrace_recorded_thread();
    if (!thread || lacks_entry(thread, sp)) return;
    bool is_jump = is_tail_call((const uint8_t *)address);
    if (!is_jump || !is_thunk(thread, (const uint8_t *)address, sp))
        coretrace_leave_call(thread, address, sp, fingerprint, is_jump);
}
#else
void coretrace_prepare_for_tail_calls(void) {}
#endif

#ifdef __aarch64__
/* The instrumented function's frame pointer is the first word of the hook's own frame record. */
#define CALLERS_FRAME() (*(const uint64_t *)__builtin_frame_address(0))

__attribute__((visibility("hidden"))) void __cyg_profile_func_enter(void *function, void *call_site) {
    (void)call_site;
    coretrace_enter((uintptr_t)function, CALLERS_FRAME());
}

__attribute__((visibility("hidden"))) void __cyg_profile_func_exit(void *function, void *call_site) {
    /* After link-time optimization a function may jump here, with its frame gone. */
    struct coretrace_thread *thread = __builtin_return_address(0) == call_site ? coretrace_known_thread() : NULL;
    coretrace_exit((uintptr_t)function, thread ? innermost(thread)->sp : CALLERS_FRAME());
}
#endif
