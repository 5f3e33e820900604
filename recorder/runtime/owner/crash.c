/* The handler of fatal signals. It stamps the crash, holds the other threads, and lets the process die as it
   would have: with the same signal, registers and fault address. */
#include "owner.h"

#include <ucontext.h>

#define DEATH_WAIT_SECONDS 2
/* A wild write may have left the lock looking held. */
#define LOCK_WAIT_SECONDS 2

void (*coretrace_at_fault)(const siginfo_t *info, const ucontext_t *context);
uint64_t (*coretrace_unpatched_pc)(uint64_t pc);
void (*coretrace_before_death)(ucontext_t *context);

static uint32_t running_handlers;
static bool is_lock_usable; /* Whether the first thread to crash could take the lock. */

static void complete_thread(struct coretrace_entry *entry, void *unused) {
    (void)unused;
    coretrace_copy_perf(entry->block);
    if (entry->state == ENTRY_LIVE) coretrace_read_name(entry);
}

static void make_private(struct coretrace_entry *entry, void *unused) {
    (void)unused;
    if (entry->is_shared) coretrace_restore_copy(coretrace_copy_block(&entry->block->header, UINT64_MAX));
}

static bool lock_if_possible(uint64_t *saved) {
    return !coretrace_holds_lock() && coretrace_lock_within(saved, LOCK_WAIT_SECONDS);
}

/* The kernel leaves the mappings of a shared file out of a core. */
static void move_into_core(void) {
    uint64_t saved;
    if (!MAY_CALL(SYS_mremap) || !lock_if_possible(&saved)) return;
    coretrace_for_each_thread(make_private, NULL);
    coretrace_restore_copy(coretrace_copy_block(&coretrace_process->header, 0));
    coretrace_unlock(&saved);
}

static void stamp(struct coretrace_crash *crash, int signo, const siginfo_t *info, const ucontext_t *context) {
    bool sent = info->si_code <= 0;
    *crash = (struct coretrace_crash){
        .address = sent ? 0 : (uintptr_t)info->si_addr,
        .tid = coretrace_tid(),
        .signal = signo,
        .code = info->si_code,
        .sender = sent ? (uint32_t)info->si_pid : 0,
        .context = (uintptr_t)context,
    };
    __atomic_store_n(&crash->ticks, coretrace_ticks(), __ATOMIC_SEQ_CST);
}

static void stamp_later_crash(int signo, const siginfo_t *info, const ucontext_t *context) {
    struct coretrace_crash *slot = coretrace_process->death.later_crashes, *end = slot + CORETRACE_MAX_LATER_CRASHES;
    while (slot < end && slot->ticks && slot->tid != coretrace_tid()) slot++;
    if (slot < end && signo && coretrace_process->crash.tid != coretrace_tid()) stamp(slot, signo, info, context);
}

static uint64_t pc_of(const ucontext_t *context) {
#ifdef __x86_64__
    return (uint64_t)context->uc_mcontext.gregs[REG_RIP];
#else
    return context->uc_mcontext.pc;
#endif
}

/* Returns whether this is the first thread to crash. */
static bool record_crash(int signo, const siginfo_t *info, const ucontext_t *context) {
    uint64_t saved;
    bool is_locked = lock_if_possible(&saved);
    struct coretrace_crash *crash = &coretrace_process->crash;
    bool is_first = !crash->ticks;
    if (is_first) {
        is_lock_usable = is_locked;
        coretrace_process->death.crash_pc =
            coretrace_unpatched_pc ? coretrace_unpatched_pc(pc_of(context)) : pc_of(context);
        if (coretrace_at_fault) coretrace_at_fault(info, context);
        stamp(crash, signo, info, context);
        __atomic_fetch_and(&coretrace_process->problems, ~(uint32_t)CORETRACE_ENDED, __ATOMIC_RELAXED);
    } else {
        stamp_later_crash(signo, info, context);
    }
    if (is_first && is_locked) {
        coretrace_close_fast_paths();     /* Each thread waits in its next hook, so its stack stays true to its ring. */
        crash->ticks = coretrace_ticks(); /* Again, to come after the other threads' last events. */
        coretrace_for_each_thread(complete_thread, NULL);
        coretrace_refresh_clock();
    }
    if (is_locked) coretrace_unlock(&saved);
    return is_first;
}

/* Holds the calling thread until the crash kills the process. A debugger can discard the signal, so the wait has a
   limit, after which the crash is forgotten and recording goes on. */
