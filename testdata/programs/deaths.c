/* usage: deaths HOW. Dies in one of many ways. */
#include "scenario.h"
#include <sys/mman.h>
#include <sys/wait.h>
static volatile int zero;
FN void on_fault(int signo) { (void)signo; abort(); }
FN void die(const char *how) {
    if (!strcmp(how, "segv")) FAULT();
    if (!strcmp(how, "abort")) abort();
    if (!strcmp(how, "trap")) __builtin_trap();
    if (!strcmp(how, "divide")) sink = (sink + 7) / zero;
    if (!strcmp(how, "breakpoint")) __asm__("int3");
    if (!strcmp(how, "wild")) *(volatile int *)0xdeadbeefdeadbeef = 1;
    if (!strcmp(how, "quit")) { kill(getpid(), SIGQUIT); pause(); }
    if (!strcmp(how, "bus")) *(volatile char *)mmap((void *)0x10000000, 4096, PROT_WRITE, MAP_SHARED | MAP_FIXED, fileno(tmpfile()), 0) = 1;
    WORK();
}
int main(int count, char **arguments) {
    /* The recorder's own handler must not show. */
    struct sigaction seen;
    if (sigaction(SIGSEGV, 0, &seen) || seen.sa_handler != SIG_DFL || signal(SIGBUS, SIG_DFL) != SIG_DFL) return 9;
    for (int signo = SIGILL; count > 2 && signo <= SIGSEGV; signo++) if (signo != SIGABRT) signal(signo, on_fault);
    die(arguments[1]);
}
