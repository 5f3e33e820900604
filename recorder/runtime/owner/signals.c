/* Which signals have the recorder's handler. It stands in for SIG_DFL and for nothing else, so it runs only
   when the process is about to die, and traced code never sees it. */
#include "owner.h"

/* Process 1 survives the signals that it does not bring on itself, so there they are left alone. */
bool coretrace_spares_first_process(int signo) {
    return signo == SIGQUIT || signo == SIGXCPU || signo == SIGXFSZ || signo == SIGTERM;
}

static bool is_watched(int signo) {
    switch (signo) {
    case SIGSEGV:
    case SIGBUS:
    case SIGILL:
    case SIGFPE:
    case SIGABRT:
    case SIGTRAP:
    case SIGSYS: return true;
    case SIGQUIT:
    case SIGXCPU:
    case SIGXFSZ: return coretrace_process->pid != 1;
    case SIGTERM: return coretrace_process->pid != 1 && coretrace_process->settings->watches_termination;
    default: return false;
    }
}

static bool may_stand_in(void) { return !coretrace_sandbox || !coretrace_sandbox->forbids_handler; }

/* SA_RESETHAND makes the kernel put SIG_DFL back on delivery, in case a sandbox forbids the handler to. SIGSEGV goes
   without: it often strikes many threads at once, and the second must not kill before the first is recorded. The
   handler can still die of SIGSEGV by returning to the fault with the signal blocked. */
static struct sigaction action_of(int signo, coretrace_handler *stand_in) {
    struct sigaction action = {.sa_sigaction = stand_in};
    if (!stand_in) return action;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART | (signo == SIGSEGV ? 0 : (int)SA_RESETHAND);
    sigfillset(&action.sa_mask);
    return action;
}

/* Null means SIG_DFL. Returns whether it worked. */
bool coretrace_set_disposition(int signo, coretrace_handler *stand_in) {
    struct sigaction action = action_of(signo, stand_in);
    return coretrace_libc_sigaction(signo, &action, NULL) == 0;
}

static bool is_stand_in(const struct sigaction *action) {
    if (coretrace_other_stand_in && action->sa_handler == coretrace_other_stand_in) return true;
    return action->sa_sigaction == coretrace_process->owner->on_fatal_signal;
}

/* Puts the handler in, or takes it out again if the sandbox forbids it. */
void coretrace_watch_signals(void) {
    for (int signo = 1; signo <= SIGSYS; signo++) {
        struct sigaction old;
        if (!is_watched(signo) || coretrace_libc_sigaction(signo, NULL, &old) != 0) continue;
        if (may_stand_in() && old.sa_handler == SIG_DFL)
            coretrace_set_disposition(signo, coretrace_process->owner->on_fatal_signal);
        if (!may_stand_in() && is_stand_in(&old)) coretrace_set_disposition(signo, NULL);
    }
}

/* Takes the handler off the signals that process 1 survives, in a child that is process 1 of a new namespace. The
   kernel discards those signals there, but a handler would interrupt the child's waits. */
void coretrace_unwatch_spared_signals(void) {
    for (int signo = 1; signo <= SIGSYS; signo++) {
        struct sigaction old;
        if (coretrace_spares_first_process(signo) && coretrace_libc_sigaction(signo, NULL, &old) == 0 &&
            is_stand_in(&old))
            coretrace_set_disposition(signo, NULL);
    }
}

/* Lets a ring file tell an ordinary stop from a kill. Libraries take SIGTERM for themselves only if it has no handler,
   so call this only where the handler is hidden from every module. `coretrace run` learns the signal by itself. */
void coretrace_watch_termination(void) {
    if (!coretrace_settings.folder[0] || coretrace_settings.supervisor[0]) return;
    coretrace_settings.watches_termination = true;
    coretrace_watch_signals();
}

/* What the program's calls of `sigaction` do. */
int coretrace_sigaction(int signo, const struct sigaction *action, struct sigaction *old) {
    if (coretrace_is_overwritten()) return coretrace_libc_sigaction(signo, action, old);
    struct sigaction replacement;
    if (action && action->sa_handler == SIG_DFL && may_stand_in() && is_watched(signo)) {
        replacement = action_of(signo, coretrace_process->owner->on_fatal_signal);
        action = &replacement;
    }
    int result = coretrace_libc_sigaction(signo, action, old);
    if (result == 0 && old && is_stand_in(old)) *old = (struct sigaction){.sa_handler = SIG_DFL};
    return result;
}

sighandler_t coretrace_signal(int signo, sighandler_t handler, sighandler_t (*real)(int, sighandler_t)) {
    if (coretrace_is_overwritten()) return real(signo, handler);
    struct sigaction old;
    if (handler == SIG_DFL) {
        return coretrace_sigaction(signo, &(struct sigaction){.sa_handler = SIG_DFL}, &old) ? SIG_ERR : old.sa_handler;
    }
    old.sa_handler = real(signo, handler);
    return is_stand_in(&old) ? SIG_DFL : old.sa_handler;
}
