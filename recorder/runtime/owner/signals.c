/* Fatal signals. The recorder's handler stands in for SIG_DFL and for nothing else, so it runs only
   when the process is about to die, and the program never sees it. */
#include "owner.h"

#define DEATH_WAIT_MS 2000

/* Process 1 survives the signals that it does not bring on itself, so there they are left alone. */
static bool is_watched(int signo) {
    switch (signo) {
    case SIGSEGV: case SIGBUS: case SIGILL: case SIGFPE: case SIGABRT: case SIGTRAP: case SIGSYS:
        return true;
    case SIGQUIT: case SIGXCPU: case SIGXFSZ:
        return getpid() != 1;
    default:
        return false;
    }
}

static struct sigaction stand_in(void) {
    struct sigaction action = {.sa_sigaction = coretrace_process->owner->on_fatal_signal};
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
    sigfillset(&action.sa_mask);
    return action;
}

void coretrace_watch_signals(void) {
    struct sigaction action = stand_in();
    for (int signo = 1; signo <= SIGSYS; signo++) {
        struct sigaction old;
        if (is_watched(signo) && coretrace_libc_sigaction(signo, NULL, &old) == 0 && old.sa_handler == SIG_DFL) {
            coretrace_libc_sigaction(signo, &action, NULL);
        }
    }
}

static void complete_thread(struct coretrace_thread *thread, void *unused) {
    (void)unused;
    coretrace_copy_perf(thread);
    if (!thread->exited_ticks) coretrace_read_name(thread);
}

static void make_private(struct coretrace_thread *thread, void *unused) {
    (void)unused;
    coretrace_restore_copy(coretrace_copy_block(&thread->header));
}

/* The kernel leaves the mappings of a shared file out of a core. */
static void move_into_core(void) {
    sigset_t saved;
    coretrace_lock(&saved);
    coretrace_for_each_thread(make_private, NULL);
    coretrace_restore_copy(coretrace_copy_block(&coretrace_process->header));
    coretrace_unlock(&saved);
}

/* Returns whether this is the first thread to crash. */
static bool record_crash(int signo, const siginfo_t *info, void *context) {
    sigset_t saved;
    coretrace_lock(&saved);
    struct coretrace_crash *crash = &coretrace_process->crash;
    bool is_first = !crash->ticks;
    if (is_first) {
        bool sent = info->si_code <= 0;
        *crash = (struct coretrace_crash){
            .ticks = coretrace_ticks(),
            .address = sent ? 0 : (uintptr_t)info->si_addr,
            .tid = coretrace_tid(),
            .signal = signo,
            .code = info->si_code,
            .sender = sent ? (uint32_t)info->si_pid : 0,
            .context = (uintptr_t)context,
        };
        coretrace_close_fast_paths(); /* Each thread waits in its next hook, so its stack stays true to its ring. */
        crash->ticks = coretrace_ticks(); /* Again, to come after the other threads' last events. */
        coretrace_for_each_thread(complete_thread, NULL);
        coretrace_refresh_clock();
    }
    coretrace_unlock(&saved);
    return is_first;
}

static void handle_crash(int signo, const siginfo_t *info, void *context) {
    if (!record_crash(signo, info, context)) {
        /* The first crash is the one to die of. */
        coretrace_wait_for_death();
        return;
    }
    coretrace_call_supervisor();
    if (coretrace_has_file()) move_into_core();
    __atomic_store_n(&coretrace_process->crash.context, 0, __ATOMIC_RELAXED);
}

/* A debugger can discard the signal, so the wait ends, and recording goes on. */
void coretrace_wait_for_death(void) {
    struct coretrace_crash *crash = &coretrace_process->crash;
    bool crashed_here = crash->tid == coretrace_tid();
    for (int waited = 0; !crashed_here && waited < DEATH_WAIT_MS; waited += !__atomic_load_n(&crash->context, __ATOMIC_RELAXED)) {
        if (!__atomic_load_n(&crash->ticks, __ATOMIC_RELAXED)) return;
        coretrace_sleep(1000000);
    }
    sigset_t saved;
    coretrace_lock(&saved);
    *crash = (struct coretrace_crash){0};
    coretrace_unlock(&saved);
}

static bool repeats_on_return(int signo, int code) {
    if (code <= 0 || code == SI_KERNEL) return false;
    return signo == SIGSEGV || signo == SIGILL || signo == SIGFPE || (signo == SIGBUS && code <= BUS_OBJERR);
}

static bool is_stand_in(const struct sigaction *action) {
    return coretrace_process && action->sa_sigaction == coretrace_process->owner->on_fatal_signal;
}

/* Untraced code sees the stand-in where it would have seen SIG_DFL, and may call it from a handler of its own.
   Only a fault that the handler passes on is then a reason to die. */
static bool is_chained_in_vain(int signo, const siginfo_t *info) {
    struct sigaction installed;
    if (coretrace_libc_sigaction(signo, NULL, &installed) != 0 || installed.sa_sigaction == coretrace_on_fatal_signal) return false;
    return installed.sa_handler != SIG_DFL && (!info || info->si_code <= 0 || signo == SIGQUIT || signo == SIGXCPU || signo == SIGXFSZ);
}

/* Either way the kernel kills the process with the original registers and signal details. */
void coretrace_on_fatal_signal(int signo, siginfo_t *info, void *context) {
    if (is_chained_in_vain(signo, info)) return;
    int saved = errno;
    /* A vfork child shares the registry with a parent that lives on. */
    if (coretrace_is_block(coretrace_process, CORETRACE_PROCESS_MAGIC) && coretrace_process->pid == (uint32_t)getpid()) {
        handle_crash(signo, info, context);
    }
    coretrace_libc_sigaction(signo, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    if (!repeats_on_return(signo, info->si_code) && syscall(SYS_rt_tgsigqueueinfo, getpid(), coretrace_tid(), signo, info) != 0) {
        syscall(SYS_tgkill, getpid(), coretrace_tid(), signo);
    }
    errno = saved;
}

/* What the program's calls of `sigaction` do. */
int coretrace_sigaction(int signo, const struct sigaction *action, struct sigaction *old) {
    struct sigaction replacement;
    if (action && action->sa_handler == SIG_DFL && coretrace_process && is_watched(signo)) {
        replacement = stand_in();
        action = &replacement;
    }
    int result = coretrace_libc_sigaction(signo, action, old);
    if (result == 0 && old && is_stand_in(old)) *old = (struct sigaction){.sa_handler = SIG_DFL};
    return result;
}

sighandler_t coretrace_signal(int signo, sighandler_t handler, sighandler_t (*real)(int, sighandler_t)) {
    struct sigaction old;
    if (handler == SIG_DFL) {
        return coretrace_sigaction(signo, &(struct sigaction){.sa_handler = SIG_DFL}, &old) ? SIG_ERR : old.sa_handler;
    }
    old.sa_handler = real(signo, handler);
    return is_stand_in(&old) ? SIG_DFL : old.sa_handler;
}
