/* The programs that a recorded one starts inherit LD_PRELOAD, and their loader prints an error if it cannot load what
   that names. So each exec gets the entry that suits it.

   - An exec passes FOLDER/$PLATFORM/NAME, which leads a 32-bit loader to an empty library.
   - The program itself sees FOLDER/preloaded/NAME, since make and `eval` would expand a dollar sign.
   - After a change of user or of root the library may be out of reach, and the entry is then left out. */
#include "preload.h"

#include <fcntl.h>

#define VARIABLE "LD_PRELOAD="
#define FOR_LOADER "$PLATFORM"
#define FOR_PROGRAM "preloaded"
#define SUBFOLDER_LENGTH (sizeof FOR_LOADER - 1)
_Static_assert(sizeof FOR_LOADER == sizeof FOR_PROGRAM, "one replaces the other in place");

/* A copy of the environment lies on the stack, so a huge one is copied only if the library is out of reach. */
#define MOST_ENTRIES_COPIED 1024
#define LONGEST_VARIABLE_COPIED 4096

/* This library's part of LD_PRELOAD. */
struct entry {
    size_t start, subfolder, end; /* Offsets in the variable. `end` is 0 if it has no such part. */
};

static struct entry entry_in(const char *variable) {
    const char *name = strrchr(coretrace_own_path, '/');
    if (!name || strncmp(variable, VARIABLE, strlen(VARIABLE)) != 0) return (struct entry){0};
    const char *found = strstr(variable, name);
    if (!found) return (struct entry){0};
    size_t name_start = (size_t)(found - variable), start = name_start;
    while (start > strlen(VARIABLE) && variable[start - 1] != ':' && variable[start - 1] != ' ') start--;
    if (name_start - start < SUBFOLDER_LENGTH) return (struct entry){0};
    return (struct entry){start, name_start - SUBFOLDER_LENGTH, name_start + strlen(name)};
}

static void change_subfolder(char *variable, const char *from, const char *to) {
    struct entry entry = entry_in(variable);
    if (entry.end && !memcmp(variable + entry.subfolder, from, SUBFOLDER_LENGTH))
        memcpy(variable + entry.subfolder, to, SUBFOLDER_LENGTH);
}

static void remove_entry(char *variable) {
    struct entry entry = entry_in(variable);
    if (!entry.end) return;
    const char *rest = variable + entry.end + (variable[entry.end] != 0);
    memmove(variable + entry.start, rest, strlen(rest) + 1);
}

static bool is_out_of_reach(void) {
    long error = SYSTEM_CALL(SYS_faccessat, AT_FDCWD, coretrace_own_path, R_OK);
    return error == -EACCES || error == -ENOENT;
}

/* What a child's copy of the environment needs. */
struct copying {
    size_t count;       /* Of its entries, with the closing null. 0 if no copy is made. */
    size_t index, size; /* Of the variable that names this library. */
    bool drops_library;
};

/* Also tells `coretrace run` if the child will not be watched. */
static struct copying plan_copy(char *const *variables) {
    struct copying copying = {0};
    size_t count = 0;
    for (; variables && variables[count]; count++) {
        if (entry_in(variables[count]).end) copying = (struct copying){0, count, strlen(variables[count]) + 1, false};
    }
    copying.drops_library = copying.size && is_out_of_reach();
    enum coretrace_preloading if_listed = copying.drops_library ? CORETRACE_OUT_OF_REACH : CORETRACE_PRELOADED;
    coretrace_note_child(variables, copying.size ? if_listed : CORETRACE_NOT_LISTED);
    if (!copying.size || copying.size > LONGEST_VARIABLE_COPIED) return (struct copying){0};
    if (count < MOST_ENTRIES_COPIED || copying.drops_library) copying.count = count + 1;
    return copying;
}

static char *const *make_copy(char *const *variables, struct copying copying, char **copy, char *variable) {
    memcpy((void *)copy, (const void *)variables, (copying.count - 1) * sizeof *copy);
    copy[copying.count - 1] = NULL;
    copy[copying.index] = strncpy(variable, variables[copying.index], copying.size);
    if (!copying.drops_library) {
        change_subfolder(variable, FOR_PROGRAM, FOR_LOADER);
        return copy;
    }
    remove_entry(variable);
    bool is_empty = !variable[strlen(VARIABLE)];
    for (size_t i = copying.index; is_empty && copy[i]; i++) copy[i] = copy[i + 1];
    return copy;
}

/* Replaces `variables` with the child's. The copy is on the stack, since this may be a child of vfork. */
#define ADAPT_FOR_CHILD(variables)                             \
    struct copying copying = plan_copy(variables);             \
    char *copy[copying.count + 1], variable[copying.size + 1]; \
    if (copying.count) (variables) = make_copy(variables, copying, copy, variable)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parameter lists. */
#define EXEC_BY(function, arguments)           \
    ADAPT_FOR_CHILD(variables);                \
    bool had_file = coretrace_leave_by_exec(); \
    return coretrace_stay(had_file, function arguments)
/* NOLINTEND(bugprone-macro-parentheses) */

