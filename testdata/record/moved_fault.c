/* usage: program [handled]. The faulting load is the first instruction of `peek`, so the entry's jump moves it. */
#include "scenario.h"
#include <ucontext.h>

FN int peek(const int *place) { return *place * 1000 + 7; }

/* Code that took the address itself might be copying `peek`, which would then stay unpatched once it is stripped. */
static int (*volatile address_of_peek)(const int *) = peek;

static void on_fault(int signo, siginfo_t *info, void *context) {
    (void)signo, (void)info;
    printf("%lld\n", ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] - (greg_t)address_of_peek);
    fflush(stdout);
    abort();
}

FN void look(void) {
    sink = peek((const int *)&sink);
    sink = peek(nowhere);
}

int main(int count, char **arguments) {
    (void)arguments;
    if (count > 1) sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    look();
    WORK();
}
