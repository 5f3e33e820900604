/* The hooks that instrumented x86-64 code calls. They handle the common case and leave the rest to
   calls.c. A signal handler may run between any two instructions and record calls of its own. */
#include "../runtime/base/assembly.h"

#ifdef __x86_64__
#include "../layout.h"

#define WRITTEN CORETRACE_THREAD_WRITTEN(%r11)
#define MASK CORETRACE_THREAD_MASK(%r11)
#define TOP CORETRACE_THREAD_TOP(%r11)
#define TOP_LIMIT CORETRACE_THREAD_TOP_LIMIT(%r11)
#define SLOW_TICKS CORETRACE_THREAD_SLOW_TICKS(%r11)
#define RECENT_TICKS CORETRACE_THREAD_RECENT_TICKS(%r11)
#define FRAME(field) CORETRACE_THREAD_FRAMES + CORETRACE_FRAME_##field(%r11, %r10)
#define EVENT(offset) CORETRACE_THREAD_RING + offset(%r11, %r10)

.macro function name
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 6
\name:
    .cfi_startproc
    _CET_ENDBR
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

.macro load_thread clock, otherwise
    mov coretrace_\clock\()_offset(%rip), %r11
    test %r11, %r11
    jz \otherwise
    mov %fs:(%r11), %r11
    test %r11, %r11
    jz \otherwise
.endm

/* These three leave the ticks in rdx, and may clobber rax. */
.macro read_clock
    rdtsc
    shl $32, %rdx
    or %rax, %rdx
.endm

.macro read_and_share_clock
    read_clock
    or $1, %rdx
    mov %rdx, RECENT_TICKS
    dec %rdx
.endm

.macro repeat_clock
    mov RECENT_TICKS, %rdx
.endm

.macro if_reading_is_due then
    testl $(CORETRACE_EVENTS_PER_READING - 1) * CORETRACE_EVENT_SIZE, WRITTEN
    jz \then
.endm

/* One instruction claims the slot, so a handler cannot claim it too. */
.macro claim_slot
    mov $CORETRACE_EVENT_SIZE, %r10d
    xadd %r10, WRITTEN
    and MASK, %r10
.endm

/* Both clobber rax, rdx and r10. Reading the clock after the checks is measurably faster than before them. */
.macro record_enter address, sp, slow, read
    mov TOP, %r10
    cmp TOP_LIMIT, %r10
    jae \slow
    cmp \sp, FRAME(SP)
    jbe \slow
    add $CORETRACE_FRAME_SIZE, %r10
    \read
    mov %r10, %rax
    shl $(CORETRACE_DEPTH_SHIFT - CORETRACE_FRAME_SHIFT), %rax
    or \address, %rax
1:  mov \sp, FRAME(SP)
    mov %rax, FRAME(WORD)
    mov %rdx, FRAME(TICKS)
    mov %r10, TOP
    /* A handler that ran before TOP moved has used the same frame. */
    cmp \sp, FRAME(SP)
    jne 1b
    claim_slot
    mov %rax, EVENT(0)
    mov %rdx, EVENT(8)
.endm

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

/* Without a reading, one register less is enough. */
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

/* gcc does not count its hooks as calls, so any register may be live across one: arguments, results, and whatever a
   caller keeps in a register that it saw the function leave alone. Only the flags may change. */
.macro save registers:vararg
    .irp register, \registers
    mov %\register, SLOT_\register(%rsp)
    .endr
.endm

.macro restore registers:vararg
    .irp register, \registers
    mov SLOT_\register(%rsp), %\register
    .endr
.endm

.set SLOT_rax, -8
.set SLOT_rdx, -16
.set SLOT_r10, -24
.set SLOT_r11, -32

/* The C function uses no vector register. The scratch registers are already in the first four slots. */
.macro call_slow_path function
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

function __fentry__
    save rax, rdx, r10, r11
    load_thread sampled, 7f
    if_reading_is_due 6f
    record_enter (%rsp), %rsp, 9f, repeat_clock
8:  restore rax, rdx, r10, r11
    ret
7:  load_thread exact, 9f
    record_enter (%rsp), %rsp, 9f, read_clock
    restore rax, rdx, r10, r11
    ret
6:  record_enter (%rsp), %rsp, 9f, read_and_share_clock
    jmp 8b
9:  call_slow_path coretrace_enter
    jmp 8b
end __fentry__

function __return__
    save rax, r10, r11
    load_thread sampled, 7f
    if_reading_is_due 6f
    record_estimated_exit %rsp, 4f
    restore rax, r10, r11
    ret
7:  save rdx
    load_thread exact, 9f
    record_exit %rsp, 9f, read_clock
8:  restore rax, rdx, r10, r11
    ret
6:  save rdx
    record_exit %rsp, 9f, read_and_share_clock
    jmp 8b
4:  save rdx
9:  call_slow_path coretrace_exit
    jmp 8b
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

function __cyg_profile_func_exit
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
end __cyg_profile_func_exit

#endif
