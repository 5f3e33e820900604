/* The libc calls that the runtime must hear of: signals, thread names, sandboxes, locked memory and forks. */
#include "intercept.h"

WRAPPER int __wrap_sigaction(int signo, const struct sigaction *action, struct sigaction *old) {
    return (coretrace_process ? coretrace_sigaction : __real_sigaction)(signo, action, old);
}

#define WRAP_SIGNAL(name)                                                                                           \
    sighandler_t __real_##name(int signo, sighandler_t handler);                                                    \
    WRAPPER sighandler_t __wrap_##name(int signo, sighandler_t handler) {                                           \
        return coretrace_process ? coretrace_signal(signo, handler, __real_##name) : __real_##name(signo, handler); \
    }

WRAP_SIGNAL(signal)
WRAP_SIGNAL(__sysv_signal) /* What `signal` means under a strict -std. */

int __real_pthread_setname_np(pthread_t thread, const char *name);

WRAPPER int __wrap_pthread_setname_np(pthread_t thread, const char *name) {
    int error = __real_pthread_setname_np(thread, name);
    if (!error && coretrace_process) coretrace_process->owner->rename(thread, name);
    return error;
}

int __real_prctl(int option, ...);

WRAPPER int __wrap_prctl(int option, ...) {
    va_list list;
    va_start(list, option);
    int result = coretrace_prctl(__real_prctl, option, list);
    va_end(list);
    return result;
}

long __real_syscall(long number, ...);
__attribute__((used, visibility("hidden"))) long (*const coretrace_wrapped_syscall)(long, ...) = __real_syscall;

__attribute__((used, visibility("hidden"))) long coretrace_on_wrapped_syscall(long number, long a, long b, long c,
                                                                              long d, long e) {
    return coretrace_syscall(__real_syscall, number, a, b, c, d, e);
}

DEFINE_SYSCALL(__wrap_syscall, coretrace_on_wrapped_syscall, coretrace_wrapped_syscall);
__asm__(".weak __wrap_syscall");
#ifdef WRAPPERS_ARE_HIDDEN
__asm__(".hidden __wrap_syscall");
#endif

int __real_sigaltstack(const stack_t *stack, stack_t *old);

WRAPPER int __wrap_sigaltstack(const stack_t *stack, stack_t *old) {
    if (!coretrace_process) return __real_sigaltstack(stack, old);
    return coretrace_process->owner->set_signal_stack(stack, old, __real_sigaltstack);
}

int __real_mlockall(int flags);

WRAPPER int __wrap_mlockall(int flags) {
    if (!coretrace_process) return __real_mlockall(flags);
    return coretrace_process->owner->lock_memory(flags, __real_mlockall);
}

/* A fork that runs no handlers. */
#if !defined(__GLIBC__) || __GLIBC__ * 100 + __GLIBC_MINOR__ >= 234
pid_t __real__Fork(void);

WRAPPER pid_t __wrap__Fork(void) {
    return coretrace_process ? coretrace_process->owner->fork_with(__real__Fork) : __real__Fork();
}
#endif
