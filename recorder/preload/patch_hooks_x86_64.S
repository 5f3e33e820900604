/* The hooks that the trampolines of patched x86-64 code call. They save the registers and flags, and pass each entry
   and exit on to patched.c. */
#include "../runtime/base/assembly.h"

#ifdef __x86_64__
#include "../intercept/hooks_x86_64.h"
#include "plan.h"

/* A trampoline calls a hook like this. It skips the red zone and keeps the flags, since the function may be using both.

       lea -128(%rsp), %rsp
       call *hook(%rip)
       jmp 1f
       struct coretrace_hook_data
    1:                                */
#define RED_ZONE 128
#define DATA_AFTER_RETURN 2
#define TRAP_FLAG 0x100

/* From rbp, once it is set. */
#define TRAMPOLINE_STACK (16 + RED_ZONE)
#define SAVED_RAX (-8)
#define SAVED_FLAGS (-16)
#define LAST_SAVED (-88)

/* DWARF's numbers. */
#define DW_CFA_set_loc 0x01
#define DW_CFA_same_value 0x08
#define DW_CFA_def_cfa 0x0c
#define DW_CFA_val_expression 0x16
#define DW_CFA_offset 0x80
.set COLUMN_rbp, 6
.set COLUMN_rsp, 7
#define COLUMN_RETURN 16

/* The rule for a hook's return address passes over the trampoline, for which no unwinder in the process has rules. This
   is the `place` of the hook's data: const4s -136, plus, deref, plus_uconst 2, deref. valgrind knows these operations. */
#define PLACE_EXPRESSION 0x0d, 0x78, 0xff, 0xff, 0xff, 0x22, 0x06, 0x23, DATA_AFTER_RETURN, 0x06
#define PLACE_EXPRESSION_SIZE 10

/* Each hook has its rules twice. gdb prefers those in .debug_frame, which call the hook a signal frame so that `next` and
   `step` go on through it. Unwinders in the process read .eh_frame, and some of them take any signal frame for the
   kernel's. */
    .pushsection .debug_frame
    .balign 8
.Lcommon_entry:
    .long 2f - 1f
1:  .long -1
    .byte 1
    .asciz "S"
    .byte 1, 0x78, COLUMN_RETURN /* Code counts in bytes, and data in steps of -8. */
    .byte DW_CFA_val_expression, COLUMN_RETURN, PLACE_EXPRESSION_SIZE, PLACE_EXPRESSION
    .balign 8, 0
2:  .popsection

.macro frame_is base, distance
    .cfi_def_cfa %\base, \distance
9:  .pushsection .debug_frame
    .byte DW_CFA_set_loc
    .quad 9b
    .byte DW_CFA_def_cfa, COLUMN_\base
    .uleb128 \distance
    .if \distance == TRAMPOLINE_STACK
    .byte DW_CFA_offset | COLUMN_rbp, TRAMPOLINE_STACK / 8
    .else
    .byte DW_CFA_same_value, COLUMN_rbp
    .endif
    .popsection
.endm

/* Ends the innermost call if it is this one, as patched.c would. It has the same arguments. */
.macro end_call_plainly
    mov coretrace_exact_offset(%rip), %r11
    or coretrace_sampled_offset(%rip), %r11
    jz 3b
    mov %fs:(%r11), %r11
    test %r11, %r11
    jz 3b
    mov TOP, %r10
    cmp TOP_LIMIT, %r10
    jae 3b
    cmpb $0, CORETRACE_HOOK_IS_FROM_FRAME_POINTER(%rdi)
    cmovne %rdx, %rsi
    movslq CORETRACE_HOOK_RETURN_SLOT(%rdi), %rax
    lea -8(%rsi, %rax), %rax
    sub FRAME(SP), %rax
    cmp $CORETRACE_MAX_CHAIN, %rax
    jae 3b
    mov FRAME(WORD), %rcx
    mov (%rdi), %eax
    add CORETRACE_HOOK_FUNCTION(%rdi), %eax
    cmp %eax, %ecx
    jne 3b
    test %rcx, %rcx /* Negative after a tail call. */
    js 3b
    bts $CORETRACE_KIND_SHIFT, %rcx
    read_clock
    and $-2, %rdx
    claim_slot
    mov %rcx, EVENT(0)
    mov %rdx, EVENT(8)
    subq $CORETRACE_FRAME_SIZE, TOP
.endm

/* While a debugger steps instruction by instruction, it would stop in `function`, which has no lines. The macro
   `when_stepped` then runs in its place. */
.macro hook name, function, when_stepped
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 4
    .pushsection .debug_frame
    .long .Lend_of_rules_\name - 1f
1:  .long .Lcommon_entry
    .quad \name, .Lend_\name - \name
    .popsection
\name:
    .cfi_startproc
    /* Unwinders look up the byte before a return address, so this one is the place plus 1. */
    .cfi_escape DW_CFA_val_expression, COLUMN_RETURN, PLACE_EXPRESSION_SIZE + 2, PLACE_EXPRESSION, 0x23, 1
    frame_is rsp, (TRAMPOLINE_STACK - 8)
    _CET_ENDBR
    push %rbp
    .cfi_offset %rbp, -TRAMPOLINE_STACK
    frame_is rsp, TRAMPOLINE_STACK
    mov %rsp, %rbp
    frame_is rbp, TRAMPOLINE_STACK
    push %rax
    pushfq
    lahf
    seto %al
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push %\register
    .endr
    /* A hash of the registers that reach a tail call's target, and outlast its prologue. hook_points.rs in the planner
       lists the others. */
    mov %rdx, %rax
    .irp register, rbx, rcx, rsi, r12, r8, r13, r9, r14, r15
    rol $5, %rax
    add %\register, %rax
    .endr
    and $-16, %rsp
    mov 8(%rbp), %rdi
    add $DATA_AFTER_RETURN, %rdi
    lea TRAMPOLINE_STACK(%rbp), %rsi
    mov (%rbp), %rdx
    mov %rax, %rcx
    testl $TRAP_FLAG, SAVED_FLAGS(%rbp)
    jnz 4f
    call \function
3:  lea LAST_SAVED(%rbp), %rsp
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
    .endr
    add $0x7f, %al
    sahf
    mov SAVED_RAX(%rbp), %rax
    leave
    .cfi_restore %rbp
    frame_is rsp, (TRAMPOLINE_STACK - 8)
    ret $RED_ZONE
    .cfi_offset %rbp, -TRAMPOLINE_STACK
    frame_is rbp, TRAMPOLINE_STACK
4:  \when_stepped
    jmp 3b
    .cfi_endproc
.Lend_\name:
    .size \name, . - \name
    .pushsection .debug_frame
    .balign 8, 0
.Lend_of_rules_\name:
    .popsection
.endm

    .text

hook coretrace_hook_enter, coretrace_enter_patched
hook coretrace_hook_return, coretrace_leave_patched, end_call_plainly

#endif
