// The program sees no handler that it did not install, and dies of its fault.
// status: 139
#include "scenario.h"

int main(void) {
    struct sigaction seen;
    sigaction(SIGSEGV, NULL, &seen);
    printf("%d %d\n", seen.sa_handler == SIG_DFL, signal(SIGBUS, SIG_DFL) == SIG_DFL);
    fflush(stdout);
    FAULT();
}
