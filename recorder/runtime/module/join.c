/* Starts this copy of the runtime: it finds the process's owner, or becomes it. */
#include "module.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* Returns whether the process is being recorded. */
bool coretrace_join(char **arguments, char **environment, coretrace_sigaction_function *libc_sigaction) {
    coretrace_libc_sigaction = libc_sigaction;
#ifdef __x86_64__
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __cpuid(1, eax, ebx, ecx, edx);
    coretrace_has_xsave = ecx & bit_OSXSAVE;
#endif
    coretrace_process = coretrace_find_process();
    if (!coretrace_process) {
        coretrace_become_owner(arguments, environment);
        if (!coretrace_process) return false;
        coretrace_pin_module();
    }
    const struct coretrace_settings *settings = coretrace_process->settings;
    *(settings->is_sampled ? &coretrace_sampled_offset : &coretrace_exact_offset) = settings->local_offset;
    return true;
}
