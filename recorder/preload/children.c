/* The programs that a recorded one starts inherit LD_PRELOAD. After a change of user or of root this library may be
   out of their reach, and their loader would then print an error. So it is taken out of their environment. */
#include "preload.h"

#include <fcntl.h>
#include <spawn.h>

#define VARIABLE "LD_PRELOAD="

int __wrap_execve(const char *path, char *const *words, char *const *variables);
int __wrap_execvpe(const char *path, char *const *words, char *const *variables);
int __wrap_fexecve(int file, char *const *words, char *const *variables);

/* How many entries a copy of the environment needs. 0 if this library is still within reach, so that no copy is
   needed. */
static size_t room_for_copy(char *const *variables) {
    long error = variables ? SYSTEM_CALL(SYS_faccessat, AT_FDCWD, coretrace_own_path, R_OK) : 0;
    size_t count = 0;
    while ((error == -EACCES || error == -ENOENT) && variables[count++]) continue;
    return count;
}

/* If `variable` is LD_PRELOAD and starts with this library, as `coretrace record` sets it, returns the rest, which
   names the program's own preloads. Otherwise null. */
static const char *after_library(const char *variable) {
    const char *name = strrchr(coretrace_own_path, '/');
    const char *own = name && !strncmp(variable, VARIABLE, strlen(VARIABLE)) ? strstr(variable, name) : NULL;
    return own && strcspn(variable, ": ") >= (size_t)(own - variable) ? own + strlen(name) : NULL;
}

static char *const *without_library(char *const *variables, char **copy, char *others) {
    size_t count = 0;
    for (; *variables; variables++) {
        const char *rest = after_library(*variables);
        if (!rest || strlen(rest) + sizeof VARIABLE > PATH_ROOM) {
            copy[count++] = *variables;
        } else if (*rest) {
            stpcpy(stpcpy(others, VARIABLE), rest + 1);
            copy[count++] = others;
        }
    }
    copy[count] = NULL;
    return copy;
}

/* Replaces `variables` if need be. The copy is on the stack, since this may be a child of vfork. */
#define KEEP_IN_REACH(variables)                        \
    size_t room = room_for_copy(variables);             \
    char *copy[room + 1], others[room ? PATH_ROOM : 1]; \
    if (room) (variables) = without_library(variables, copy, others)

WATCH(int, execve, (const char *path, char *const *words, char *const *variables)) {
    KEEP_IN_REACH(variables);
    return __wrap_execve(path, words, variables);
}

WATCH(int, execvpe, (const char *path, char *const *words, char *const *variables)) {
    KEEP_IN_REACH(variables);
    return __wrap_execvpe(path, words, variables);
}

WATCH(int, fexecve, (int file, char *const *words, char *const *variables)) {
    KEEP_IN_REACH(variables);
    return __wrap_fexecve(file, words, variables);
}

WATCH(int, execv, (const char *path, char *const *words)) { return WATCHER(execve)(path, words, environ); }

WATCH(int, execvp, (const char *path, char *const *words)) { return WATCHER(execvpe)(path, words, environ); }

#define WATCH_LIST(name, variables, vector_form)                   \
    WATCH(int, name, (const char *path, const char *first, ...)) { \
        GATHER_WORDS(first);                                       \
        char *const *chosen = (variables);                         \
        va_end(list);                                              \
        return WATCHER(vector_form)(path, words, chosen);          \
    }

WATCH_LIST(execl, environ, execve)
WATCH_LIST(execlp, environ, execvpe)
WATCH_LIST(execle, va_arg(list, char *const *), execve)

/* Takes this library out of LD_PRELOAD. The string is edited in place, which is possible because it only gets
   shorter. */
void coretrace_drop_from_environment(char **variables) {
    for (; *variables; variables++) {
        const char *rest = after_library(*variables);
        if (rest) memmove(*variables + strlen(VARIABLE), rest + !!*rest, strlen(rest + !!*rest) + 1);
    }
}

/* `system` and `popen` take no environment, so the process's own has to change. */
static void drop_from_own_environment(void) {
    if (room_for_copy(environ)) coretrace_drop_from_environment(environ);
}

WATCH(int, system, (const char *command)) {
    drop_from_own_environment();
    return REAL(system)(command);
}

WATCH(void *, popen, (const char *command, const char *mode)) {
    drop_from_own_environment();
    void *stream = REAL(popen)(command, mode);
    if (!stream && coretrace_history) coretrace_note_failure("popen", command, 0, errno, RETURN_ADDRESS());
    return stream;
}

#define WATCH_SPAWN(name)                                                                                    \
    WATCH(int, name,                                                                                         \
          (pid_t * child, const char *path, const void *actions, const void *attributes, char *const *words, \
           char *const *variables)) {                                                                        \
        KEEP_IN_REACH(variables);                                                                            \
        return REAL(name)(child, path, actions, attributes, words, variables);                               \
    }

WATCH_SPAWN(posix_spawn)
WATCH_SPAWN(posix_spawnp)

const struct coretrace_import coretrace_child_imports[] = {
    IMPORT(execve, CORETRACE_LIBC_ONLY),
    IMPORT(execvpe, CORETRACE_LIBC_ONLY),
    IMPORT(fexecve, CORETRACE_LIBC_ONLY),
    IMPORT(execv, CORETRACE_LIBC_ONLY),
    IMPORT(execvp, CORETRACE_LIBC_ONLY),
    IMPORT(posix_spawn, CORETRACE_LIBC_ONLY),
    IMPORT(posix_spawnp, CORETRACE_LIBC_ONLY),
    IMPORT(execl, CORETRACE_LIBC_ONLY),
    IMPORT(execlp, CORETRACE_LIBC_ONLY),
    IMPORT(execle, CORETRACE_LIBC_ONLY),
    IMPORT(system, CORETRACE_LIBC_ONLY),
    IMPORT(popen, CORETRACE_LIBC_ONLY),
    {0},
};
