// cpus: x86-64
// Two children survive SIGTERM with no handler: one blocks it during a long write, and one is process 1 of its
// namespace. Neither's system call may be cut short.
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char bytes[1 << 20];

__attribute__((noinline)) static void write_all(int file) { _exit(write(file, bytes, sizeof bytes) != sizeof bytes); }

static void signal_a_writer(int blocks) {
    int ends[2], status = 0;
    sigset_t term;
    struct timespec start, now;
    sigemptyset(&term), sigaddset(&term, SIGTERM);
    pid_t child = pipe(ends) ? -1 : fork();
    if (child == 0) {
        if (blocks) sigprocmask(SIG_BLOCK, &term, NULL);
        write_all(ends[1]);
    }
    close(ends[1]);
    if (read(ends[0], bytes, 1) != 1) return;
    // `coretrace run` looks only at a victim that is old enough to be a hang.
    clock_gettime(CLOCK_MONOTONIC, &start);
    now = (struct timespec){start.tv_sec + (start.tv_nsec >= 700000000), (start.tv_nsec + 300000000) % 1000000000};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &now, NULL);
    kill(child, SIGTERM);
    if (!blocks) kill(child, SIGQUIT);
    while (read(ends[0], bytes, sizeof bytes) > 0) continue;
    waitpid(child, &status, 0);
    printf("%d\n", status);
}

int main(void) {
    signal_a_writer(1);
    if (unshare(CLONE_NEWUSER | CLONE_NEWPID)) return 1;
    signal_a_writer(0);
}
