/* The common cases of runtime/events/tail_calls.c, which explains them. gcc's hooks jump here with their registers
   saved. Each step leaves the shadow stack whole, so any case can still be passed on to calls.c. */
#include "../runtime/base/assembly.h"

#ifdef __x86_64__
#include "hooks_x86_64.h"

#define NEXT_FRAME(field) CORETRACE_FRAME_SIZE + FRAME(field)
#define PREVIOUS_FRAME(field) -CORETRACE_FRAME_SIZE + FRAME(field)
#define REP 0xf3
#define CALL 0xe8

.set SLOT_frame, -40
.set SLOT_fingerprint, -48
.set SLOT_chain, -56 /* The offset of the first frame of a chain. */

.macro load_top slow
    mov TOP, %r10
    cmp TOP_LIMIT, %r10
    jae \slow
.endm

.macro if_top_has_jumped then
    cmpq $0, FRAME(WORD)
    js \then
.endm

/* Leaves in rax how far the innermost call is from the start of its chain. Its frame must be the hook's. */
.macro place_in_chain otherwise
    mov %rsp, %rax
    sub FRAME(SP), %rax
    cmp $CORETRACE_MAX_CHAIN, %rax
    jae \otherwise
.endm

/* Leaves the next event's ticks in rdx, and may clobber rax. Under the exact clock, `exact` gives them. */
.macro stamp exact:vararg
    cmpw $0, CORETRACE_THREAD_IS_SAMPLED(%r11)
    jne .Lsampled\@
    \exact
    jmp .Lstamped\@
.Ldue\@:
    read_and_share_clock
    jmp .Lstamped\@
.Lsampled\@:
    if_reading_is_due .Ldue\@
    repeat_clock
.Lstamped\@:
.endm

.macro stamp_now
    stamp read_clock
.endm

.macro time_last_seen_running
    mov WRITTEN, %rax
    sub $CORETRACE_EVENT_SIZE, %rax
    and MASK, %rax
    mov CORETRACE_THREAD_RING + 8(%r11, %rax), %rdx
    cmp NEXT_FRAME(TICKS), %rdx
    cmovb NEXT_FRAME(TICKS), %rdx
.endm

/* Writes rax and rdx as an event, and keeps r10. */
.macro append
    mov %r10, SLOT_frame(%rsp)
    claim_slot
    mov %rax, EVENT(0)
    mov %rdx, EVENT(8)
    mov SLOT_frame(%rsp), %r10
.endm

/* Ends the innermost call, which has jumped, and leaves the new top in r10. Goes to `slow` instead if the call is
   to be kept as a slow one, or if a signal handler has ended it meanwhile. */
.macro end_jumped_call slow
    stamp time_last_seen_running
    mov %rdx, %rax
    sub FRAME(TICKS), %rax
    cmp SLOW_TICKS, %rax
    jae \slow
    mov FRAME(WORD), %rax
    test %rax, %rax
    jns \slow
    append
    mov %r10, %rax
    sub $CORETRACE_FRAME_SIZE, %r10
    cmpxchg %r10, TOP
    jne \slow
.endm

    .text

function coretrace_before_jump
    save rdx
    /* These begin returns that guard against speculation. */
    cmpb $REP, (%rax)
    je coretrace_exit_slowly
    cmpb $CALL, (%rax)
    je coretrace_exit_slowly
    cmpb $0, coretrace_has_return_thunk(%rip)
    jne coretrace_exit_slowly
    mov coretrace_exact_offset(%rip), %r11
    or coretrace_sampled_offset(%rip), %r11
    jz coretrace_exit_slowly
    mov %fs:(%r11), %r11
    test %r11, %r11
    jz coretrace_exit_slowly
    load_top coretrace_exit_slowly
1:  if_top_has_jumped 5f
    place_in_chain 6f
    mov 8(%rsp), %rax
    cmp coretrace_signal_return(%rip), %rax
    je coretrace_exit_slowly
    mov %eax, FRAME(RETURN_ADDRESS)
    mov (%rsp), %eax
    sub FRAME(WORD), %eax
    mov %eax, FRAME(JUMP_OFFSET)
    take_fingerprint
    mov %rdx, NEXT_FRAME(SP)
    repeat_clock
    cmpw $0, CORETRACE_THREAD_IS_SAMPLED(%r11)
    jne 2f
    read_clock
2:  mov %rdx, NEXT_FRAME(TICKS)
    movabs $CORETRACE_JUMP_BITS, %rax
    or %rax, FRAME(WORD)
    /* As coretrace_forget_open_calls does. */
    mov CORETRACE_THREAD_HISTORY_OFFSET(%r11), %eax
    test %eax, %eax
    jz 3f
    movq $0, CORETRACE_HISTORY_WRITTEN(%r11, %rax)
