/* A process that ends by its own choice removes its file, so that any file left behind tells of a death. */
#include "intercept.h"

#include <fcntl.h>

#define WRAP_EXIT(name)                                                                                           \
    __attribute__((noreturn)) void __real_##name(int status);                                                     \
    WRAPPER __attribute__((noreturn)) void __wrap_##name(int status) {                                            \
        if (coretrace_process && !coretrace_is_overwritten()) coretrace_process->owner->prepare_for_exit(status); \
        __real_##name(status);                                                                                    \
    }

WRAP_EXIT(_exit)
WRAP_EXIT(_Exit)
WRAP_EXIT(quick_exit)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parameter lists. */
#define WRAP_EXEC(name, parameters, arguments)                    \
    int __real_##name parameters;                                 \
    WRAPPER int __wrap_##name parameters {                        \
        bool had_file = coretrace_leave_by_exec();                \
        return coretrace_stay(had_file, __real_##name arguments); \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

WRAP_EXEC(execv, (const char *path, char *const *words), (path, words))
WRAP_EXEC(execvp, (const char *path, char *const *words), (path, words))
WRAP_EXEC(execve, (const char *path, char *const *words, char *const *variables), (path, words, variables))
WRAP_EXEC(execvpe, (const char *path, char *const *words, char *const *variables), (path, words, variables))
WRAP_EXEC(fexecve, (int file, char *const *words, char *const *variables), (file, words, variables))
#if !defined(__GLIBC__) || __GLIBC__ * 100 + __GLIBC_MINOR__ < 234
#pragma weak __real_execveat /* This C library has none, but the program may have its own. */
#endif
WRAP_EXEC(execveat, (int folder, const char *path, char *const *words, char *const *variables, int flags),
          (folder, path, words, variables, flags))

/* Makes the call that libc makes for `dup2`, which is thus the one that a program's filter allows. */
static void duplicate(int file, int onto) {
#ifdef __x86_64__
    UNCHECKED_CALL(SYS_dup2, file, onto);
#else
    UNCHECKED_CALL(SYS_dup3, file, onto, 0);
#endif
}

/* Stands in for libc's `daemon`, whose parent leaves by an `_exit` that is not wrapped and would leave its ring file
   behind. */
int coretrace_become_daemon(int keep_folder, int keep_files) {
    pid_t child = fork();
    if (child > 0) __wrap__exit(0);
    if (child < 0 || setsid() < 0 || (!keep_folder && chdir("/") != 0)) return -1;
    if (keep_files) return 0;
    /* Naming `open`, `dup2` or `close` here would take away their PLT slots, which history needs. */
    int null = (int)UNCHECKED_CALL(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
    if (null < 0) {
        errno = -null;
        return -1;
    }
    for (int file = STDIN_FILENO; file <= STDERR_FILENO; file++) duplicate(null, file);
    if (null > STDERR_FILENO) UNCHECKED_CALL(SYS_close, null);
    return 0;
}

#ifndef IN_SHARED_LIBRARY
/* `daemon` is replaced by a weak definition and not wrapped, since --wrap would also take a program's variable of that
   name. */
__asm__(".weak daemon\n.hidden daemon\n.set daemon, coretrace_become_daemon");
#endif

WRAPPER int __wrap_execl(const char *path, const char *first, ...) {
    GATHER_WORDS(first);
    va_end(list);
    return __wrap_execv(path, words);
}

WRAPPER int __wrap_execlp(const char *path, const char *first, ...) {
    GATHER_WORDS(first);
    va_end(list);
    return __wrap_execvp(path, words);
}

WRAPPER int __wrap_execle(const char *path, const char *first, ...) {
    GATHER_WORDS(first);
    char *const *variables = va_arg(list, char *const *);
    va_end(list);
    return __wrap_execve(path, words, variables);
}
