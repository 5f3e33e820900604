// Processes that end without running exit handlers have not crashed.
// flags:
// flags: -static
// arguments: _exit
// arguments: exit_group
// arguments: daemon
#include "scenario.h"
#include <sys/syscall.h>
#include <sys/wait.h>

int main(int count, char **arguments) {
    const char *how = arguments[count - 1];
    if (!strcmp(how, "exit_group")) syscall(SYS_exit_group, 0);
    if (!strcmp(how, "daemon") && daemon(1, 1) == 0) printf("leads a session: %d\n", getsid(0) == getpid());
    if (!strcmp(how, "_exit")) {
        int status = -1;
        if (fork() == 0) _exit(0);
        wait(&status);
        printf("%d\n", status);
    }
}
