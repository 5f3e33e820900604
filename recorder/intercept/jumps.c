/* Jumps out of calls: longjmp, a caught exception, a switch of fibers. The hooks would notice most of
   them later from the stack pointer; the wrappers give the moment, and hold for frames of any size. */
#undef _FORTIFY_SOURCE
#include "intercept.h"

#include <setjmp.h>
#include <ucontext.h>

/* Ends the calls whose frames lie below a live one. */
static void unwind_below(uint64_t live) {
    struct coretrace_thread *thread = coretrace_this_thread();
    if (thread) coretrace_unwind_to(thread, live - 1);
}

static uint64_t frame_saved_in(const void *buffer) {
    const uint64_t *saved = buffer;
#if defined(__aarch64__)
    return saved[10]; /* x29 */
#elif defined(__GLIBC__)
    /* glibc stores rsp rotated, and masked with the thread's pointer guard. */
    uint64_t guard = 0;
    __asm__("mov %%fs:0x30, %0" : "=r"(guard));
    return (saved[6] >> 17 | saved[6] << 47) ^ guard;
#else
    return saved[6];
#endif
}

#define WRAP_LONGJMP(name)                                                     \
    __attribute__((noreturn)) void __real_##name(void *buffer, int value);     \
    WRAPPER __attribute__((noreturn)) void __wrap_##name(void *buffer, int value) { \
        unwind_below(frame_saved_in(buffer));                                  \
        __real_##name(buffer, value);                                          \
    }

WRAP_LONGJMP(longjmp)
WRAP_LONGJMP(_longjmp)
WRAP_LONGJMP(siglongjmp)
#ifdef __GLIBC__
WRAP_LONGJMP(__longjmp_chk)
#endif

#ifdef CORETRACE_CXX
void *__real___cxa_begin_catch(void *exception);

WRAPPER void *__wrap___cxa_begin_catch(void *exception) {
    const uint64_t *frame = __builtin_frame_address(0);
#ifdef __aarch64__
    unwind_below(frame[0]);
#else
    unwind_below((uintptr_t)(frame + 2));
#endif
    return __real___cxa_begin_catch(exception);
}
#endif

/* The context that first switches away keeps its calls open, and fibers nest under them. A frame
   that nothing can unwind marks the boundary. */
#define BOUNDARY_SP UINT64_MAX
#define MAX_FIBER_CALLS 64

struct fiber_call {
    uint64_t address;
    uint64_t sp;
};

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

/* The fiber's open calls wait on its own stack, so it can resume on any thread. */
static int leave_fiber(struct coretrace_thread *thread, uint64_t boundary, ucontext_t *from, const ucontext_t *to) {
    uint64_t count = coretrace_depth(thread) - boundary;
    if (count > MAX_FIBER_CALLS) count = MAX_FIBER_CALLS;
    struct fiber_call calls[count + 1];
    for (uint64_t i = 0; i < count; i++) {
        const struct coretrace_frame *frame = &thread->frames[boundary + 1 + i];
        calls[i] = (struct fiber_call){coretrace_address_in(frame->word), frame->sp};
    }
    coretrace_pop_to(thread, boundary, CORETRACE_SUSPEND);
    int result = __real_swapcontext(from, to);
    thread = coretrace_this_thread();
    if (!thread) return result;
    boundary = boundary_of(thread);
    if (boundary) coretrace_pop_to(thread, boundary, CORETRACE_SUSPEND);
    for (uint64_t i = 0; i < count; i++) coretrace_push(thread, calls[i].address, calls[i].sp, CORETRACE_RESUME);
    return result;
}

WRAPPER int __wrap_swapcontext(ucontext_t *from, const ucontext_t *to) {
    struct coretrace_thread *thread = coretrace_this_thread();
    if (!thread || coretrace_depth(thread) >= CORETRACE_MAX_DEPTH) return __real_swapcontext(from, to);
    uint64_t boundary = boundary_of(thread);
    return boundary ? leave_fiber(thread, boundary, from, to) : leave_host(thread, from, to);
}
