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
    bool may_become_owner = false;
    coretrace_process = coretrace_find_process(&may_become_owner);
    if (!coretrace_process) {
        if (may_become_owner) coretrace_become_owner(arguments, environment);
        if (!coretrace_process) return false;
        coretrace_pin_module();
    }
    if (CORETRACE_SETTINGS_HAVE(sandbox)) coretrace_sandbox = coretrace_process->settings->sandbox;
    if (CORETRACE_SETTINGS_HAVE(budget)) coretrace_budget = coretrace_process->settings->budget;
    if (coretrace_process->settings->folder[0]) coretrace_wipe_on_fork(&coretrace_exact_offset);
    coretrace_use_fixed_offset();
    return true;
}
