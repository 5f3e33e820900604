// A handler restores the default action and raises the signal again.
// calls: main(touch(on_crash))
// signal: SIGSEGV
// notes: fault-handled
#include "scenario.h"
FN void on_crash(int signo) { signal(signo, SIG_DFL); raise(signo); WORK(); }
FN void touch(void) { FAULT(); }
int main(void) { sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_crash, .sa_flags = SA_NODEFER}, 0); touch(); WORK(); }
