/* The hooks that the trampolines of patched x86-64 code call. They save the registers and flags, and pass each entry
   and exit on to intercept/patched.c. */
#include "../runtime/base/assembly.h"

#ifdef __x86_64__

/* A trampoline calls a hook like this. It skips the red zone and keeps the flags, since hand-written code may use both.

       lea -128(%rsp), %rsp
       call *hook(%rip)
       nopl PLACE(%rax)        the distance to the instruction in the module that comes next
       nopl FUNCTION(%rax)     the distance to the function's address as its events have it */
#define RED_ZONE 128
#define NOP_SIZE 7
#define SAVED 96 /* The flags, nine registers and rbp, and the return address. */

.macro function name
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 4
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro save registers:vararg
    .irp register, \registers
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
.endm

.macro restore registers:vararg
    .irp register, \registers
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
.endm

/* Leaves in `into` the address that the no-op with this number leads to. r11 is the hook's return address. */
.macro follow_nop number, into
    movslq \number * NOP_SIZE - 4(%r11), \into
    lea \number * NOP_SIZE(%r11, \into), \into
.endm

.macro hook name, is_entry, last_argument
function \name
    .cfi_def_cfa_offset 8 + RED_ZONE
    /* Unwinders pass over the trampoline, to one byte into PLACE: with R as the return address at CFA - 136, that is
       R + 8 + ((the word at R - 1) >> 32). */
    .cfi_escape 0x16, 16, 14, 0x08, 136, 0x1c, 0x06, 0x12, 0x31, 0x1c, 0x06, 0x08, 32, 0x26, 0x22, 0x23, 8
    _CET_ENDBR
    save rax
    lahf
    seto %al
    save rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp
    .cfi_rel_offset %rbp, 0
    /* A hash of the registers that reach a tail call's target unchanged. The dynamic linker may change r10 and r11. */
    mov SAVED - 16(%rsp), %rax
    .irp register, rdx, rbx, rcx, rbp, rsi, r12, r8, r13, r9, r14, r15
    rol $5, %rax
    add %\register, %rax
    .endr
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    and $-16, %rsp
    mov SAVED - 8(%rbp), %r11
    follow_nop 2, %rdi
    mov $\last_argument, %r8d
    .if \is_entry
    lea SAVED + RED_ZONE - 8(%rbp), %rsi
    mov %rax, %rdx
    /* The hook is at the function's first byte or after its endbr64, and the events' address at its first or second. */
    follow_nop 1, %rcx
    sub %rdi, %rcx
    and $1, %ecx
    call coretrace_enter_patched
    .else
    follow_nop 1, %rsi
    lea SAVED + RED_ZONE - 8(%rbp), %rdx
    mov %rax, %rcx
    call coretrace_leave_patched
    .endif
    mov %rbp, %rsp
    .cfi_def_cfa_register %rsp
    restore rbp
    .cfi_restore %rbp
    restore r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    add $0x7f, %al
    sahf
    restore rax
    ret $RED_ZONE
end \name
.endm

    .text

hook coretrace_hook_enter, 1, 0
hook coretrace_hook_enter_or_loop, 1, 1
hook coretrace_hook_return, 0, 0
hook coretrace_hook_jump, 0, 1

#endif
