/* Builds seccomp filters from lists of system calls. */
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CALLS(...) ((const int[]){__VA_ARGS__, -1})
/* What glibc needs to start, join and end threads. */
#define THREAD_CALLS \
    SYS_clone, SYS_clone3, SYS_mmap, SYS_mprotect, SYS_munmap, SYS_madvise, SYS_futex, SYS_rt_sigprocmask, SYS_set_robust_list, SYS_rseq, SYS_exit

/* The recorder cannot see the last. */
enum { BY_SYSCALL, BY_PRCTL, BY_INSTRUCTION };

static inline void install_filter(int way, const int *listed, unsigned if_listed, unsigned otherwise) {
    struct sock_filter code[64] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0)};
    unsigned short length = 1;
    for (; *listed >= 0; listed++) {
        code[length++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ, *listed, 0, 1);
        code[length++] = (struct sock_filter)BPF_STMT(BPF_RET, if_listed);
    }
    code[length++] = (struct sock_filter)BPF_STMT(BPF_RET, otherwise);
    struct sock_fprog program = {length, code};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    long result = SYS_seccomp;
    if (way == BY_SYSCALL) result = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
    if (way == BY_PRCTL) result = prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
    if (way == BY_INSTRUCTION) __asm__ volatile("syscall" : "+a"(result) : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(&program) : "rcx", "r11", "memory");
    if (result != 0) _exit(99);
}

#define ALLOW_ONLY(way, ...) install_filter(way, CALLS(__VA_ARGS__), SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS)
