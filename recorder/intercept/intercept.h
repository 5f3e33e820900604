/* How the calls of code that `coretrace cc` built reach the runtime: the compiler's hooks and the linker's --wrap.
   The runtime knows nothing of this folder. */
#ifndef CORETRACE_INTERCEPT_H
#define CORETRACE_INTERCEPT_H

#include "../runtime/module/module.h"

#pragma GCC visibility push(hidden)

/* calls.c */
void coretrace_enter(uint64_t address, uint64_t sp);
void coretrace_exit(uint64_t address, uint64_t sp);
void coretrace_enter_from_hook(uint64_t address, uint64_t sp, uint64_t fingerprint);
void coretrace_exit_from_hook(uint64_t address, uint64_t sp, uint64_t fingerprint);
void coretrace_prepare_for_tail_calls(void);

/* counts.c */
void coretrace_start_counting(const struct coretrace_module *module);
void coretrace_count(uint64_t address);

/* jumps.c */
void coretrace_learn_jump_buffers(void);

/* skip.c */
void coretrace_skip_functions(const struct coretrace_module *module);

#pragma GCC visibility pop

/* The linker's --wrap sends this module's calls here. Weak, so that a program's own wrapper wins. */
#if defined(__GLIBC__) || defined(IN_SHARED_LIBRARY)
#define WRAPPERS_ARE_HIDDEN
#define WRAPPER __attribute__((weak, visibility("hidden")))
#else
/* Without glibc's symbol versions, GNU ld takes a library's call of a wrapped function for a use of the program's
   wrapper, and refuses to link if that is hidden. */
#define WRAPPER __attribute__((weak))
#endif

int __real_sigaction(int signo, const struct sigaction *action, struct sigaction *old);

#endif
