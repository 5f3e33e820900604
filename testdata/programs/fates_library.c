/* The untraced library of fates.c. Its crash handler ends as Abseil's and Python's do. */
#include <signal.h>
#include <unistd.h>
static void on_fault(int signo) { signal(signo, SIG_DFL); raise(signo); }
void install_library_handler(void) { signal(SIGSEGV, on_fault); }
void exit_in_library(void) { _exit(0); }
