/* How gcc's hooks, with rax, rdx, r10 and r11 saved, pass a case on to calls.c and then return. */
#include "../runtime/base/assembly.h"

#ifdef __x86_64__
#include "hooks_x86_64.h"

/* Passes the hook's return address, rsp and the fingerprint. The C function uses no vector register. The scratch
   registers are already in the first four slots. */
.macro call_slow_path function
    take_fingerprint
    sub $80, %rsp
    .cfi_adjust_cfa_offset 80
    mov %rdi, 0(%rsp)
    mov %rsi, 8(%rsp)
    mov %r8, 16(%rsp)
    mov %r9, 24(%rsp)
    mov %rcx, 32(%rsp)
    mov %rbp, 40(%rsp)
    .cfi_rel_offset %rbp, 40
    mov 80(%rsp), %rdi
    lea 80(%rsp), %rsi
    mov %rsp, %rbp
    .cfi_def_cfa_register %rbp
    and $-16, %rsp
    call \function
    mov %rbp, %rsp
    .cfi_def_cfa_register %rsp
    mov 0(%rsp), %rdi
    mov 8(%rsp), %rsi
    mov 16(%rsp), %r8
    mov 24(%rsp), %r9
    mov 32(%rsp), %rcx
    mov 40(%rsp), %rbp
    .cfi_restore %rbp
    add $80, %rsp
    .cfi_adjust_cfa_offset -80
.endm

    .text

function coretrace_enter_slowly
    call_slow_path coretrace_enter_from_hook
    leave_hook
end coretrace_enter_slowly

function coretrace_exit_slowly
    call_slow_path coretrace_exit_from_hook
    leave_hook
end coretrace_exit_slowly

#endif
