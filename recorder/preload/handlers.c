/* Shows the program's signal handlers the code as it would be without patches.

   Each handler is installed behind a shim of its own, which stands for it for good, since unwatched code may save a
   shim and call it later. Nearly always the shim jumps straight on. Where the signal has struck in a trampoline, the
   handler gets the true address, so that its backtrace works and it can throw. A fatal signal is also told to the
   runtime. */
#include "preload.h"

int __wrap_sigaction(int signo, const struct sigaction *action, struct sigaction *old);

#ifdef __x86_64__
#define SHIMS 128
#define SHIM_SIZE 16

/* The program's handler behind each shim. The shims' assembly reads it too. Once it is full, further handlers are
   installed without a shim. */
__attribute__((visibility("hidden"))) coretrace_handler *coretrace_program_handlers[SHIMS];
__attribute__((visibility("hidden"))) extern const char coretrace_signal_shim[];

/* Gives the site that holds `address` its own bytes back. They go in one store, since other threads may be running. */
static bool unpatch(struct coretrace_loaded *module, uint64_t address) {
    enum { CACHE_LINE = 64 };
    const struct coretrace_plan_site *site = coretrace_site_at(module, address);
    if (!site || !site->span || !coretrace_open_if_as_loaded(module, &module->switcher.may_be_open)) return false;
    uint64_t start = module->bias + site->address, size = site->jump_address == site->address ? 5 : 2;
    uint64_t word_start = start % CACHE_LINE + 8 <= CACHE_LINE ? start : start + size - 8;
    uint64_t word = 0;
    __builtin_memcpy(&word, (const void *)word_start, sizeof word);
    memcpy((char *)&word + (start - word_start), site->original, size);
    __asm__ volatile("mov %1, (%0)" : : "r"(word_start), "r"(word) : "memory");
    coretrace_protect_code(module, false);
    module->switcher.may_be_open = false;
    return true;
}

/* A handler that sends the thread elsewhere may have kept the address that it was shown, to resume there later. If a
   patch's jump covers that address, the original bytes are put back. */
static void allow_return_to(const struct coretrace_place *place) {
    const struct coretrace_plan_site *site = coretrace_site_at(place->module, place->address);
    if (!site || place->address == place->module->bias + site->address || coretrace_holds_lock()) return;
    int saved = errno;
    uint64_t mask;
    coretrace_process->owner->lock(&mask);
    unpatch(place->module, place->address);
    coretrace_process->owner->unlock(&mask);
    errno = saved;
}

static bool is_fault(int signo) { return signo == SIGSEGV || signo == SIGBUS || signo == SIGILL || signo == SIGFPE; }

static bool is_fatal(int signo) { return is_fault(signo) || signo == SIGABRT || signo == SIGTRAP || signo == SIGSYS; }

__attribute__((used, visibility("hidden"))) bool coretrace_needs_true_place(int signo, const ucontext_t *context) {
    struct coretrace_place place;
    uint64_t pc = (uint64_t)context->uc_mcontext.gregs[REG_RIP];
    return is_fatal(signo) || coretrace_find_place(pc, &place) || coretrace_copy_of(pc);
}

/* Calls the handler, and tells the runtime if the program may be dying in it. `info` is filled in only if the handler
   asked for it, so the fault is read from the context. */
