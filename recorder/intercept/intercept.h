/* How the calls of code that `coretrace cc` built reach the runtime: the compiler's hooks and the linker's --wrap.
   The runtime knows nothing of this folder. */
#ifndef CORETRACE_INTERCEPT_H
#define CORETRACE_INTERCEPT_H

#include "../runtime/module/module.h"

#include <stdarg.h>

#pragma GCC visibility push(hidden)

/* calls.c */
void coretrace_enter(uint64_t address, uint64_t sp);
void coretrace_exit(uint64_t address, uint64_t sp);
void coretrace_enter_from_hook(uint64_t address, uint64_t sp, uint64_t fingerprint);
void coretrace_exit_from_hook(uint64_t address, uint64_t sp, uint64_t fingerprint);
void coretrace_enter_call(struct coretrace_thread *thread, uint64_t address, uint64_t sp, uint64_t fingerprint);
void coretrace_leave_call(struct coretrace_thread *thread, uint64_t address, uint64_t sp, uint64_t fingerprint,
                          bool is_jump);
void coretrace_prepare_for_tail_calls(void);

/* exits.c */
int coretrace_become_daemon(int keep_folder, int keep_files);

/* jumps.c */
void coretrace_catch_in_caller_of(const uint64_t *frame);
void coretrace_learn_jump_buffers(void);

/* skip_list.c. If the module has a symbol table, it calls `open`, then `skip` for each listed function unless `open`
   has failed, and then `close`. */
struct coretrace_skipper {
    bool (*open)(struct coretrace_skipper *);
    bool (*skip)(struct coretrace_skipper *, uint64_t address, uint64_t size); /* Returns whether it was traced. */
    void (*close)(struct coretrace_skipper *);
    void *context;
};
void coretrace_apply_skip_list(const struct coretrace_module *module, struct coretrace_skipper *skipper);

/* skip.c */
void coretrace_skip_functions(struct coretrace_module *module);

/* switcher.c */
void coretrace_start_switcher(void);
void coretrace_stop_switcher(void);

/* The compilers' hooks. */
__attribute__((visibility("hidden"))) void __cyg_profile_func_enter(void *function, void *call_site);
__attribute__((visibility("hidden"))) void __cyg_profile_func_exit(void *function, void *call_site);
#ifdef __x86_64__
void __fentry__(void);
void __return__(void);
#define IS_GCC_HOOK(target, hook) ((target) == (uintptr_t)(hook))
#else
#define IS_GCC_HOOK(target, hook) false
#endif

#pragma GCC visibility pop

static inline bool coretrace_is_entry_hook(uintptr_t target) {
    return IS_GCC_HOOK(target, __fentry__) || target == (uintptr_t)__cyg_profile_func_enter;
}

static inline bool coretrace_is_hook(uintptr_t target) {
    return coretrace_is_entry_hook(target) || IS_GCC_HOOK(target, __return__) ||
           target == (uintptr_t)__cyg_profile_func_exit;
}

/* Null if the thread's calls are not recorded. */
IN_HOOK static inline struct coretrace_thread *coretrace_recorded_thread(void) {
    struct coretrace_thread *thread = coretrace_this_thread();
    if (!thread || thread->is_ignored) return NULL;
    coretrace_notice_switches(thread);
    return thread;
}

/* The linker's --wrap sends this module's calls here. Weak, so that a program's own wrapper wins. */
#if defined(__GLIBC__) || defined(IN_SHARED_LIBRARY)
#define WRAPPERS_ARE_HIDDEN
#define WRAPPER __attribute__((weak, visibility("hidden")))
#else
/* Without glibc's symbol versions, GNU ld takes a library's call of a wrapped function for a use of the program's
   wrapper, and refuses to link if that is hidden. */
#define WRAPPER __attribute__((weak))
#endif

/* For the `execl` family: declares `words` and `list`, which is left after the words' closing null. */
#define GATHER_WORDS(first)                                                      \
    va_list list;                                                                \
    size_t count = 0;                                                            \
    va_start(list, first);                                                       \
    for (const char *word = (first); word; word = va_arg(list, char *)) count++; \
    va_end(list);                                                                \
    char *words[count + 1];                                                      \
    words[0] = (char *)(first);                                                  \
    va_start(list, first);                                                       \
    for (size_t i = 1; i <= count; i++) words[i] = va_arg(list, char *)

int __real_sigaction(int signo, const struct sigaction *action, struct sigaction *old);

#endif
