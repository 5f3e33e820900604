/* Prints each signal that it gets, by number. SIGUSR2 makes it print "end" and exit. It leaves SIGTSTP alone, and with
   an argument it first moves to a process group of its own. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **words) {
    const int counted[] = {SIGHUP, SIGINT, SIGQUIT, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGTERM, SIGRTMIN};
    sigset_t set;
    sigemptyset(&set);
    for (unsigned index = 0; index < sizeof counted / sizeof *counted; index++) sigaddset(&set, counted[index]);
    sigprocmask(SIG_BLOCK, &set, NULL);
    if (count > 1) setpgid(0, 0);
    setlinebuf(stdout);
    printf("ready, %s\n", tcgetpgrp(STDIN_FILENO) == getpgrp() ? "with the terminal" : "with no terminal");
    for (int signo; sigwait(&set, &signo) == 0 && signo != SIGUSR2;) printf("got %d\n", signo);
    puts("end");
}
