/* Keeps the recorder safe while the program handles a fatal signal. Only the preloaded library hears of that.

   A crash handler may do anything, such as overwrite all anonymous memory to test it. The preloaded library's variables
   lie in its file, but thread-local storage, the rings and the registry do not, so those are checked before each use.
   The handler's thread records only its first calls and no history, so that its ring still tells of the fault. */
#include "events.h"

#define MAX_HANDLERS 64
#define HOOKS_IN_HANDLER 128
/* A handler that runs on the thread's own stack is taken to use no more of it than this. */
#define MOST_STACK (64 * MIB)

struct coretrace_handling {
    uint32_t tid; /* 0 while the slot is free. */
    uint32_t hooks_left;
    struct coretrace_thread *thread;
    uint64_t stack_start, frame; /* The handler runs between these two addresses. */
    uint64_t depth;              /* Of the open calls at the fault. */
    bool has_paused;
};

uint32_t coretrace_handlers_at_work;
static struct coretrace_handling handlings[MAX_HANDLERS] MOSTLY_UNUSED;
static uint8_t *set_if_survived;

#define FOR_EACH_HANDLING(each) \
    for (struct coretrace_handling * (each) = handlings; (each) < handlings + MAX_HANDLERS; (each)++)

IN_HOOK static bool is_whole(const struct coretrace_block_header *block, uint64_t magic) {
    const uint64_t page_addresses = (1ULL << CORETRACE_DEPTH_SHIFT) / 2 - 4096;
    return !((uintptr_t)block & ~page_addresses) && block->magic == magic && block->address == (uintptr_t)block;
}

IN_HOOK bool coretrace_is_overwritten(void) {
    if (!__atomic_load_n(&coretrace_handlers_at_work, __ATOMIC_RELAXED)) return false;
    intptr_t offset = coretrace_exact_offset | coretrace_sampled_offset;
    if (offset && offset != coretrace_settings.local_offset) return true;
    const struct coretrace_thread *thread = coretrace_known_thread();
    if (thread && !is_whole(&thread->header, CORETRACE_THREAD_MAGIC)) return true;
    if (!is_whole(&coretrace_process->header, CORETRACE_PROCESS_MAGIC)) return true;
    if (thread) return false;
    /* The thread may be new, or its pointer to its block may have been overwritten with zeros. */
    long tid = SYSTEM_CALL(SYS_gettid);
    FOR_EACH_HANDLING(each) {
        if (each->tid == tid && each->thread) return true;
    }
    return false;
}

IN_HOOK void coretrace_end_handling(struct coretrace_handling *handling, uint64_t frame) {
    if (!handling || !handling->tid || handling->frame != frame) return;
    struct coretrace_thread *thread = handling->thread;
    if (thread && thread == coretrace_known_thread()) {
        if (handling->has_paused) {
            coretrace_pop_to(thread, handling->depth, CORETRACE_UNWIND);
            coretrace_set_paused(thread, false);
        }
        if (!thread->handled_fault.written_at_end) thread->handled_fault.written_at_end = thread->written + 1;
    }
    if (set_if_survived) *set_if_survived = true;
    handling->thread = NULL;
    __atomic_store_n(&handling->tid, 0, __ATOMIC_RELEASE);
    __atomic_fetch_sub(&coretrace_handlers_at_work, 1, __ATOMIC_RELAXED);
}

/* The calling thread's handling, if code at `sp` is still part of it. One that a jump has left ends here. */
IN_HOOK static struct coretrace_handling *handling_at(uint64_t sp) {
    const struct coretrace_thread *thread = coretrace_known_thread();
    FOR_EACH_HANDLING(each) {
        if (!thread || each->thread != thread) continue;
        if (sp >= each->stack_start && sp < each->frame) return each;
        coretrace_end_handling(each, each->frame);
    }
    return NULL;
}

IN_HOOK bool coretrace_is_in_handler_at(uint64_t sp) { return coretrace_is_overwritten() || handling_at(sp); }

IN_HOOK bool coretrace_may_hook_in_handler(uint64_t sp) {
    if (coretrace_is_overwritten()) return false;
    struct coretrace_handling *handling = handling_at(sp);
    if (!handling) return true;
    if (handling->hooks_left == 0) return false;
    if (--handling->hooks_left > 0) return true;
    handling->has_paused = !handling->thread->is_paused;
    coretrace_set_paused(handling->thread, true);
    return false;
}

void coretrace_set_if_survived(uint8_t *flag) { set_if_survived = flag; }

struct coretrace_handling *coretrace_begin_handling(const struct coretrace_handled_fault *fault, uint64_t frame,
                                                    const stack_t *signal_stack, uint64_t interrupted_sp) {
    if (__atomic_load_n(&coretrace_handlers_at_work, __ATOMIC_RELAXED) && coretrace_is_in_handler_at(frame))
        return NULL;
    struct coretrace_thread *thread = coretrace_known_thread();
    if (!thread) return NULL;
    /* The hooks do both of these by themselves only for a handler that the kernel has called directly. */
    thread->signal_stack_start = (uintptr_t)signal_stack->ss_sp;
    thread->signal_stack_size = signal_stack->ss_size;
    coretrace_end_finished_jumps(thread, interrupted_sp - 16);
    bool is_on_signal_stack = frame - (uintptr_t)signal_stack->ss_sp < signal_stack->ss_size;
    FOR_EACH_HANDLING(each) {
        uint32_t vacant = 0;
        if (!__atomic_compare_exchange_n(&each->tid, &vacant, thread->tid, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            continue;
        each->hooks_left = HOOKS_IN_HANDLER;
        each->stack_start = is_on_signal_stack ? (uintptr_t)signal_stack->ss_sp : frame - MOST_STACK;
        each->frame = frame;
        each->depth = coretrace_depth(thread);
        each->has_paused = false;
        SIGNAL_FENCE();
        each->thread = thread;
        if (fault) thread->handled_fault = *fault;
        __atomic_fetch_add(&coretrace_handlers_at_work, 1, __ATOMIC_RELAXED);
        return each;
    }
    return NULL;
}
