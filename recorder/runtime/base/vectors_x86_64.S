/* Calls ordinary C from inside gcc's hooks, where vector registers hold the program's arguments and results. */
#include "assembly.h"

#ifdef __x86_64__

/* x87, SSE, AVX and AVX-512 state and APX's integer registers, which fit in this many bytes. */
#define XSAVE_FEATURES 0x800e7
#define XSAVE_SIZE 2752
#define XSAVE_HEADER 512

    .text
    .globl coretrace_call_keeping_vectors
    .hidden coretrace_call_keeping_vectors
    .type coretrace_call_keeping_vectors, @function
    .p2align 4
coretrace_call_keeping_vectors:
    .cfi_startproc
    _CET_ENDBR
    push %rbp
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset %rbp, 0
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    mov %rdi, %r11
    mov %rsi, %rdi
    sub $XSAVE_SIZE, %rsp
    and $-64, %rsp
    cmpb $0, coretrace_has_xsave(%rip)
    je 1f
    xor %edx, %edx
    .irp offset, 0, 8, 16, 24, 32, 40, 48, 56
    mov %rdx, XSAVE_HEADER + \offset(%rsp)
    .endr
    mov $XSAVE_FEATURES, %eax
    xsave (%rsp)
    call *%r11
    xor %edx, %edx
    mov $XSAVE_FEATURES, %eax
    xrstor (%rsp)
    jmp 2f
1:  fxsave (%rsp)
    call *%r11
    fxrstor (%rsp)
2:  leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
    .size coretrace_call_keeping_vectors, . - coretrace_call_keeping_vectors

#endif
