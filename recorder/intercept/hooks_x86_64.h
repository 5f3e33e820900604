/* Assembler macros that the x86-64 hooks share. r11 holds the thread's block, and r10 the offset of a frame or a
   slot. */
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

/* Leaves in rdx a hash of the registers that reach a tail call's target unchanged. The dynamic linker may change r10
   and r11 on the way, and a C++ thunk rdi. */
.macro take_fingerprint
    mov SLOT_rax(%rsp), %rdx
    rol $19, %rdx
    add SLOT_rdx(%rsp), %rdx
    .irp register, rbx, rcx, rbp, rsi, r12, r8, r13, r9, r14
    lea (%\register, %rdx, 8), %rdx
    .endr
    rol $19, %rdx
    add %r15, %rdx
.endm

.macro leave_hook
    restore rax, rdx, r10, r11
    ret
.endm

/* Clobbers rax, rdx and r10. Reading the clock after the checks is measurably faster than before them. */
.macro record_enter address, sp, slow, read
    mov TOP, %r10
    cmp TOP_LIMIT, %r10
    jae \slow
    cmp \sp, FRAME(SP)
    jbe \slow
    cmpq $0, FRAME(WORD) /* Negative after a tail call. */
    js \slow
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
