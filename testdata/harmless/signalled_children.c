// reported: yes
// A parent ends children in each way and collects them by each call. Nobody sees a handler for SIGTERM, and a child
// that takes it only within ppoll dies of it there.
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noinline)) static void settle(int line) { close(line); }

static pid_t start(int blocks_signals) {
    int ends[2];
    char byte;
    sigset_t all, none;
    if (pipe(ends)) return -1;
    pid_t child = fork();
    if (child == 0) {
        sigfillset(&all), sigemptyset(&none);
        if (blocks_signals) sigprocmask(SIG_BLOCK, &all, NULL);
        setpgid(0, 0);
        settle(ends[1]);
        ppoll(NULL, 0, NULL, &none);
        _exit(9);
    }
    close(ends[1]);
    return read(ends[0], &byte, 1) == 0 ? child : -1;
}

int main(void) {
    struct sigaction action;
    struct rusage usage;
    siginfo_t info;
    int status = 0;
    sigaction(SIGTERM, NULL, &action);
    printf("%d\n", action.sa_handler == SIG_DFL);
    fflush(stdout);
    pid_t child = start(0);
    printf("%d ", kill(child, SIGTERM));
    printf("%d\n", waitpid(child, &status, 0) == child ? status : -1);
    printf("%d ", kill(child = start(1), SIGTERM));
    printf("%d\n", wait4(child, &status, 0, &usage) == child ? status : -1);
    printf("%d ", killpg(child = start(0), SIGKILL));
    printf("%d\n", wait(NULL) == child);
    printf("%d ", kill(child = start(0), SIGKILL));
    printf("%d\n", waitid(P_PID, child, &info, WEXITED) == 0 ? info.si_status : -1);
    printf("%d ", kill(child, SIGKILL));
    printf("%d\n", waitpid(-1, NULL, WNOHANG));
}
