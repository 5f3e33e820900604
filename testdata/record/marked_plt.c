// Dies under a recorder that misses its imports. With an argument, it uses a block after freeing it.
#include <linux/seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

int **volatile block;

__attribute__((noipa)) static int leave(void) {
    write(1, "done\n", 5);
    return syscall(SYS_exit, 0);
}

int main(int count, char **words) {
    if (count > 1) {
        block = malloc(32);
        free(block);
        return **block;
    }
    struct sigaction old;
    sigaction(SIGSEGV, NULL, &old);
    write(1, old.sa_handler == SIG_DFL ? "default\n" : "handler\n", 8);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT);
    return leave();
}
