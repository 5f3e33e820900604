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

#pragma GCC visibility push(hidden)
__attribute__((used)) void (*coretrace_watched_syscall)(void);
void WATCHER(syscall)(void);

__attribute__((used)) long coretrace_on_watched_syscall(long number, long a, long b, long c, long d, long e) {
    return coretrace_syscall((long (*)(long, ...))coretrace_watched_syscall, number, a, b, c, d, e);
}
#pragma GCC visibility pop

DEFINE_SYSCALL(coretrace_watch_syscall, coretrace_on_watched_syscall, coretrace_watched_syscall);
__asm__(".globl coretrace_watch_syscall\n .hidden coretrace_watch_syscall");

WATCH(int, mlockall, (int flags)) {
    return CORETRACE_OWNER_HAS(lock_memory) ? coretrace_process->owner->lock_memory(flags, REAL(mlockall)) : REAL(mlockall)(flags);
}

WATCH(int, pthread_setname_np, (pthread_t thread, const char *name)) {
    int error = REAL(pthread_setname_np)(thread, name);
    if (!error) coretrace_process->owner->rename(thread, name);
    return error;
}

const struct coretrace_import coretrace_runtime_imports[] = {
    IMPORT(prctl, CORETRACE_LIBC_ONLY),
    {"syscall", WATCHER(syscall), &coretrace_watched_syscall, CORETRACE_LIBC_ONLY},
    IMPORT(mlockall, CORETRACE_LIBC_ONLY),
    IMPORT(pthread_setname_np, CORETRACE_LIBC_ONLY),
    {0},
};
