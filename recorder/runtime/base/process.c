/* What this copy of the recorder learns of its process when it starts. */
#include "base.h"

struct coretrace_process *coretrace_process;

/* The symbol by which coretrace finds the rings. */
extern struct coretrace_process *coretrace_registry __attribute__((alias("coretrace_process"), visibility("default")));

/* libc's own function, which the program's calls no longer reach directly. */
coretrace_sigaction_function *coretrace_libc_sigaction;

#ifdef __x86_64__
bool coretrace_has_xsave;
#endif
