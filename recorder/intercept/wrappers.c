/* The libc calls that the runtime must hear of: signal handlers, thread names and forks. */
#include "intercept.h"

#include <stdarg.h>
#include <sys/prctl.h>

WRAPPER int __wrap_sigaction(int signo, const struct sigaction *action, struct sigaction *old) {
    return (coretrace_process ? coretrace_sigaction : __real_sigaction)(signo, action, old);
}

#define WRAP_SIGNAL(name)                                              \
    sighandler_t __real_##name(int signo, sighandler_t handler);       \
    WRAPPER sighandler_t __wrap_##name(int signo, sighandler_t handler) { \
        return coretrace_process ? coretrace_signal(signo, handler, __real_##name) : __real_##name(signo, handler); \
    }

WRAP_SIGNAL(signal)
WRAP_SIGNAL(__sysv_signal) /* What `signal` means under a strict -std. */

int __real_pthread_setname_np(pthread_t thread, const char *name);
int __real_prctl(int option, ...);

WRAPPER int __wrap_pthread_setname_np(pthread_t thread, const char *name) {
    int error = __real_pthread_setname_np(thread, name);
    if (!error && coretrace_process) coretrace_process->owner->rename(thread, name);
    return error;
}

WRAPPER int __wrap_prctl(int option, ...) {
    unsigned long values[4];
    va_list list;
    va_start(list, option);
    for (int i = 0; i < 4; i++) values[i] = va_arg(list, unsigned long);
    va_end(list);
    int result = __real_prctl(option, values[0], values[1], values[2], values[3]);
    if (option == PR_SET_NAME && result == 0 && coretrace_process) {
        coretrace_process->owner->rename(pthread_self(), (const char *)values[0]);
    }
    return result;
}

/* A fork that runs no handlers. */
#if !defined(__GLIBC__) || __GLIBC__ * 100 + __GLIBC_MINOR__ >= 234
pid_t __real__Fork(void);

WRAPPER pid_t __wrap__Fork(void) { return coretrace_process ? coretrace_process->owner->fork_with(__real__Fork) : __real__Fork(); }
#endif
