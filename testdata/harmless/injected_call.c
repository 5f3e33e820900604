// cpus: x86-64
// A handler makes the thread call a function, which returns to the instruction that faulted.
#include "scenario.h"

#include <sys/mman.h>
#include <ucontext.h>

int *page;

/* The load of `page` is the second instruction, so a jump at the entry covers it. */
int sum(const int *first, const int *second);
void open_page(void);
__asm__(".pushsection .text\n.balign 16\n.type sum, @function\nsum:\n.cfi_startproc\n"
        "mov (%rsi), %eax\nadd (%rdi), %eax\nret\n.cfi_endproc\n.size sum, . - sum\n.balign 16\n"
        "open_page:\n.irp each, rax, rcx, rdx, rsi, r11\npush %\\each\n.endr\n"
        "mov $4096, %esi\nmov $1, %edx\nmov $10, %eax\nsyscall\n" /* mprotect(rdi, 4096, PROT_READ) */
        ".irp each, r11, rsi, rdx, rcx, rax\npop %\\each\n.endr\nret $128\n.popsection");

static void inject(int signo, siginfo_t *info, void *context) {
    (void)signo, (void)info;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    registers[REG_RSP] -= 128 + 8;
    *(greg_t *)registers[REG_RSP] = registers[REG_RIP];
    registers[REG_RIP] = (greg_t)open_page;
}

int main(void) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = inject, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND}, NULL);
    page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    printf("%d\n", sum(page, &(int){5}));
}
