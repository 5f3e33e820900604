/* The second layer: how a thread writes to its own block. Every copy of the recorder runs its own. */
#ifndef CORETRACE_EVENTS_H
#define CORETRACE_EVENTS_H

#include "../base/base.h"

#pragma GCC visibility push(hidden)

/* current.c */
struct coretrace_thread *coretrace_this_thread(void);
void coretrace_ask_owner_to_attend(struct coretrace_thread *thread);

/* shadow.c */
void coretrace_set_paused(struct coretrace_thread *thread, bool is_paused);
bool coretrace_keep_if_slow(struct coretrace_thread *thread, uint64_t depth, enum coretrace_kind kind, uint64_t ticks);
void coretrace_unwind_to(struct coretrace_thread *thread, uint64_t sp);
void coretrace_pop_to(struct coretrace_thread *thread, uint64_t depth, enum coretrace_kind kind);
void coretrace_push(struct coretrace_thread *thread, uint64_t address, uint64_t sp, enum coretrace_kind kind);

/* tail_calls.c */
extern uint64_t coretrace_first_stack_top;
/* The innermost call is about to jump from `address`. `fingerprint` is a hash of the registers. */
void coretrace_note_jump(struct coretrace_thread *thread, uint64_t address, uint64_t return_address,
                         uint64_t fingerprint);
/* Enters a call if the innermost one jumped to it, which shows in that no register has changed since. */
bool coretrace_enter_target(struct coretrace_thread *thread, uint64_t address, uint64_t sp, uint64_t return_address,
                            uint64_t fingerprint);
/* Enters a call, unless a signal handler has changed the depth from `depth`, which is below the greatest. */
bool coretrace_push_at(struct coretrace_thread *thread, uint64_t depth, uint64_t address, uint64_t sp, uint64_t ticks);
/* Ends the innermost calls that have jumped, unless the code that now runs at `sp` is under them. */
void coretrace_end_finished_jumps(struct coretrace_thread *thread, uint64_t sp);

/* faults.c. A handling lasts from a fatal signal until the program's handler returns, or until a jump leaves it. */
struct coretrace_handling;
extern uint32_t coretrace_handlers_at_work;
#ifdef CORETRACE_PRELOAD
#define coretrace_is_any_fault_handled() \
    __builtin_expect(__atomic_load_n(&coretrace_handlers_at_work, __ATOMIC_RELAXED), 0)
#else
#define coretrace_is_any_fault_handled() false
#endif
/* `fault` is null for a signal that was sent. The handler's frames will lie below `frame`. */
struct coretrace_handling *coretrace_begin_handling(const struct coretrace_handled_fault *fault, uint64_t frame,
                                                    const stack_t *signal_stack, uint64_t interrupted_sp);
void coretrace_end_handling(struct coretrace_handling *handling, uint64_t frame);
/* Whether a handler has overwritten what the calling thread would use. It then uses nothing of the recorder's. */
bool coretrace_is_overwritten(void);
bool coretrace_is_in_handler_at(uint64_t sp);
#define coretrace_is_in_fault_handler() \
    (coretrace_is_any_fault_handled() && coretrace_is_in_handler_at((uintptr_t)__builtin_frame_address(0)))
/* Counts one hook, and returns whether it may record. */
bool coretrace_may_hook_in_handler(uint64_t sp);
void coretrace_set_if_survived(uint8_t *flag);

/* unseen_ends.c */
/* Ends the innermost calls that may return unseen, unless the code that now runs at `sp` is under them. */
void coretrace_end_unseen_calls(struct coretrace_thread *thread, uint64_t sp);

/* allowance.c */
void coretrace_catch_up_with_switches(struct coretrace_thread *thread);
/* Gives the thread the calls that it has earned, and lets the owner switch functions off or on if that is due. */
void coretrace_settle_budget(struct coretrace_thread *thread);

#pragma GCC visibility pop

