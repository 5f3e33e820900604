/* Starts this copy of the runtime: it finds the process's owner, or becomes it. */
#include "module.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

/* A recorder's handler is known by its habits: it takes even the signal for a limit on CPU time, runs on the signal
   stack, and blocks every other signal. */
static sighandler_t find_other_stand_in(void) {
    struct sigaction fault, limit;
    if (!MAY_CALL(SYS_rt_sigaction, SIGSEGV)) return NULL;
    if (coretrace_libc_sigaction(SIGSEGV, NULL, &fault) != 0 || !(fault.sa_flags & SA_ONSTACK)) return NULL;
    if (!coretrace_is_beside_other_version((const void *)fault.sa_handler)) return NULL;
    if (coretrace_libc_sigaction(SIGXCPU, NULL, &limit) != 0 || limit.sa_handler != fault.sa_handler) return NULL;
    uint64_t blocked = 0;
    memcpy(&blocked, &fault.sa_mask, sizeof blocked);
    return blocked >> (SIGWINCH - 1) & 1 ? fault.sa_handler : NULL;
}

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
    coretrace_sandbox = coretrace_process->settings->sandbox;
    coretrace_other_stand_in = find_other_stand_in();
    coretrace_budget = coretrace_process->settings->budget;
    if (coretrace_process->settings->folder[0]) coretrace_wipe_on_fork(&coretrace_exact_offset);
    coretrace_use_fixed_offset();
    return true;
}