3:  leave_hook

    /* A call that has jumped is over if it lies deeper. Otherwise this is the hook of a thunk. */
5:  lea -CORETRACE_MAX_CHAIN(%rsp), %rax
    cmp %rax, FRAME(SP)
    ja 3b
    end_jumped_call coretrace_exit_slowly
    jmp 1b
6:  cmp %rsp, FRAME(SP)
    ja 3b
    jmp coretrace_exit_slowly
end coretrace_before_jump

function coretrace_enter_after_jump
    load_top coretrace_enter_slowly
    if_top_has_jumped 1f
    jmp coretrace_enter_slowly
1:  place_in_chain coretrace_enter_slowly
    mov 8(%rsp), %edx
    cmp %edx, FRAME(RETURN_ADDRESS)
    jne 8f
    take_fingerprint
    cmp %rdx, NEXT_FRAME(SP)
    jne 8f

    /* This is the target. It replaces the innermost call if the chain is full, or has this function already. */
    mov %rdx, SLOT_fingerprint(%rsp)
2:  cmp $CORETRACE_MAX_CHAIN - 1, %rax
    je 7f
    mov %r10, %rdx
3:  mov CORETRACE_THREAD_FRAMES + CORETRACE_FRAME_WORD(%r11, %rdx), %rax
    xor (%rsp), %rax
    shl $64 - CORETRACE_DEPTH_SHIFT, %rax
    jz 7f
    sub $CORETRACE_FRAME_SIZE, %rdx
    cmp %rsp, CORETRACE_FRAME_SIZE + CORETRACE_THREAD_FRAMES + CORETRACE_FRAME_SP(%r11, %rdx)
    jb 3b

    add $CORETRACE_FRAME_SIZE, %r10
    stamp mov FRAME(TICKS), %rdx
    mov PREVIOUS_FRAME(SP), %rax
    dec %rax
    mov %rax, FRAME(SP)
    mov %r10, %rax
    shl $(CORETRACE_DEPTH_SHIFT - CORETRACE_FRAME_SHIFT), %rax
    or (%rsp), %rax
    mov %rax, FRAME(WORD)
    mov %rdx, FRAME(TICKS)
    lea -CORETRACE_FRAME_SIZE(%r10), %rax
    cmpxchg %r10, TOP
    jne coretrace_enter_slowly
    place_in_chain 6f
    mov FRAME(WORD), %rax
    claim_slot
    mov %rax, EVENT(0)
    mov %rdx, EVENT(8)
    leave_hook

    /* A handler that ran before TOP moved has used the same frame. */
6:  subq $CORETRACE_FRAME_SIZE, TOP
    jmp coretrace_enter_slowly
7:  end_jumped_call coretrace_enter_slowly
    mov %rdx, NEXT_FRAME(TICKS)
    mov SLOT_fingerprint(%rsp), %rax
    mov %rax, NEXT_FRAME(SP)
    place_in_chain 9f
    jmp 2b
8:  end_jumped_call coretrace_enter_slowly
9:  record_enter (%rsp), %rsp, coretrace_enter_after_jump, stamp_now
    leave_hook
end coretrace_enter_after_jump

function coretrace_exit_after_jump
    load_top coretrace_exit_slowly
1:  if_top_has_jumped 5f
    place_in_chain coretrace_exit_slowly
    /* The calls of a chain end together, and the first has lasted the longest. */
    shl $CORETRACE_FRAME_SHIFT, %rax
    mov %r10, %rdx
    sub %rax, %rdx
    jbe coretrace_exit_slowly
    mov %rdx, SLOT_chain(%rsp)
    stamp_now
    mov SLOT_chain(%rsp), %rax
    mov CORETRACE_THREAD_FRAMES + CORETRACE_FRAME_TICKS(%r11, %rax), %rax
    neg %rax
    add %rdx, %rax
    cmp SLOW_TICKS, %rax
    jae coretrace_exit_slowly
2:  movabs $~CORETRACE_JUMP_BITS, %rax
    and FRAME(WORD), %rax
    bts $CORETRACE_KIND_SHIFT, %rax
    append
    sub $CORETRACE_FRAME_SIZE, %r10
    cmp SLOT_chain(%rsp), %r10
    jb 3f
    stamp
    jmp 2b
3:  mov %r10, TOP
    leave_hook
5:  end_jumped_call coretrace_exit_slowly
    jmp 1b
end coretrace_exit_after_jump

#endif