/* Reads the clock, even a sampled one. */
IN_HOOK static inline uint64_t coretrace_now(struct coretrace_thread *thread) {
    uint64_t ticks = coretrace_ticks();
    if (!thread->is_sampled) return ticks;
    thread->recent_ticks = ticks | 1;
    return ticks & ~1ULL;
}

/* The time for the next event as the assembly hooks take it: a sampled clock is read only when that is due. */
IN_HOOK static inline uint64_t coretrace_stamp(struct coretrace_thread *thread) {
    bool is_due = !thread->is_sampled || thread->written / CORETRACE_EVENT_SIZE % CORETRACE_EVENTS_PER_READING == 0;
    return is_due ? coretrace_now(thread) : thread->recent_ticks;
}

/* Whether a call that ends at `ticks` may be a slow one. Ticks that only repeat the sampled clock's last reading say
   nothing about how long it took. */
IN_HOOK static inline bool coretrace_may_be_slow(const struct coretrace_thread *thread,
                                                 const struct coretrace_frame *frame, uint64_t ticks) {
    return ticks - frame->ticks >= thread->slow_ticks && !(ticks & thread->is_sampled);
}

/* Advances a ring's cursor and returns its old value. That takes one instruction, so that a signal handler cannot claim
   the same slot. */
IN_HOOK static inline uint64_t coretrace_claim(uint64_t *cursor, uint64_t step) {
#ifdef __x86_64__
    __asm__ volatile("xadd %0, %1" : "+r"(step), "+m"(*cursor));
    return step;
#else
    return __atomic_fetch_add(cursor, step, __ATOMIC_RELAXED);
#endif
}

IN_HOOK static inline void coretrace_fill_slot(struct coretrace_thread *thread, uint64_t at, uint64_t word,
                                               uint64_t ticks) {
    volatile struct coretrace_event *event = &thread->ring[(at & thread->mask) / CORETRACE_EVENT_SIZE];
    event->word = word;
    event->ticks = ticks;
}

/* An entry of a small ring has ticks of 0 while it is written. Another thread may be copying it for a snapshot, and
   aarch64 may show that thread the stores in another order unless it is told not to. */
IN_HOOK static inline void coretrace_begin_entry(volatile uint64_t *ticks) {
    *ticks = 0;
    __atomic_thread_fence(__ATOMIC_RELEASE);
}

IN_HOOK static inline void coretrace_publish_entry(volatile uint64_t *place, uint64_t ticks) {
    __atomic_store_n(place, ticks, __ATOMIC_RELEASE);
}

/* The calling thread's block. Null if it has none yet, or if there is no fixed offset and only the owner can find
   it. */
IN_HOOK static inline struct coretrace_thread *coretrace_known_thread(void) {
    intptr_t offset = coretrace_exact_offset | coretrace_sampled_offset;
    if (!offset) return NULL;
    SIGNAL_FENCE(); /* In a static program, ifunc resolvers run before there is a thread pointer. */
    return *(struct coretrace_thread **)((char *)__builtin_thread_pointer() + offset);
}

IN_HOOK static inline uint64_t coretrace_depth(const struct coretrace_thread *thread) {
    return thread->top / CORETRACE_FRAME_SIZE;
}

IN_HOOK static inline uint64_t coretrace_address_in(uint64_t word) {
    return word & ((1ULL << CORETRACE_DEPTH_SHIFT) - 1);
}

/* The thread's next hook calls `attend`. */
static inline void coretrace_close_fast_path(struct coretrace_thread *thread) {
    __atomic_store_n(&thread->needs_attention, true, __ATOMIC_RELAXED);
    __atomic_store_n(&thread->top_limit, 0, __ATOMIC_RELEASE);
    __atomic_store_n(&thread->slow_ticks, 0, __ATOMIC_RELEASE);
}

IN_HOOK static inline uint64_t coretrace_word_of(enum coretrace_kind kind, uint64_t depth, uint64_t address) {
    return (uint64_t)kind << CORETRACE_KIND_SHIFT | depth << CORETRACE_DEPTH_SHIFT | coretrace_address_in(address);
}

