// Prints whether each way of asking finds the default handler, and then allows only threads and output.
#define _GNU_SOURCE
#include "filter.h"
#include <signal.h>
#include <stdio.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static int (*volatile in_table)(int, ...) = prctl;

void look_and_confine(void) {
    sighandler_t (*const volatile setters[])(int, sighandler_t) = {signal, sysv_signal, ssignal, sigset};
    for (int i = 0; i < 4; i++) printf("%d ", setters[i](SIGBUS, SIG_DFL) == SIG_DFL);
    sighold(SIGBUS);
    printf("%d ", sigset(SIGBUS, SIG_DFL) == SIG_HOLD);
    printf("%d %d\n", sigset(SIGBUS, SIG_DFL) == SIG_DFL, in_table == prctl);
    fflush(stdout);
    ALLOW_ONLY(BY_PRCTL, THREAD_CALLS, SYS_write, SYS_exit_group, SYS_rt_sigaction);
}
