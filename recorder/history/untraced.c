/* The calls that the runtime must hear of, where a library that was not linked with its wrappers makes them. */
#include "history.h"

#include "../runtime/module/module.h"

WATCH(int, prctl, (int option, ...)) {
    va_list list;
    va_start(list, option);
    int result = coretrace_prctl(REAL(prctl), option, list);
    va_end(list);
    return result;
}

long (*coretrace_exec_by_syscall)(long (*real)(long, ...), long number, long *arguments);

#pragma GCC visibility push(hidden)
__attribute__((used)) void (*coretrace_watched_syscall)(void);
void WATCHER(syscall)(void);

__attribute__((used)) long coretrace_on_watched_syscall(long number, long a, long b, long c, long d, long e) {
    long (*real)(long, ...) = (long (*)(long, ...))coretrace_watched_syscall;
    if (coretrace_exec_by_syscall && coretrace_is_exec(number))
        return coretrace_exec_by_syscall(real, number, (long[]){a, b, c, d, e});
    return coretrace_syscall(real, number, a, b, c, d, e);
}
#pragma GCC visibility pop

DEFINE_SYSCALL(coretrace_watch_syscall, coretrace_on_watched_syscall, coretrace_watched_syscall);
__asm__(".globl coretrace_watch_syscall\n .hidden coretrace_watch_syscall");

WATCH(int, mlockall, (int flags)) { return coretrace_process->owner->lock_memory(flags, REAL(mlockall)); }

WATCH(int, pthread_setname_np, (pthread_t thread, const char *name)) {
    int error = REAL(pthread_setname_np)(thread, name);
    if (!error) coretrace_process->owner->rename(thread, name);
    return error;
}

/* A library's crash handler ends by putting SIG_DFL back, and the recorder's handler must come back with it. */
WATCH(int, sigaction, (int signo, const struct sigaction *action, struct sigaction *old)) {
    return coretrace_sigaction(signo, action, old);
}

#define WATCH_SIGNAL(name)                                         \
    WATCH(sighandler_t, name, (int signo, sighandler_t handler)) { \
        return coretrace_signal(signo, handler, REAL(name));       \
    }

WATCH_SIGNAL(signal)
WATCH_SIGNAL(__sysv_signal)
WATCH_SIGNAL(sysv_signal)
WATCH_SIGNAL(bsd_signal)
WATCH_SIGNAL(ssignal)

WATCH(sighandler_t, sigset, (int signo, sighandler_t handler)) {
    return coretrace_sigset(signo, handler, REAL(sigset));
}

#define WATCH_EXIT(name)                                                                     \
    WATCH(void, name, (int status)) {                                                        \
        if (!coretrace_is_overwritten()) coretrace_process->owner->prepare_for_exit(status); \
        REAL(name)(status);                                                                  \
    }

WATCH_EXIT(_exit)
WATCH_EXIT(_Exit)
/* Before glibc 2.24, quick_exit ran the destructors of thread-local variables, and programs that were linked then still
   get that version. */
WATCH_EXIT(quick_exit)
WATCH_EXIT(other_quick_exit)

/* A forked child gets its ring file at its first traced call, and after one of these calls that may be too late.
   None has more than four arguments, and passing on whatever is in the other places does no harm. */
#define BEFORE_FILE_IS_OUT_OF_REACH(each) \
    each(setuid) each(seteuid) each(setreuid) each(setresuid) each(chroot) each(pthread_create)
#define WATCH_FOR_FILE(name)                                                                   \
    WATCH(int, name, (uintptr_t first, uintptr_t second, uintptr_t third, uintptr_t fourth)) { \
        coretrace_process->owner->make_wanted_file();                                          \
        return REAL(name)(first, second, third, fourth);                                       \
    }
#define IMPORT_FOR_FILE(name) IMPORT(name, CORETRACE_LIBC_ONLY),

BEFORE_FILE_IS_OUT_OF_REACH(WATCH_FOR_FILE)

const struct coretrace_import coretrace_runtime_imports[] = {
    BEFORE_FILE_IS_OUT_OF_REACH(IMPORT_FOR_FILE) IMPORT(sigaction, CORETRACE_SETS_HANDLERS),
    IMPORT(signal, CORETRACE_SETS_HANDLERS),
    IMPORT(__sysv_signal, CORETRACE_SETS_HANDLERS),
    IMPORT(sysv_signal, CORETRACE_MUST_BE_SEEN),
    IMPORT(bsd_signal, CORETRACE_MUST_BE_SEEN),
    IMPORT(ssignal, CORETRACE_MUST_BE_SEEN),
    IMPORT(sigset, CORETRACE_MUST_BE_SEEN),
    IMPORT(_exit, CORETRACE_UNWRAPPED_ONLY),
    IMPORT(_Exit, CORETRACE_UNWRAPPED_ONLY),
    IMPORT(quick_exit, CORETRACE_UNWRAPPED_ONLY),
    IMPORT_AS("quick_exit", other_quick_exit, CORETRACE_UNWRAPPED_ONLY),
    IMPORT(prctl, CORETRACE_MUST_BE_SEEN),
    {"syscall", WATCHER(syscall), &coretrace_watched_syscall, CORETRACE_MUST_BE_SEEN},
    IMPORT(mlockall, CORETRACE_MUST_BE_SEEN),
    IMPORT(pthread_setname_np, CORETRACE_LIBC_ONLY),
    {0},
};
