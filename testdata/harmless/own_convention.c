// cpus: x86-64
// A language with a calling convention of its own runs on a stack that has room for nothing but return addresses.
#include "scenario.h"

#include <sys/mman.h>

/* The language keeps its state in r14, and calls `leaf` through a pointer, as it would a closure. */
__asm__(".pushsection .text\n"
        ".balign 16\n"
        "leaf:\n"
        ".cfi_startproc\n"
        "lea 1000(%rdi), %rax\n"
        "ret\n"
        ".cfi_endproc\n"
        ".balign 16\n"
        "managed:\n"
        ".cfi_startproc\n"
        "mov $7, %edi\n"
        "call *(%r14)\n"
        "add $1000, %rax\n"
        "ret\n"
        ".cfi_endproc\n"
        ".balign 16\n"
        "run_managed:\n"
        ".cfi_startproc\n"
        "push %r14\n .cfi_adjust_cfa_offset 8\n .cfi_offset %r14, -16\n"
        "mov %rsi, %r14\n"
        "mov %rsp, %rdx\n"
        "mov %rdi, %rsp\n"
        "call managed\n"
        "mov %rdx, %rsp\n"
        "pop %r14\n .cfi_adjust_cfa_offset -8\n"
        "ret\n"
        ".cfi_endproc\n"
        ".popsection\n"
        ".pushsection .data\n"
        "closure: .quad leaf\n"
        ".popsection");
__attribute__((visibility("hidden"))) long run_managed(char *stack, const void *state);
__attribute__((visibility("hidden"))) extern const char closure[];

int main(void) {
    char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages, 4096, PROT_NONE);
    printf("%ld\n", run_managed(pages + 4096 + 32, closure));
}