ALWAYS_INLINE void run_handler(int signo, siginfo_t *info, ucontext_t *context, coretrace_handler *handler) {
    enum { PAGE_FAULT = 14 };
    struct coretrace_handling *handling = NULL;
    if (is_fatal(signo)) {
        const greg_t *registers = context->uc_mcontext.gregs;
        struct coretrace_handled_fault fault = {.ticks = coretrace_may_read_counter() ? coretrace_ticks() : 0,
                                                .pc = (uint64_t)registers[REG_RIP],
                                                .address = (uint64_t)registers[REG_CR2],
                                                .signal = signo,
                                                .has_address = registers[REG_TRAPNO] == PAGE_FAULT};
        bool has_faulted = is_fault(signo) && coretrace_is_at_fault(context, signo);
        /* A handler without SA_SIGINFO is given no details. */
        siginfo_t details = {.si_signo = signo, .si_code = SEGV_MAPERR};
        details.si_addr = (void *)fault.address;
        if (has_faulted && fault.has_address && coretrace_at_fault && !coretrace_is_overwritten())
            coretrace_at_fault(&details, context);
        handling = coretrace_begin_handling(has_faulted ? &fault : NULL, (uintptr_t)context, &context->uc_stack,
                                            (uint64_t)registers[REG_RSP]);
    }
    handler(signo, info, context);
    coretrace_end_handling(handling, (uintptr_t)context);
}

__attribute__((used, visibility("hidden"))) void
coretrace_handle_in_true_place(int signo, siginfo_t *info, ucontext_t *context, coretrace_handler *handler) {
    greg_t *pc = &context->uc_mcontext.gregs[REG_RIP], *sp = &context->uc_mcontext.gregs[REG_RSP];
    const greg_t struck_pc = *pc, struck_sp = *sp;
    struct coretrace_place place;
    bool is_in_trampoline = coretrace_find_place((uint64_t)struck_pc, &place);
    if (is_in_trampoline) {
        *pc = (greg_t)place.address;
        *sp += (greg_t)place.lowered;
        /* These two signals give the instruction's address among their details. */
        if ((signo == SIGFPE || signo == SIGILL) && info->si_addr == (void *)struck_pc)
            info->si_addr = (void *)place.address;
    }
    const greg_t shown_pc = *pc, shown_sp = *sp;
    run_handler(signo, info, context, handler);
    if (is_in_trampoline && *pc == shown_pc && *sp == shown_sp) {
        *pc = struck_pc;
        *sp = struck_sp;
    } else if (coretrace_copy_of((uint64_t)*pc)) {
        /* The handler has skipped an instruction, or a patch may have been put back while it ran. */
        *pc = (greg_t)coretrace_copy_of((uint64_t)*pc);
    } else if (is_in_trampoline) {
        allow_return_to(&place);
    }
}

/* The shims. The kernel passes the context to every handler, and puts it just above the return address. If the third
   argument points elsewhere, another handler is chaining to this one with arguments that may be anything, so the shim
   jumps straight on. */
/* clang-format off */
__asm__(".pushsection .text\n"
        ".balign 16\n"
        ".type coretrace_signal_shim, @function\n"
        "coretrace_signal_shim:\n"
        ".cfi_startproc\n"
        ".set shim, 0\n"
        ".rept " EXPANDED_STRING(SHIMS) "\n"
        ".balign " EXPANDED_STRING(SHIM_SIZE) "\n"
        "endbr64\n"
        "mov coretrace_program_handlers + 8 * shim(%rip), %rcx\n"
        "jmp 2f\n"
        ".set shim, shim + 1\n"
        ".endr\n"
        "2: lea 8(%rsp), %rax\n"
        "cmp %rax, %rdx\n"
        "jne 1f\n"
        ".irp register, rdi, rsi, rdx, rcx, rax\n"
        "push %\\register\n .cfi_adjust_cfa_offset 8\n"
        ".endr\n"
        "mov %rdx, %rsi\n"
        "call coretrace_needs_true_place\n"
        ".irp register, rcx, rcx, rdx, rsi, rdi\n"
        "pop %\\register\n .cfi_adjust_cfa_offset -8\n"
        ".endr\n"
        "test %al, %al\n"
        "jnz coretrace_handle_in_true_place\n"
        "1: xor %eax, %eax\n"
        "jmp *%rcx\n"
        ".cfi_endproc\n"
        ".size coretrace_signal_shim, . - coretrace_signal_shim\n"
        ".popsection");
/* clang-format on */

