// Does what libraries do with the handler that they find, which they believe to be SIG_DFL or the program's.
#include <signal.h>
#include <unistd.h>

static void (*older)(int);
static struct sigaction older_action;

static void note(int signo) {
    if (write(1, "handled\n", 8) == 8 && older != SIG_DFL) older(signo);
}

static void note_with_details(int signo, siginfo_t *info, void *context) {
    if (write(1, "handled\n", 8) == 8 && older_action.sa_handler != SIG_DFL) older_action.sa_sigaction(signo, info, context);
}

static void pass_on_or_die(int signo) {
    if (older == SIG_DFL) signal(signo, SIG_DFL);
    else older(signo);
}

void chain(int signo) { older = signal(signo, note); }

void chain_with_details(int signo) { sigaction(signo, &(struct sigaction){.sa_sigaction = note_with_details, .sa_flags = SA_SIGINFO}, &older_action); }

void chain_to_the_end(int signo) { older = signal(signo, pass_on_or_die); }

void put_back(int signo) { signal(signo, signal(signo, note)); }
