/* Under `coretrace why`, tells the supervisor of each moment at which it may have a watchpoint to set. The process
   waits meanwhile, so the watchpoint is there before the program goes on. */
#include "preload.h"

static bool is_wanted;

static void announce_fork(void) { coretrace_call_supervisor(CORETRACE_FORKED, NULL, 0); }

void coretrace_announce_start(char **environment) {
    is_wanted = *coretrace_value_of(environment, "CORETRACE_ANNOUNCE");
    if (!is_wanted) return;
    pthread_atfork(NULL, NULL, announce_fork);
    coretrace_call_supervisor(CORETRACE_STARTING, NULL, 0);
}

void coretrace_announce_modules(void) {
    if (is_wanted) coretrace_call_supervisor(CORETRACE_LOADED_MODULES, NULL, 0);
}
