/* Finds the kernel's signal frame on the stack, for a handler that was given no siginfo_t. */
#include "owner.h"

#include <ucontext.h>

#define MOST_BYTES_SEARCHED 65536
#define FRAME_ALIGNMENT 16

#ifdef __x86_64__
#define BYTES_READ offsetof(ucontext_t, uc_sigmask)
#define USER_CODE_SEGMENT 0x33
#define RESUME_FLAG (1 << 16)

static bool is_context(const ucontext_t *context) {
    uintptr_t vectors = (uintptr_t)context->uc_mcontext.fpregs - (uintptr_t)context;
    return !context->uc_link && (uint16_t)context->uc_mcontext.gregs[REG_CSGSFS] == USER_CODE_SEGMENT && vectors < 1024;
}

/* The CPU sets the resume flag at a fault. The trap's number is that of the thread's last one that sent a signal. */
bool coretrace_is_at_fault(const ucontext_t *context, int signo) {
    enum { DIVIDE_ERROR = 0, X87_ERROR = 16, SIMD_ERROR = 19 };
    greg_t trap = context->uc_mcontext.gregs[REG_TRAPNO];
    bool is_arithmetic = trap == DIVIDE_ERROR || trap == X87_ERROR || trap == SIMD_ERROR;
    return context->uc_mcontext.gregs[REG_EFL] & RESUME_FLAG && is_arithmetic == (signo == SIGFPE);
}

/* Whether the thread has just come back from tgkill, with SIGABRT still in the register of the third argument. */
static bool has_sent_abort(const ucontext_t *context) {
    return context->uc_mcontext.gregs[REG_RAX] == 0 && context->uc_mcontext.gregs[REG_RDX] == SIGABRT;
}
#else
#define BYTES_READ (offsetof(ucontext_t, uc_mcontext.__reserved) + 8)
#define FPSIMD_RECORD 0x21046508001ULL /* Its size and its magic number. */
#define SVC 0xd4000001U

static bool is_context(const ucontext_t *context) {
    uint64_t first_record = 0;
    memcpy(&first_record, context->uc_mcontext.__reserved, sizeof first_record);
    return !context->uc_link && first_record == FPSIMD_RECORD;
}

/* Takes a signal for a fault unless the thread is at a system call, which is where a signal that was sent nearly always
   finds it. */
bool coretrace_is_at_fault(const ucontext_t *context, int signo) {
    (void)signo;
    const uint32_t *next = (const uint32_t *)context->uc_mcontext.pc;
    return !coretrace_is_readable(next) || !coretrace_is_readable(next - 1) || (next[0] != SVC && next[-1] != SVC);
}

static bool has_sent_abort(const ucontext_t *context) {
    return context->uc_mcontext.regs[0] == 0 && context->uc_mcontext.regs[2] == SIGABRT;
}
#endif

/* Null if there is none, or if the stack cannot be searched. */
static const ucontext_t *innermost_context(void) {
    uintptr_t first = (uintptr_t)__builtin_frame_address(0) & ~(uintptr_t)(FRAME_ALIGNMENT - 1),
              readable_until = (first | 4095) + 1;
    for (uintptr_t at = first; at < first + MOST_BYTES_SEARCHED; at += FRAME_ALIGNMENT) {
        uintptr_t last = at + BYTES_READ - 1;
        if (last >= readable_until) {
            if (!coretrace_can_probe() || !coretrace_is_readable((const void *)last)) break;
            readable_until = (last | 4095) + 1;
        }
        if (is_context((const ucontext_t *)at)) return (const ucontext_t *)at;
    }
    return NULL;
}

/* Whether the innermost signal came from the interrupted instruction, which then raises it again. */
bool coretrace_is_handling_fault(int signo, bool if_unknown) {
    const ucontext_t *context = innermost_context();
    return context ? coretrace_is_at_fault(context, signo) : if_unknown;
}

/* Whether the innermost signal may have come from a fault or from `abort`. */
bool coretrace_may_be_handling_crash(void) {
    const ucontext_t *context = innermost_context();
    if (!context) return false;
    return coretrace_is_at_fault(context, SIGSEGV) || coretrace_is_at_fault(context, SIGFPE) || has_sent_abort(context);
}
