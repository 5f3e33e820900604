/* The hooks that instrumented x86-64 code calls. They handle the common case and leave the rest to tail_calls_x86_64.S
   and calls.c. A signal handler may run between any two instructions and record calls of its own. */
#include "../runtime/base/assembly.h"

#ifdef __x86_64__
#include "hooks_x86_64.h"

#define RET 0xc3

/* Records the innermost call's exit, or goes to `slow`. It clobbers rax, rdx and r10. */
.macro record_exit sp, slow, read
    mov TOP, %r10
    cmp \sp, FRAME(SP)
    jne \slow
    \read
    mov %rdx, %rax
    sub FRAME(TICKS), %rax
    cmp SLOW_TICKS, %rax
    jae \slow
    mov FRAME(WORD), %rax
    bts $CORETRACE_KIND_SHIFT, %rax
    claim_slot
    mov %rax, EVENT(0)
    mov %rdx, EVENT(8)
    subq $CORETRACE_FRAME_SIZE, TOP
.endm

/* Records an exit with the sampled clock's last reading. It does not read the counter, so rdx need not be saved. */
.macro record_estimated_exit sp, slow
    mov TOP, %r10
    cmp TOP_LIMIT, %r10
    jae \slow
    cmp \sp, FRAME(SP)
    jne \slow
    mov FRAME(WORD), %rax
    bts $CORETRACE_KIND_SHIFT, %rax
    claim_slot
    mov %rax, EVENT(0)
    mov RECENT_TICKS, %rax
    mov %rax, EVENT(8)
    subq $CORETRACE_FRAME_SIZE, TOP
.endm

    .text

function __fentry__
    save rax, rdx, r10, r11
    load_thread sampled, 7f
    if_reading_is_due 6f
    record_enter (%rsp), %rsp, coretrace_enter_after_jump, repeat_clock
    leave_hook
7:  load_thread exact, coretrace_enter_slowly
    record_enter (%rsp), %rsp, coretrace_enter_after_jump, read_clock
    leave_hook
6:  record_enter (%rsp), %rsp, coretrace_enter_after_jump, read_and_share_clock
    leave_hook
end __fentry__

/* gcc calls this before a return, and before the jump of a tail call. */
function __return__
    save rax, r10, r11
    mov (%rsp), %rax
    cmpb $RET, (%rax)
    jne coretrace_before_jump
    load_thread sampled, 7f
    if_reading_is_due 6f
    record_estimated_exit %rsp, 4f
    restore rax, r10, r11
    ret
7:  save rdx
    load_thread exact, coretrace_exit_slowly
    record_exit %rsp, coretrace_exit_after_jump, read_clock
    leave_hook
6:  save rdx
    record_exit %rsp, coretrace_exit_after_jump, read_and_share_clock
    leave_hook
4:  save rdx
    jmp coretrace_exit_after_jump
end __return__

/* clang's hooks are ordinary calls. Its frame pointer is what rsp is in gcc's hooks. The function
   address that it passes is not recorded: that may be a PLT entry, or another module's definition. */
function __cyg_profile_func_enter
    load_thread sampled, 7f
    if_reading_is_due 6f
    record_enter (%rsp), %rbp, 9f, repeat_clock
    ret
7:  load_thread exact, 9f
    record_enter (%rsp), %rbp, 9f, read_clock
    ret
6:  record_enter (%rsp), %rbp, 9f, read_and_share_clock
    ret
9:  mov (%rsp), %rdi
    mov %rbp, %rsi
    jmp coretrace_enter
end __cyg_profile_func_enter

/* After link-time optimization a function may jump here, with its frame gone. The hook's return address is then the
   function's own, which clang passes in rsi. */
function __cyg_profile_func_exit
    cmp (%rsp), %rsi
    je 8f
    load_thread sampled, 7f
    if_reading_is_due 6f
    record_estimated_exit %rbp, 9f
    ret
7:  load_thread exact, 9f
    record_exit %rbp, 9f, read_clock
    ret
6:  record_exit %rbp, 9f, read_and_share_clock
    ret
9:  mov %rbp, %rsi
    jmp coretrace_exit
8:  lea -8(%rsp), %rsi
    jmp coretrace_exit
end __cyg_profile_func_exit

#endif
