/* Calls ordinary C from inside gcc's hooks, where vector registers hold the program's arguments and results. */
#include "assembly.h"

#ifdef __x86_64__

/* x87, SSE, AVX and AVX-512 state and APX's integer registers, which fit in this many bytes. */
#define XSAVE_FEATURES 0x800e7
#define XSAVE_SIZE 2752
#define XSAVE_HEADER 512

/* A signal stack may have no room for the saved state, so there are static areas, which threads choose by a hash of
   their thread pointers. Only a call that finds its area busy uses the stack. */
#define AREA_BITS 3
#define AREA_SIZE (XSAVE_SIZE + 64)
#define IS_BUSY XSAVE_SIZE

    .section .bss.mostly_unused, "aw", @nobits
    .balign 64
areas:
    .zero AREA_SIZE << AREA_BITS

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
    push %rbx
    .cfi_offset %rbx, -24
    mov %rdi, %r11
    mov %rsi, %rdi
    imul $0x61c88647, %fs:0, %eax
    shr $32 - AREA_BITS, %eax
    imul $AREA_SIZE, %eax
    lea areas(%rip), %rbx
    add %rax, %rbx
    lock btsl $0, IS_BUSY(%rbx)
    jnc 1f
    sub $AREA_SIZE, %rsp
    and $-64, %rsp
    mov %rsp, %rbx
    .irp offset, 0, 8, 16, 24, 32, 40, 48, 56
    movq $0, XSAVE_HEADER + \offset(%rbx)
    .endr
1:  and $-16, %rsp
    cmpb $0, coretrace_has_xsave(%rip)
    je 2f
    xor %edx, %edx
    mov $XSAVE_FEATURES, %eax
    xsave (%rbx)
    call *%r11
    xor %edx, %edx
    mov $XSAVE_FEATURES, %eax
    xrstor (%rbx)
    jmp 3f
2:  fxsave (%rbx)
    call *%r11
    fxrstor (%rbx)
3:  movl $0, IS_BUSY(%rbx)
    mov -8(%rbp), %rbx
    .cfi_restore %rbx
    leave
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
    .size coretrace_call_keeping_vectors, . - coretrace_call_keeping_vectors

#endif