static uint64_t number_of(sighandler_t shim) {
    return ((uintptr_t)shim - (uintptr_t)coretrace_signal_shim) / SHIM_SIZE;
}

static bool needs_shim(sighandler_t handler) {
    bool is_own = number_of(handler) < SHIMS || (uintptr_t)handler == (uintptr_t)coretrace_on_fatal_signal;
    return handler != SIG_DFL && handler != SIG_IGN && handler != SIG_ERR && handler != SIG_HOLD && !is_own;
}

/* Returns the shim to install in the handler's place, or the handler itself if it needs none or all are taken. */
static sighandler_t behind_shim(sighandler_t handler) {
    for (uint64_t number = 0; number < SHIMS && needs_shim(handler); number++) {
        coretrace_handler *wanted = (coretrace_handler *)(uintptr_t)handler, *found = NULL;
        if (__atomic_compare_exchange_n(&coretrace_program_handlers[number], &found, wanted, false, __ATOMIC_SEQ_CST,
                                        __ATOMIC_SEQ_CST) ||
            found == wanted) {
            return (sighandler_t)((uintptr_t)coretrace_signal_shim + number * SHIM_SIZE);
        }
    }
    return handler;
}

static sighandler_t without_shim(sighandler_t old) {
    return number_of(old) < SHIMS ? (sighandler_t)(uintptr_t)coretrace_program_handlers[number_of(old)] : old;
}

/* The kernel's struct sigaction. */
struct kernel_action {
    sighandler_t handler;
    uint64_t flags, restorer, mask;
};

bool coretrace_shim_installed_handler(int signo) {
    struct kernel_action action = {0};
    if (SYSTEM_CALL(SYS_rt_sigaction, signo, NULL, &action, sizeof action.mask) != 0) return true;
    if (!needs_shim(action.handler)) return action.handler != SIG_DFL && action.handler != SIG_IGN;
    action.handler = behind_shim(action.handler);
    SYSTEM_CALL(SYS_rt_sigaction, signo, &action, NULL, sizeof action.mask);
    return true;
}

/* Whether every signal handler is behind a shim or is the recorder's. Any other may have interrupted original
   instructions, and would return into the middle of a jump that has since replaced them. */
bool coretrace_sees_every_handler(void) {
    for (int signo = 1; signo < NSIG; signo++) {
        struct kernel_action action = {0};
        if (SYSTEM_CALL(SYS_rt_sigaction, signo, NULL, &action, sizeof action.mask) != 0 || needs_shim(action.handler))
            return false;
    }
    return true;
}

/* The process is about to die of a fault. If that lies in a moved instruction, the original is put back and made to
   fault in its turn, so that the core shows any debugger the true place. */
void coretrace_fault_in_true_place(ucontext_t *context) {
    struct coretrace_place place;
    if (!coretrace_find_place((uint64_t)context->uc_mcontext.gregs[REG_RIP], &place) || place.lowered) return;
    if (unpatch(place.module, place.address)) context->uc_mcontext.gregs[REG_RIP] = (greg_t)place.address;
}
#else
static sighandler_t behind_shim(sighandler_t handler) { return handler; }

static sighandler_t without_shim(sighandler_t old) { return old; }

void coretrace_fault_in_true_place(ucontext_t *context) { (void)context; }
#endif

int coretrace_shimmed_sigaction(int signo, const struct sigaction *action, struct sigaction *old) {
    struct sigaction shimmed = action ? *action : (struct sigaction){.sa_handler = SIG_DFL};
    shimmed.sa_handler = behind_shim(shimmed.sa_handler);
    int result = __wrap_sigaction(signo, action ? &shimmed : NULL, old);
    if (result == 0 && old) old->sa_handler = without_shim(old->sa_handler);
    return result;
}

sighandler_t coretrace_shimmed_signal(int signo, sighandler_t handler, sighandler_t (*install)(int, sighandler_t)) {
    return without_shim(install(signo, behind_shim(handler)));
}
