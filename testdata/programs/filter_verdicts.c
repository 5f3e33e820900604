/* Makes random seccomp filters, and prints each on which the recorder's verdict is not the kernel's. */
#include "runtime/base/filters.c"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define PICK(...) ((const uint32_t[]){__VA_ARGS__}[random() % (sizeof(uint32_t[]){__VA_ARGS__} / 4)])
#define STATEMENT(code, constant) (struct sock_filter) BPF_STMT(code, constant)

enum { HEAD = 6, LENGTH_OF_FILTER = 32 };

static struct sock_filter random_step(uint32_t room) {
    uint32_t small = 1 + random() % 7, source = PICK(BPF_K, BPF_X);
    switch (random() % 8) {
    case 0: return STATEMENT(BPF_LD | BPF_W | BPF_ABS, PICK(0, 4, 16, 20, 24, 36, 48, 60));
    case 1: return STATEMENT(PICK(BPF_LD, BPF_LDX) | PICK(BPF_IMM, BPF_MEM, BPF_LEN), random() % 2);
    case 2: return STATEMENT(PICK(BPF_ST, BPF_STX, BPF_MISC | BPF_TAX, BPF_MISC | BPF_TXA, BPF_ALU | BPF_NEG), random() % 2);
    case 3: return STATEMENT(BPF_JMP | BPF_JA, random() % 2 % room);
    case 4: case 5: return STATEMENT(BPF_ALU | source | PICK(BPF_ADD, BPF_SUB, BPF_MUL, BPF_DIV, BPF_OR, BPF_AND, BPF_LSH, BPF_RSH, BPF_XOR), small);
    default: return (struct sock_filter)BPF_JUMP(BPF_JMP | source | PICK(BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET), small, random() % 3 % room, random() % 3 % room);
    }
}

int main(void) {
    int allowed = 0, rounds = 1000;
    for (int seed = 1; seed <= rounds; seed++) {
        srandom(seed);
        struct sock_filter code[LENGTH_OF_FILTER] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_getppid, 1, 0), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
            BPF_STMT(BPF_ST, 0), BPF_STMT(BPF_ST, 1), BPF_STMT(BPF_LDX | BPF_IMM, 3),
        };
        int end = LENGTH_OF_FILTER - 4;
        for (int at = HEAD; at < end; at++) code[at] = random_step(end - at);
        code[end] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JSET, 1U << random() % 3, 0, 2);
        code[end + 1] = STATEMENT(BPF_LD | BPF_IMM, PICK(SECCOMP_RET_ALLOW | 5, SECCOMP_RET_TRACE, SECCOMP_RET_ALLOW));
        code[end + 2] = STATEMENT(BPF_RET | BPF_A, 0);
        code[end + 3] = STATEMENT(BPF_RET, SECCOMP_RET_ERRNO | EPERM);
        long arguments[6];
        for (int i = 0; i < 6; i++) arguments[i] = random() % 9 << 32 | random() % 9;
        if (fork() == 0) {
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){LENGTH_OF_FILTER, code}) != 0) _exit(2);
            _exit(syscall(SYS_getppid, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]) < 0);
        }
        int status = 0;
        wait(&status);
        bool ours = coretrace_filter_allows((const struct coretrace_instruction *)code, LENGTH_OF_FILTER, SYS_getppid, arguments);
        if (ours != (status == 0) || WEXITSTATUS(status) == 2) printf("seed %d: %d, and the kernel's status is %#x\n", seed, ours, status);
        allowed += ours;
    }
    if (allowed < rounds / 10 || allowed > rounds * 9 / 10) printf("%d were allowed, which tests little\n", allowed);
}
