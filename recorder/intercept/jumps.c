/* Jumps out of calls: longjmp, a caught exception, a switch of fibers. The hooks would notice most of
   them later from the stack pointer; the wrappers give the moment, and hold for frames of any size. */
#undef _FORTIFY_SOURCE
#include "intercept.h"

#include <setjmp.h>
#include <ucontext.h>

/* Ends the calls whose frames lie below the stack address `live`. 0 means that the address is unknown, and the hooks
   then notice the jump later. */
static void unwind_below(uint64_t live) {
    if (coretrace_is_any_fault_handled() && live) coretrace_is_in_handler_at(live); /* Ends a handling that is left. */
    struct coretrace_thread *thread = coretrace_this_thread();
    if (!thread || !live) return;
    coretrace_settle_jumps(thread);
    coretrace_unwind_to(thread, live - 1);
}

#if defined(__x86_64__) && defined(__GLIBC__)
/* glibc masks the pointers in a jmp_buf with a secret key, and then rotates them. Where it keeps the key differs
   between releases, so the key is worked out from a saved register whose value is known. */
enum { SAVED_RBP = 1, SAVED_RSP = 6 };

static uint64_t pointer_key;
static bool knows_pointer_key;

static uint64_t unrotated(uint64_t saved) { return saved >> 17 | saved << 47; }

void coretrace_learn_jump_buffers(void) {
    jmp_buf probe;
    if (_setjmp(probe)) return;
    const uint64_t *saved = (const uint64_t *)probe;
    uint64_t rbp = (uintptr_t)__builtin_frame_address(0);
    pointer_key = unrotated(saved[SAVED_RBP]) ^ rbp;
    /* The key is right if it also puts rsp at the bottom of this frame. */
    knows_pointer_key = rbp - (unrotated(saved[SAVED_RSP]) ^ pointer_key) - sizeof probe < 256;
}

/* The stack pointer that a jmp_buf holds, or 0 if glibc's key is unknown. */
static uint64_t frame_saved_in(const uint64_t *saved) {
    return knows_pointer_key ? unrotated(saved[SAVED_RSP]) ^ pointer_key : 0;
}
#else
void coretrace_learn_jump_buffers(void) {}

/* musl masks nothing, and on aarch64 glibc leaves the frame pointer as it is. */
static uint64_t frame_saved_in(const uint64_t *saved) {
#ifdef __aarch64__
    return saved[10]; /* x29 */
#else
    return saved[6]; /* rsp */
#endif
}
#endif

#define WRAP_LONGJMP(name)                                                          \
    __attribute__((noreturn)) void __real_##name(void *buffer, int value);          \
    WRAPPER __attribute__((noreturn)) void __wrap_##name(void *buffer, int value) { \
        unwind_below(frame_saved_in(buffer));                                       \
        __real_##name(buffer, value);                                               \
    }

WRAP_LONGJMP(longjmp)
WRAP_LONGJMP(_longjmp)
WRAP_LONGJMP(siglongjmp)
#ifdef __GLIBC__
WRAP_LONGJMP(__longjmp_chk)
#endif

/* `frame` is the frame address of a stand-in for __cxa_begin_catch. */
void coretrace_catch_in_caller_of(const uint64_t *frame) {
#ifdef __aarch64__
    unwind_below(frame[0]);
#else
    unwind_below((uintptr_t)(frame + 2));
#endif
}

#ifdef CORETRACE_CXX
void *__real___cxa_begin_catch(void *exception);

WRAPPER void *__wrap___cxa_begin_catch(void *exception) {
    coretrace_catch_in_caller_of(__builtin_frame_address(0));
    return __real___cxa_begin_catch(exception);
}
#endif

/* The context that first switches away keeps its calls open, and fibers nest under them. A frame
   that nothing can unwind marks the boundary. */
#define BOUNDARY_SP UINT64_MAX
#define MAX_FIBER_CALLS 64

#ifndef __GLIBC__
__attribute__((weak)) /* musl leaves it to another library. */
#endif
int __real_swapcontext(ucontext_t *from, const ucontext_t *to);

static uint64_t boundary_of(const struct coretrace_thread *thread) {
    uint64_t depth = coretrace_depth(thread);
    while (depth > 0 && thread->frames[depth].sp != BOUNDARY_SP) depth--;
    return depth;
}

static int leave_host(struct coretrace_thread *thread, ucontext_t *from, const ucontext_t *to) {
    coretrace_push(thread, 0, BOUNDARY_SP, CORETRACE_ENTER);
    int result = __real_swapcontext(from, to);
    thread = coretrace_this_thread();
    uint64_t boundary = thread ? boundary_of(thread) : 0;
    if (boundary) coretrace_pop_to(thread, boundary - 1, CORETRACE_SUSPEND);
    return result;
}

static void resume(struct coretrace_thread *thread, const struct coretrace_frame *call) {
    uint64_t entry = coretrace_address_in(call->word);
    coretrace_push(thread, entry, call->sp, CORETRACE_RESUME);
    if (coretrace_has_jumped(call) && coretrace_depth(thread) < CORETRACE_MAX_DEPTH) {
        coretrace_note_jump(thread, entry + call->jump_offset, call->return_address, 0);
    }
}

/* The fiber's open calls wait on its own stack, so it can resume on any thread. */
static int leave_fiber(struct coretrace_thread *thread, uint64_t boundary, ucontext_t *from, const ucontext_t *to) {
    uint64_t count = coretrace_depth(thread) - boundary;
    if (count > MAX_FIBER_CALLS) count = MAX_FIBER_CALLS;
    struct coretrace_frame calls[count + 1];
    for (uint64_t i = 0; i < count; i++) calls[i] = thread->frames[boundary + 1 + i];
    coretrace_pop_to(thread, boundary, CORETRACE_SUSPEND);
    int result = __real_swapcontext(from, to);
    thread = coretrace_this_thread();
    if (!thread) return result;
    boundary = boundary_of(thread);
    if (boundary) coretrace_pop_to(thread, boundary, CORETRACE_SUSPEND);
    for (uint64_t i = 0; i < count; i++) resume(thread, &calls[i]);
    return result;
}

WRAPPER int __wrap_swapcontext(ucontext_t *from, const ucontext_t *to) {
    struct coretrace_thread *thread = coretrace_this_thread();
    if (!thread || coretrace_depth(thread) >= CORETRACE_MAX_DEPTH) return __real_swapcontext(from, to);
    coretrace_settle_jumps(thread);
    uint64_t boundary = boundary_of(thread);
    return boundary ? leave_fiber(thread, boundary, from, to) : leave_host(thread, from, to);
}
