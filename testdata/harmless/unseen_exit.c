// A child exits in a way that no wrapper sees, which is no death.
// cpus: x86-64
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noinline)) static void leave(long status) { __asm__ volatile("syscall" : : "a"(SYS_exit_group), "D"(status)); }

int main(void) {
    for (int code = 0, status = 0; code < 2; code++) {
        if (fork() == 0) leave(code);
        wait(&status);
        printf("%d\n", WEXITSTATUS(status));
    }
}
