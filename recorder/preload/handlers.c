/* Shows the program's signal handlers the code as it would be without patches.

   Each handler is installed behind a shim. Nearly always the shim jumps straight on. Where the signal has struck in a
   trampoline, the handler gets the true address, so that its backtrace works and it can throw. */
#include "preload.h"

int __wrap_sigaction(int signo, const struct sigaction *action, struct sigaction *old);

#ifdef __x86_64__
/* The shim reads this too. An entry outlives its handler, since a vfork child that resets a signal shares it. */
__attribute__((visibility("hidden"))) coretrace_handler *coretrace_program_handlers[NSIG];
__attribute__((visibility("hidden"))) coretrace_handler coretrace_signal_shim;

__attribute__((used, visibility("hidden"))) bool coretrace_struck_a_patch(const ucontext_t *context) {
    struct coretrace_place place;
    uint64_t pc = (uint64_t)context->uc_mcontext.gregs[REG_RIP];
    return coretrace_find_place(pc, &place) || coretrace_copy_of(pc);
}

__attribute__((used, visibility("hidden"))) void coretrace_handle_in_true_place(int signo, siginfo_t *info, ucontext_t *context) {
    greg_t *pc = &context->uc_mcontext.gregs[REG_RIP], *sp = &context->uc_mcontext.gregs[REG_RSP];
    const greg_t struck_pc = *pc, struck_sp = *sp;
    struct coretrace_place place;
    bool is_in_trampoline = coretrace_find_place((uint64_t)struck_pc, &place);
    if (is_in_trampoline) {
        *pc = (greg_t)place.address;
        *sp += (greg_t)place.lowered;
        /* These two signals give the instruction's address among their details. */
        if ((signo == SIGFPE || signo == SIGILL) && info->si_addr == (void *)struck_pc) info->si_addr = (void *)place.address;
    }
    const greg_t shown_pc = *pc, shown_sp = *sp;
    coretrace_program_handlers[signo](signo, info, context);
    if (is_in_trampoline && *pc == shown_pc && *sp == shown_sp) {
        *pc = struck_pc;
        *sp = struck_sp;
    } else if (coretrace_copy_of((uint64_t)*pc)) {
        /* The handler has skipped an instruction, or a patch may have been put back while it ran. */
        *pc = (greg_t)coretrace_copy_of((uint64_t)*pc);
    }
}

/* The kernel passes the context to every handler, and puts it just above the return address. A caller that does not
   is a handler that chains to this one, and its arguments may be anything. */
__asm__(".pushsection .text\n"
        ".type coretrace_signal_shim, @function\n"
        "coretrace_signal_shim:\n"
        ".cfi_startproc\n"
        "endbr64\n"
        "lea 8(%rsp), %rax\n"
        "cmp %rax, %rdx\n"
        "jne 1f\n"
        "push %rdi\n .cfi_adjust_cfa_offset 8\n"
        "push %rsi\n .cfi_adjust_cfa_offset 8\n"
        "push %rdx\n .cfi_adjust_cfa_offset 8\n"
        "mov %rdx, %rdi\n"
        "call coretrace_struck_a_patch\n"
        "pop %rdx\n .cfi_adjust_cfa_offset -8\n"
        "pop %rsi\n .cfi_adjust_cfa_offset -8\n"
        "pop %rdi\n .cfi_adjust_cfa_offset -8\n"
        "test %al, %al\n"
        "jnz coretrace_handle_in_true_place\n"
        "1: mov %edi, %ecx\n"
        "lea coretrace_program_handlers(%rip), %r11\n"
        "xor %eax, %eax\n"
        "jmp *(%r11, %rcx, 8)\n"
        ".cfi_endproc\n"
        ".size coretrace_signal_shim, . - coretrace_signal_shim\n"
        ".popsection");

static bool needs_shim(int signo, sighandler_t handler) {
    bool is_own = (uintptr_t)handler == (uintptr_t)coretrace_signal_shim || (uintptr_t)handler == (uintptr_t)coretrace_process->owner->on_fatal_signal;
    return signo > 0 && signo < NSIG && handler != SIG_DFL && handler != SIG_IGN && handler != SIG_ERR && handler != SIG_HOLD && !is_own;
}

/* Returns what to install in its place. */
static sighandler_t behind_shim(int signo, sighandler_t handler, sighandler_t *previous) {
    *previous = signo > 0 && signo < NSIG ? (sighandler_t)(uintptr_t)coretrace_program_handlers[signo] : SIG_DFL;
    if (!needs_shim(signo, handler)) return handler;
    __atomic_store_n(&coretrace_program_handlers[signo], (coretrace_handler *)(uintptr_t)handler, __ATOMIC_RELEASE);
    return (sighandler_t)(uintptr_t)coretrace_signal_shim;
}

static sighandler_t without_shim(sighandler_t old, sighandler_t previous) { return (uintptr_t)old == (uintptr_t)coretrace_signal_shim ? previous : old; }

/* Whether no handler can have interrupted a run of original instructions without the shim's knowledge. */
bool coretrace_sees_every_handler(void) {
    for (int signo = 1; signo < NSIG; signo++) {
        struct { sighandler_t handler; uint64_t flags, restorer, mask; } action = {0};
        if (SYSTEM_CALL(SYS_rt_sigaction, signo, NULL, &action, sizeof action.mask) != 0 || needs_shim(signo, action.handler)) return false;
    }
    return true;
}

/* The process is about to die of a fault. If that lies in a moved instruction, the original is put back and made to
   fault in its turn, so that the core shows any debugger the true place. */
void coretrace_fault_in_true_place(ucontext_t *context) {
    struct coretrace_place place;
    if (!coretrace_find_place((uint64_t)context->uc_mcontext.gregs[REG_RIP], &place) || place.lowered) return;
    const struct coretrace_plan_site *site = coretrace_site_at(place.module, place.address);
    if (!site || !coretrace_protect_code(place.module, true)) return;
    memcpy((void *)(place.module->bias + site->address), site->original, site->jump_address == site->address ? 5 : 2);
    coretrace_protect_code(place.module, false);
    context->uc_mcontext.gregs[REG_RIP] = (greg_t)place.address;
}
#else
static sighandler_t behind_shim(int signo, sighandler_t handler, sighandler_t *previous) { return (void)signo, *previous = handler; }

static sighandler_t without_shim(sighandler_t old, sighandler_t previous) { return (void)previous, old; }

void coretrace_fault_in_true_place(ucontext_t *context) { (void)context; }
#endif

int coretrace_shimmed_sigaction(int signo, const struct sigaction *action, struct sigaction *old) {
    struct sigaction shimmed = action ? *action : (struct sigaction){.sa_handler = SIG_DFL};
    sighandler_t previous = SIG_DFL;
    shimmed.sa_handler = behind_shim(signo, shimmed.sa_handler, &previous);
    int result = __wrap_sigaction(signo, action ? &shimmed : NULL, old);
    if (result == 0 && old) old->sa_handler = without_shim(old->sa_handler, previous);
    return result;
}

sighandler_t coretrace_shimmed_signal(int signo, sighandler_t handler, sighandler_t (*install)(int, sighandler_t)) {
    sighandler_t previous = SIG_DFL;
    sighandler_t old = install(signo, behind_shim(signo, handler, &previous));
    return without_shim(old, previous);
}