WATCH(int, execve, (const char *path, char *const *words, char *const *variables)) {
    EXEC_BY(REAL(execve), (path, words, variables));
}

WATCH(int, execvpe, (const char *path, char *const *words, char *const *variables)) {
    EXEC_BY(REAL(execvpe), (path, words, variables));
}

WATCH(int, fexecve, (int file, char *const *words, char *const *variables)) {
    EXEC_BY(REAL(fexecve), (file, words, variables));
}

WATCH(int, execveat, (int folder, const char *path, char *const *words, char *const *variables, int flags)) {
    EXEC_BY(REAL(execveat), (folder, path, words, variables, flags));
}

static long exec_by_syscall(long (*real)(long, ...), long number, long *arguments) {
    long *place = &arguments[(int)number == SYS_execve ? 2 : 3];
    char *const *variables = (char *const *)*place;
    ADAPT_FOR_CHILD(variables);
    *place = (long)variables;
    return coretrace_syscall(real, number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]);
}

/* glibc's other forms of exec end in these two, by calls that no library can intercept. */
int __real_execve(const char *path, char *const *words, char *const *variables);
int __real_execvpe(const char *path, char *const *words, char *const *variables);

static int exec_with(__typeof__(__real_execve) *function, const char *path, char *const *words,
                     char *const *variables) {
    EXEC_BY(function, (path, words, variables));
}

WATCH(int, execv, (const char *path, char *const *words)) { return exec_with(__real_execve, path, words, environ); }

WATCH(int, execvp, (const char *path, char *const *words)) { return exec_with(__real_execvpe, path, words, environ); }

#define WATCH_LIST(name, variables, vector_form)                   \
    WATCH(int, name, (const char *path, const char *first, ...)) { \
        GATHER_WORDS(first);                                       \
        char *const *chosen = (variables);                         \
        va_end(list);                                              \
        return exec_with(vector_form, path, words, chosen);        \
    }

WATCH_LIST(execl, environ, __real_execve)
WATCH_LIST(execlp, environ, __real_execvpe)
WATCH_LIST(execle, va_arg(list, char *const *), __real_execve)

/* Takes this library out of LD_PRELOAD. The string is edited in place, which is possible because it only gets
   shorter. */
void coretrace_drop_from_environment(char **variables) {
    for (; variables && *variables; variables++) remove_entry(*variables);
}

/* Call at start-up, before the program reads its environment, and only where its execs will be watched. */
void coretrace_watch_children(char **variables) {
    for (; *variables; variables++) change_subfolder(*variables, FOR_LOADER, FOR_PROGRAM);
    coretrace_exec_by_syscall = exec_by_syscall;
}

/* `system` and `popen` take no environment, so the process's own has to change. */
static void drop_from_own_environment(void) {
    plan_copy(environ); /* Only for what it tells the supervisor. */
    if (is_out_of_reach()) coretrace_drop_from_environment(environ);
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

#define WATCH_SPAWN(name)                                                                                 \
    WATCH(int, name,                                                                                      \
          (int *child, const char *path, const void *actions, const void *attributes, char *const *words, \
           char *const *variables)) {                                                                     \
        ADAPT_FOR_CHILD(variables);                                                                       \
        return REAL(name)(child, path, actions, attributes, words, variables);                            \
    }

/* Before glibc 2.15, posix_spawn gave a file that is no program to the shell, and that version remains. */
WATCH_SPAWN(posix_spawn)
WATCH_SPAWN(other_posix_spawn)
WATCH_SPAWN(posix_spawnp)
WATCH_SPAWN(other_posix_spawnp)
WATCH_SPAWN(pidfd_spawn)
WATCH_SPAWN(pidfd_spawnp)

const struct coretrace_import coretrace_child_imports[] = {
    IMPORT(execve, CORETRACE_ANY_DEFINITION),
    IMPORT(execvpe, CORETRACE_LIBC_ONLY),
    IMPORT(fexecve, CORETRACE_ANY_DEFINITION),
    IMPORT(execveat, CORETRACE_LIBC_ONLY),
    IMPORT(execv, CORETRACE_LIBC_ONLY),
    IMPORT(execvp, CORETRACE_LIBC_ONLY),
    IMPORT(posix_spawn, CORETRACE_ANY_DEFINITION),
    IMPORT_AS("posix_spawn", other_posix_spawn, CORETRACE_ANY_DEFINITION),
    IMPORT(posix_spawnp, CORETRACE_ANY_DEFINITION),
    IMPORT_AS("posix_spawnp", other_posix_spawnp, CORETRACE_ANY_DEFINITION),
    IMPORT(pidfd_spawn, CORETRACE_LIBC_ONLY),
    IMPORT(pidfd_spawnp, CORETRACE_LIBC_ONLY),
    IMPORT(execl, CORETRACE_LIBC_ONLY),
    IMPORT(execlp, CORETRACE_LIBC_ONLY),
    IMPORT(execle, CORETRACE_LIBC_ONLY),
    IMPORT(system, CORETRACE_LIBC_ONLY),
    IMPORT(popen, CORETRACE_LIBC_ONLY),
    {0},
};