IN_HOOK static inline void coretrace_append(struct coretrace_thread *thread, uint64_t word, uint64_t ticks) {
    if (!thread->is_paused)
        coretrace_fill_slot(thread, coretrace_claim(&thread->written, CORETRACE_EVENT_SIZE), word, ticks);
}

IN_HOOK static inline void coretrace_set_depth(struct coretrace_thread *thread, uint64_t depth) {
    SIGNAL_FENCE();
    thread->top = depth * CORETRACE_FRAME_SIZE;
    if (depth < thread->paused_depth) thread->paused_depth = depth;
}

IN_HOOK static inline bool coretrace_on_signal_stack(const struct coretrace_thread *thread, uint64_t sp) {
    return sp - thread->signal_stack_start < thread->signal_stack_size;
}

/* Whether the call at `depth` must have ended, given that code now runs at `sp`. The signal stack may lie above the
   thread's own stack, so addresses are compared only within one of them. */
IN_HOOK static inline bool coretrace_is_dead(const struct coretrace_thread *thread, uint64_t depth, uint64_t sp) {
    uint64_t frame_sp = thread->frames[depth].sp;
    bool in_handler = coretrace_on_signal_stack(thread, frame_sp);
    return in_handler == coretrace_on_signal_stack(thread, sp) ? frame_sp <= sp : in_handler;
}

/* The depth of the innermost call that has a frame. While calls are open beyond the shadow stack, `top` points one
   further, at a frame that no hook accepts. */
IN_HOOK static inline uint64_t coretrace_known_depth(const struct coretrace_thread *thread) {
    uint64_t depth = coretrace_depth(thread);
    return depth > CORETRACE_MAX_DEPTH ? CORETRACE_MAX_DEPTH : depth;
}

IN_HOOK static inline bool coretrace_has_jumped(const struct coretrace_frame *frame) {
    return frame->word >> CORETRACE_KIND_SHIFT == CORETRACE_JUMP;
}

/* Whether the call below this one jumped to it. */
IN_HOOK static inline bool coretrace_continues_chain(const struct coretrace_frame *frame) {
    return frame[-1].sp - 1 == frame->sp;
}

/* Two stacks lie further apart than this, since there is a guard page between them or some room left on one. */
#define SAME_STACK 4096
/* No other mapping comes this close to the top of the first thread's stack. */
#define FIRST_STACK_ROOM (8 << 20)

/* Whether a call's return address can be read without a fault from code at `sp`. A fiber's stack may have been
   unmapped. */
IN_HOOK static inline bool coretrace_may_look_at(const struct coretrace_frame *frame, uint64_t sp) {
    return sp < frame->sp && (frame->sp - sp < SAME_STACK || coretrace_first_stack_top - frame->sp < FIRST_STACK_ROOM);
}

IN_HOOK static inline bool coretrace_is_return_address_in_place(const struct coretrace_frame *frame) {
    return *(const uint32_t *)((frame->sp + 15) & ~7ULL) == frame->return_address;
}

/* Why a call may return unseen. */
enum coretrace_unseen_end { CORETRACE_HAS_SILENT_EXIT, CORETRACE_WAS_SWITCHED };

/* A frame's `jump_offset` holds the reason why its call may return unseen. The assembly hooks leave an earlier call's
   jump in that field, so the reason is XORed with this mask, which no jump is likely to match. Two calls that are close
   in address and in time can have the same mask, so a push in C clears the field. */
IN_HOOK static inline uint32_t coretrace_mask_of(const struct coretrace_frame *frame) {
    return (uint32_t)(frame->word ^ frame->ticks ^ CORETRACE_THREAD_MAGIC);
}

IN_HOOK static inline void coretrace_expect_unseen_end(struct coretrace_frame *frame,
                                                       enum coretrace_unseen_end reason) {
    if (!coretrace_has_jumped(frame)) frame->jump_offset = (int32_t)(coretrace_mask_of(frame) ^ reason);
}

IN_HOOK static inline bool coretrace_may_end_unseen(const struct coretrace_frame *frame) {
    return ((uint32_t)frame->jump_offset ^ coretrace_mask_of(frame)) <= CORETRACE_WAS_SWITCHED &&
           !coretrace_has_jumped(frame);
}

