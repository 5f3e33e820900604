// Children of the fork and clone system calls, which run none of libc's handlers, start threads of their own.
// compilers: gcc
// cpus: x86-64
#include "child.h"
#include "crowd.h"
#include <sched.h>
#include <sys/syscall.h>

static char stack[1 << 20];

FN int traced_child(void *unused) { return gather_crowd(100, 1 << 17, NULL) + (unused != NULL); }

/* Its first thread is the first to meet the recorder. */
UNTRACED static int untraced_child(void *unused) {
    pthread_t thread;
    pthread_create(&thread, NULL, stand_in_crowd, NULL);
    pthread_join(thread, NULL);
    return traced_child(unused);
}

int main(void) {
    gather_crowd(30, 1 << 17, NULL);
    print_end("traced", clone(traced_child, stack + sizeof stack, SIGCHLD, NULL));
    print_end("untraced", clone(untraced_child, stack + sizeof stack, SIGCHLD, NULL));
    pid_t child = (pid_t)syscall(SYS_fork);
    if (child == 0) exit(traced_child(NULL));
    gather_crowd(30, 1 << 17, NULL);
    print_end("fork", child);
}
