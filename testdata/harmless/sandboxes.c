// Children give up system calls or the CPU's counter in each way that Linux offers, and then work, exit or die.
// library: confiner.c
// flags: -Wl,-z,now
// compilers: gcc
// cpus: x86-64
// reported: yes
#include "child.h"
#include "filter.h"
#include <errno.h>

void allow_only_untraced(int way, const int *calls);

FN void refuse_unseen(const int *calls) { install_filter(BY_INSTRUCTION, calls, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW); }

FN void nap(void) { usleep(1000); }

FN void say(void) { sink = (int)write(1, "worked\n", 7); }

FN void *on_thread(void *unused) {
    say();
    return unused;
}

FN void use_threads(void) {
    for (int i = 0; i < 20; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, on_thread, NULL);
        pthread_join(thread, NULL);
    }
}

FN void fault(void) { FAULT(); }

FN void probe_like_a_library(void) {
    printf("%ld %ld %d\n", syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 1, NULL), syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, NULL),
           prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){8, (void *)16}));
    fflush(stdout);
}

int main(void) {
    use_threads(); /* glibc makes some calls only for its first thread. */
    for (int way = BY_SYSCALL; way <= BY_PRCTL; way++) {
        IN_CHILD(ALLOW_ONLY(way, SYS_write, SYS_clock_nanosleep, SYS_exit_group), nap(), say());
        IN_CHILD(ALLOW_ONLY(way, THREAD_CALLS, SYS_write, SYS_exit_group), use_threads());
        IN_CHILD(ALLOW_ONLY(way, SYS_write), fault());
        IN_CHILD(allow_only_untraced(way, CALLS(THREAD_CALLS, SYS_write)), use_threads(), fault());
    }
    IN_CHILD(ALLOW_ONLY(BY_PRCTL, SYS_rt_sigprocmask, SYS_getpid, SYS_gettid, SYS_tgkill), abort());
    IN_CHILD(ALLOW_ONLY(BY_PRCTL, SYS_rt_sigaction, SYS_rt_sigreturn, SYS_getpid, SYS_gettid, SYS_tgkill), fault());
    IN_CHILD(ALLOW_ONLY(BY_PRCTL, SYS_rt_sigaction, SYS_rt_sigreturn, SYS_getpid, SYS_gettid, SYS_tgkill), raise(SIGQUIT));
    IN_CHILD(ALLOW_ONLY(BY_PRCTL, SYS_clone, SYS_set_robust_list, SYS_wait4, SYS_write, SYS_exit_group), fork() ? (void)wait(NULL) : say());
    IN_CHILD(install_filter(BY_PRCTL, CALLS(SYS_getppid), SECCOMP_RET_TRAP, SECCOMP_RET_ALLOW), getppid());
    IN_CHILD(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT), say(), syscall(SYS_exit, 0));
    IN_CHILD(syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 0, NULL), say(), fault());
    IN_CHILD(prctl(PR_SET_TSC, PR_TSC_SIGSEGV), use_threads(), say(), exit(0));
    IN_CHILD(probe_like_a_library(), fault());
    for (int way = BY_PRCTL; way <= BY_INSTRUCTION; way++) {
        IN_CHILD(install_filter(way, CALLS(SYS_futex), SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW), probe_like_a_library(),
                 sink = sigaltstack((void *)16, NULL) + sigaltstack((void *)16, (void *)(16L + (sink & 0))), say());
    }

    const int *handlers_calls = CALLS(SYS_rt_sigaction, SYS_rt_tgsigqueueinfo, SYS_futex, SYS_openat, SYS_socket, SYS_mmap, SYS_mremap);
    IN_CHILD(refuse_unseen(handlers_calls), fault());
    IN_CHILD(refuse_unseen(handlers_calls), abort());
    IN_CHILD(refuse_unseen(handlers_calls), raise(SIGSEGV));
    IN_CHILD(refuse_unseen(handlers_calls), raise(SIGBUS));
    IN_CHILD(refuse_unseen(CALLS(SYS_getpid, SYS_gettid, SYS_rt_sigprocmask, SYS_tgkill, SYS_rt_sigaction)), fault());
}