IN_HOOK static inline bool coretrace_was_switched(const struct coretrace_frame *frame) {
    return ((uint32_t)frame->jump_offset ^ coretrace_mask_of(frame)) == CORETRACE_WAS_SWITCHED;
}

/* Null if the budget has never switched the function off. */
IN_HOOK static inline struct coretrace_hot_function *coretrace_find_hot_function(uint64_t address) {
    for (uint64_t slot = coretrace_hash(address, HOT_INDEX_BITS);; slot = (slot + 1) % (1 << HOT_INDEX_BITS)) {
        uint16_t place = __atomic_load_n(&coretrace_budget->index[slot], __ATOMIC_ACQUIRE);
        if (!place) return NULL;
        if (coretrace_budget->functions[place - 1].times.address == address)
            return &coretrace_budget->functions[place - 1];
    }
}

IN_HOOK static inline bool coretrace_is_switched_off(uint64_t address) {
    const struct coretrace_hot_function *function = coretrace_find_hot_function(address);
    return function && __atomic_load_n(&function->is_off, __ATOMIC_ACQUIRE);
}

/* Call before relying on the open calls, since the budget may have switched off the function of one of them. */
IN_HOOK static inline void coretrace_notice_switches(struct coretrace_thread *thread) {
    if (coretrace_budget && thread->seen_switches != __atomic_load_n(&coretrace_budget->switches, __ATOMIC_RELAXED))
        coretrace_catch_up_with_switches(thread);
}

/* How much of the time between two events earns calls. In a gap of some milliseconds the thread has probably waited
   for a CPU, and would overspend by as much as the machine is overloaded. A longer gap means that it was idle. */
IN_HOOK static inline uint64_t coretrace_earning_ticks(const struct coretrace_thread *thread, uint64_t from,
                                                       uint64_t to) {
    uint64_t gap = to > from ? to - from : 0, millisecond = thread->ticks_per_second >> 10;
    return gap > millisecond && gap < 100 * millisecond ? millisecond : gap;
}

/* Charges `calls` to the thread's budget. Call after a hook has written its events: the time is taken from the last
   one, to save reading the clock. */
IN_HOOK static inline void coretrace_spend(struct coretrace_thread *thread, int32_t calls) {
    if (!coretrace_budget || thread->is_paused) return;
    uint64_t ticks =
        thread->ring[((thread->written - CORETRACE_EVENT_SIZE) & thread->mask) / CORETRACE_EVENT_SIZE].ticks;
    thread->earned_ticks += coretrace_earning_ticks(thread, thread->counted_ticks, ticks);
    thread->counted_ticks = ticks;
    if ((thread->calls_left -= calls) < 0 || ticks >= __atomic_load_n(&coretrace_budget->probe_ticks, __ATOMIC_RELAXED))
        coretrace_settle_budget(thread);
}

/* Whether to record an entry. A thread that calls only what is off writes no event, so it reads the clock now and
   then. */
IN_HOOK static inline bool coretrace_admit(struct coretrace_thread *thread, uint64_t address) {
    if (!coretrace_budget || !coretrace_is_switched_off(address)) return true;
    if (++thread->calls_passed_over % 64 == 0) coretrace_settle_budget(thread);
    return false;
}

/* Ends the calls whose tail calls have returned unseen. Call before attributing anything to the open calls. Returns
   whether the innermost call is still one that has jumped. */
IN_HOOK static inline bool coretrace_settle_jumps(struct coretrace_thread *thread) {
    if (__builtin_expect(!coretrace_has_jumped(&thread->frames[coretrace_depth(thread)]), 1)) return false;
    /* A wrapper that was jumped to has the frame address of the call that jumped. */
    coretrace_end_finished_jumps(thread, (uintptr_t)__builtin_frame_address(0) - 16);
    return coretrace_has_jumped(&thread->frames[coretrace_depth(thread)]);
}

#endif
