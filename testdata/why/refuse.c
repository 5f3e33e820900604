/* Runs a command on a system that lacks one thing, as in a container or on an older kernel. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct {
    const char *name;
    unsigned call, argument, value;
} things[] = {
    {"fixed-addresses", SYS_personality, 0, ADDR_NO_RANDOMIZE},
    {"debug-registers", SYS_ptrace, 0, PTRACE_POKEUSER},
    {"guard-regions", SYS_madvise, 2, 102},
};

int main(int count, char **arguments) {
    size_t thing = 0;
    while (count > 2 && strcmp(things[thing].name, arguments[1]) != 0) thing++;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, things[thing].call, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * things[thing].argument),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, things[thing].value, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof code / sizeof *code, code};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0)
        execvp(arguments[2], arguments + 2);
    return 127;
}
