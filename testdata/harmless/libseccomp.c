// libseccomp installs a filter that kills, and the program then starts threads, or dies. It may become a daemon too.
// flags: -lseccomp
// compilers: gcc
// cpus: x86-64
// reported: yes
#include "child.h"
#include "filter.h"
#include <seccomp.h>

FN void *on_thread(void *unused) { return write(1, "worked\n", 7) < 0 ? &on_thread : unused; }

FN void use_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, on_thread, NULL);
    pthread_join(thread, NULL);
}

FN void confine(void) {
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
    for (const int *call = CALLS(THREAD_CALLS, SYS_write, SYS_exit_group); *call >= 0; call++) seccomp_rule_add(filter, SCMP_ACT_ALLOW, *call, 0);
    if (seccomp_load(filter) != 0) _exit(99);
}

FN void fault(void) { FAULT(); }

FN void detach(void) {
    int ends[2];
    if (pipe(ends) != 0) _exit(99);
    int result = 1;
    IN_CHILD(result = daemon(1, 0), sink = (int)write(ends[1], &result, sizeof result));
    if (read(ends[0], &result, sizeof result) > 0) printf("daemon gave %d\n", result);
    fflush(stdout);
}

int main(void) {
    detach();
    use_thread();
    IN_CHILD(confine(), use_thread(), use_thread());
    IN_CHILD(confine(), fault());
}