void coretrace_wait_for_death(void) {
    struct coretrace_crash *crash = &coretrace_process->crash;
    uint64_t patience =
        DEATH_WAIT_SECONDS * coretrace_process->clocks[coretrace_process->current_clock & 1].ticks_per_second;
    uint64_t since = coretrace_ticks();
    for (bool crashed_here = crash->tid == coretrace_tid(); !crashed_here && coretrace_ticks() - since < patience;) {
        if (!__atomic_load_n(&crash->ticks, __ATOMIC_RELAXED)) return;
        coretrace_sleep(1000000);
        if (__atomic_load_n(&crash->context, __ATOMIC_RELAXED)) since = coretrace_ticks(); /* The handler still runs. */
    }
    __atomic_store_n(&crash->ticks, 0, __ATOMIC_SEQ_CST);
}

/* For a thread that is about to exit or exec. Without the recorder, another thread's crash would have killed it by
   now. */
void coretrace_yield_to_crash(void) {
    const uint64_t *ticks = &coretrace_process->crash.ticks;
    bool is_crashing = __atomic_load_n(&running_handlers, __ATOMIC_SEQ_CST) || __atomic_load_n(ticks, __ATOMIC_SEQ_CST);
    if (!is_crashing || coretrace_is_new_child() || coretrace_process->pid != coretrace_pid() ||
        !coretrace_may_read_counter())
        return;
    for (int waited_ms = 0; waited_ms < 1000 * DEATH_WAIT_SECONDS && !__atomic_load_n(ticks, __ATOMIC_SEQ_CST);
         waited_ms++) {
        if (!__atomic_load_n(&running_handlers, __ATOMIC_SEQ_CST)) break;
        coretrace_sleep(1000000);
    }
    coretrace_wait_for_death();
}

/* Whether a crash may be written to the registry. A vfork child must not write one, since it shares the registry with a
   parent that lives on. */
static bool has_own_registry(void) {
    if (!coretrace_is_block(coretrace_process, CORETRACE_PROCESS_MAGIC)) return false;
    if ((coretrace_is_new_child() || coretrace_has_inherited_threads()) && !coretrace_holds_lock()) {
        uint64_t saved;
        coretrace_lock_process(&saved);
        coretrace_unlock(&saved);
    }
    return !coretrace_is_cut_off && coretrace_process->pid == coretrace_pid();
}

static void handle_crash(int signo, const siginfo_t *info, void *context) {
    if (signo == SIGTERM) {
        coretrace_process->stop = CORETRACE_STOPPED_BY_SIGTERM;
        if (coretrace_process->crash.ticks) coretrace_wait_for_death();
        return;
    }
    if (!record_crash(signo, info, context)) {
        /* The first crash is the one to die of. */
        coretrace_wait_for_death();
        return;
    }
    /* A child that crashes before its first call has no file yet. The call goes through the owner's table because
       threads.c calls this file, and files must not call each other in a circle. */
    if (!coretrace_settings.supervisor[0] && is_lock_usable) coretrace_process->owner->make_wanted_file();
    coretrace_call_supervisor(coretrace_file_path(), NULL, 0);
    if (coretrace_registry_is_shared()) move_into_core();
    __atomic_store_n(&coretrace_process->crash.context, 0, __ATOMIC_RELAXED);
}

/* Holds the process as a crash would while the supervisor reads it, and then lets it carry on. */
void coretrace_be_read_at_panic(ucontext_t *context) {
    if (!has_own_registry() || !record_crash(0, &(siginfo_t){.si_code = 1}, context)) return;
    coretrace_call_supervisor(CORETRACE_PANICKING, NULL, 0);
    __atomic_store_n(&coretrace_process->crash.context, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&coretrace_process->crash.ticks, 0, __ATOMIC_SEQ_CST);
}

/* Call as the process exits with a failure. If the program's handler for a fault is making that exit, the fault is a
   crash. Returns whether the ring file tells of it, and must stay. */
bool coretrace_fail_in_handler(int status) {
    if (coretrace_process->pid != coretrace_pid()) return false;
    if (!coretrace_settings.supervisor[0]) {
        const struct coretrace_thread *thread = coretrace_is_in_fault_handler() ? coretrace_known_thread() : NULL;
        return thread && thread->handled_fault.ticks && !thread->handled_fault.written_at_end;
    }
    /* A frame that is found on the stack may be left from a fault that was survived. Only the supervisor's
       unwinder can tell. */
    if (coretrace_is_in_fault_handler() || coretrace_may_be_handling_crash())
        coretrace_call_supervisor(CORETRACE_FAILING, &status, sizeof status);
    return false;
}

static bool is_fault_signal(int signo) {
    return signo == SIGSEGV || signo == SIGBUS || signo == SIGILL || signo == SIGFPE;
}

static bool repeats_on_return(int signo, int code) {
    return is_fault_signal(signo) && code > 0 && code != SI_KERNEL && (signo != SIGBUS || code <= BUS_OBJERR);
}

