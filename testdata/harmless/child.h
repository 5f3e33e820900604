/* Runs a function in a child, and prints how that ended. One program can then die in many ways. */
#include "scenario.h"
#include <sys/wait.h>

static void print_end(const char *name, pid_t child) {
    int status = 0;
    waitpid(child, &status, 0);
    printf("%s: %s %d\n", name, WIFSIGNALED(status) ? "signal" : "exit", WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
    fflush(stdout);
}

#define IN_CHILD(...)                    \
    do {                                 \
        pid_t child = fork();            \
        if (child == 0) {                \
            __VA_ARGS__;                 \
            _exit(0);                    \
        }                                \
        print_end(#__VA_ARGS__, child);  \
    } while (0)
