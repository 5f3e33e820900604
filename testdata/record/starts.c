// usage: starts WAY PROGRAM
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

// From glibc 2.39, which the program finds only when it runs.
__attribute__((weak)) __typeof__(posix_spawn) pidfd_spawn;

int main(int count, char **words) {
    const char *way = words[1], *path = words[2];
    int child, status = 1;
    if (!strcmp(way, "execv")) execv(path, words + 2);
    if (!strcmp(way, "execl")) execl(path, path, NULL);
    if (!strcmp(way, "execve")) execve(path, words + 2, environ);
    if (!strcmp(way, "execveat")) execveat(AT_FDCWD, path, words + 2, environ, 0);
    if (!strcmp(way, "syscall")) syscall(SYS_execveat, AT_FDCWD, path, words + 2, environ, 0);
    if (!strcmp(way, "system")) return system(path) != 0;
    if (!strcmp(way, "posix_spawn")) posix_spawn(&child, path, NULL, NULL, words + 2, environ);
    // It needs clone3, which a container may forbid.
    if (!strcmp(way, "pidfd_spawn") && pidfd_spawn(&child, path, NULL, NULL, words + 2, environ)) return 0;
    wait(&status);
    return status != 0;
}