static bool send_again(int signo, siginfo_t *info) {
    uint32_t pid = coretrace_pid(), tid = coretrace_tid();
    return (info && SYSTEM_CALL(SYS_rt_tgsigqueueinfo, pid, tid, signo, info) == 0) ||
           SYSTEM_CALL(SYS_tgkill, pid, tid, signo) == 0 || SYSTEM_CALL(SYS_tkill, tid, signo) == 0 ||
           SYSTEM_CALL(SYS_kill, pid, signo) == 0;
}

/* The last resort when the signal cannot be sent again. It needs no system call: a fault kills the process if its
   signal is blocked, and all signals are blocked in the handler. */
static void die_of_own_fault(int signo) {
#ifdef __x86_64__
    if (signo == SIGTRAP) __asm__ volatile("int3");
    __asm__ volatile("hlt");
#else
    if (signo == SIGTRAP) __asm__ volatile("brk 0");
    __asm__ volatile("str xzr, [%0]" : : "r"(0L));
#endif
}

/* Records the crash, and arranges for the signal to kill the process once the handler returns. A filter that the
   recorder has not seen may refuse any system call here, so each has a fallback. */
static void die(int signo, siginfo_t *info, ucontext_t *context) {
    bool may_record = !coretrace_own_sandbox.forbids_handler;
    /* The child of a raw clone can be process 1 of a new namespace and still have the handler. Process 1 survives this
       signal, and the kernel has already put SIG_DFL back. */
    if (coretrace_spares_first_process(signo) && SYSTEM_CALL(SYS_getpid) == 1) return;
    /* The kernel put SIG_DFL back on delivery. Install the handler again, or the same signal in another thread would
       kill the process before the crash is recorded. */
    if (signo != SIGSEGV && may_record) coretrace_set_disposition(signo, coretrace_on_fatal_signal);
    if (may_record && has_own_registry()) handle_crash(signo, info, context);
    if (coretrace_before_death && info->si_code > 0 && is_fault_signal(signo)) coretrace_before_death(context);
    bool is_default = coretrace_set_disposition(signo, NULL) || signo != SIGSEGV;
    if (repeats_on_return(signo, info->si_code) || (!is_default && info->si_code > 0)) {
        /* No other handler may run before the fault repeats: its hooks would take the process for one that lives on.
           Where SIG_DFL is not back, the fault kills because it is blocked. The kernel's mask is one word. */
        uint64_t blocked = is_default ? ~(1ULL << (signo - 1)) : UINT64_MAX;
        memcpy(&context->uc_sigmask, &blocked, sizeof blocked);
    } else {
        /* A wait such as ppoll may have let the signal in, and the mask that comes back would hold it again. */
        uint64_t blocked = 0;
        memcpy(&blocked, &context->uc_sigmask, sizeof blocked);
        blocked &= ~(1ULL << (signo - 1));
        memcpy(&context->uc_sigmask, &blocked, sizeof blocked);
        if (!is_default || !send_again(signo, info)) die_of_own_fault(signo);
    }
}

/* Untraced code sees this function where it would have seen SIG_DFL. It may call it from a handler of its own, or
   put it back with `signal`, and in both cases the last two arguments can be anything. */
void coretrace_on_fatal_signal(int signo, siginfo_t *info, void *context) {
    if (coretrace_is_overwritten()) {
        coretrace_set_disposition(signo, NULL);
        send_again(signo, NULL);
        return;
    }
    __atomic_fetch_add(&running_handlers, 1, __ATOMIC_SEQ_CST);
    int saved = errno;
    struct sigaction installed = {.sa_handler = SIG_DFL};
    coretrace_libc_sigaction(signo, NULL, &installed);
    bool is_reset = installed.sa_handler == SIG_DFL;
    bool is_chained = !is_reset && installed.sa_sigaction != coretrace_on_fatal_signal;
    bool has_details = (is_reset || installed.sa_flags & SA_SIGINFO) && coretrace_is_readable(info) &&
                       coretrace_is_readable(context) && info->si_signo == signo;
    if (has_details && !is_chained) {
        die(signo, info, context);
    } else {
        /* A fault comes again, and then with its details. A signal that was sent is fatal only if nothing handled
           it. */
        bool is_fault = is_fault_signal(signo) &&
                        (has_details ? info->si_code > 0 : coretrace_is_handling_fault(signo, is_chained));
        if (is_fault || !is_chained) coretrace_set_disposition(signo, coretrace_on_fatal_signal);
        if (!is_fault && !is_chained) send_again(signo, NULL);
    }
    errno = saved;
    __atomic_fetch_sub(&running_handlers, 1, __ATOMIC_SEQ_CST);
}
