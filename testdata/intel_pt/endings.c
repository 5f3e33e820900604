/* usage: program ENDING. The main thread ends the process in one of several ways, while another thread is busy. */
#include <sys/syscall.h>
#include "scenario.h"

static volatile int has_started;

FN void *spin(void *unused) { for (has_started = 1; has_started;) WORK(); return unused; }
FN void crash(void) { FAULT(); }
FN void raise_again(int number) { signal(number, SIG_DFL); raise(number); WORK(); }
int main(int count, char **arguments) {
    pthread_t thread;
    pthread_create(&thread, NULL, spin, NULL);
    while (!has_started) {}
    const char *ending = arguments[count - 1];
    if (!strcmp(ending, "abort")) abort();
    if (!strcmp(ending, "exit")) exit(0);
    if (!strcmp(ending, "raw-exit")) syscall(SYS_exit_group, 0);
    if (!strcmp(ending, "handled")) signal(SIGSEGV, raise_again);
    crash();
    return 1;
}
