/* Under `coretrace run`, tells the supervisor of the deaths that only another process can see: one that it is about
   to cause, as a test runner does at its timeout, and one that it learns of as the parent. */
#include "preload.h"

#include <sys/wait.h>

static void tell(const char *word, pid_t pid, int signo) {
    const int32_t details[] = {pid, signo};
    coretrace_call_supervisor(word, details, sizeof details);
}

static void before_signal(pid_t target, int signo) {
    bool may_end_a_hang = signo == SIGKILL || signo == SIGTERM;
    if (may_end_a_hang && SYSTEM_CALL(SYS_kill, target, 0) == 0) tell(CORETRACE_KILLING, target, signo);
}

WATCH(int, kill, (pid_t target, int signo)) {
    before_signal(target, signo);
    return REAL(kill)(target, signo);
}

WATCH(int, killpg, (pid_t group, int signo)) {
    if (group >= 0) before_signal(-group, signo);
    return REAL(killpg)(group, signo);
}

/* A child that exits by a bare system call leaves its ring file, as one does that is killed. */
static void after_exit(pid_t child) {
    if (!coretrace_is_only_watched() && coretrace_settings.folder[0]) coretrace_remove_ended_files((uint32_t)child);
}

static pid_t after_wait(pid_t child, const int *status) {
    if (child > 0 && WIFSIGNALED(*status)) tell(CORETRACE_REAPED, child, WTERMSIG(*status));
    if (child > 0 && WIFEXITED(*status)) after_exit(child);
    return child;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parameter lists. */
#define WATCH_WAIT(name, parameters, arguments)          \
    WATCH(pid_t, name, parameters) {                     \
        int own_status = 0;                              \
        if (!status) status = &own_status;               \
        return after_wait(REAL(name) arguments, status); \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

WATCH_WAIT(wait, (int *status), (status))
WATCH_WAIT(waitpid, (pid_t child, int *status, int options), (child, status, options))
WATCH_WAIT(wait3, (int *status, int options, void *usage), (status, options, usage))
WATCH_WAIT(wait4, (pid_t child, int *status, int options, void *usage), (child, status, options, usage))

WATCH(int, waitid, (int kind, id_t id, siginfo_t *info, int options)) {
    int result = REAL(waitid)(kind, id, info, options);
    bool is_told = result == 0 && info && !(options & WNOWAIT);
    if (is_told && info->si_pid && (info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED))
        tell(CORETRACE_REAPED, info->si_pid, info->si_status);
    if (is_told && info->si_pid && info->si_code == CLD_EXITED) after_exit(info->si_pid);
    return result;
}

const struct coretrace_import coretrace_kill_imports[] = {
    IMPORT(kill, CORETRACE_LIBC_ONLY),   IMPORT(killpg, CORETRACE_LIBC_ONLY),
    IMPORT(wait, CORETRACE_LIBC_ONLY),   IMPORT(waitpid, CORETRACE_LIBC_ONLY),
    IMPORT(wait3, CORETRACE_LIBC_ONLY),  IMPORT(wait4, CORETRACE_LIBC_ONLY),
    IMPORT(waitid, CORETRACE_LIBC_ONLY), {0},
};
