/* Copies of the top of the stack, for rare calls. The open calls omit the functions that are not traced or are switched
   off, and a reader that unwinds the copy gets them all. Unwinding here could fault on a frame that the program itself
   never unwinds. */
#include "history.h"

#define SMALLEST_PAGE 4096
#define MAX_FRAMES_ASKED 64
#define LOWEST_ADDRESS (1 << 16)
/* A release in a loop gets a copy at most every 15 µs. */
#define COPIES_PER_SECOND_SHIFT 16

/* How many bytes from `sp` up can be read without a fault: those of its page, or more if an open call is beyond it. */
static uint64_t readable_from(uint64_t sp) {
    const struct coretrace_thread *thread = coretrace_known_thread();
    uint64_t size = SMALLEST_PAGE - sp % SMALLEST_PAGE, top = coretrace_depth(thread);
    if (top > CORETRACE_MAX_DEPTH) return size;
    for (uint64_t depth = top; depth > 0 && top - depth < MAX_FRAMES_ASKED; depth--) {
        const struct coretrace_frame *frame = &thread->frames[depth];
        if (frame->sp <= sp + size) continue;
        /* All that lies between the two must be one stack, and not only the frame readable. */
        bool is_on_first_stack = coretrace_first_stack_top - sp < FIRST_STACK_ROOM;
        if (!coretrace_may_look_at(frame, sp) || (frame->sp - sp >= SAME_STACK && !is_on_first_stack)) break;
        size = frame->sp - sp;
    }
    return size;
}

/* Only words that can be addresses are kept. The copy outlives the frames, which may hold a secret that they wipe. */
__attribute__((noinline, cold)) void coretrace_copy_stack_to(struct coretrace_stack_copy *table, const void *address,
                                                             bool may_be_hot) {
    uint64_t object = coretrace_tagged(address, 0), sp = (uintptr_t)__builtin_dwarf_cfa();
    volatile struct coretrace_stack_copy *copy = &table[coretrace_hash(object, CORETRACE_STACK_COPY_BITS)];
    copy->object = 0;
    if (!coretrace_own_history()) return;
    uint64_t ticks = coretrace_ticks(),
             interval = coretrace_known_thread()->ticks_per_second >> COPIES_PER_SECOND_SHIFT;
    if (may_be_hot && ticks - copy->ticks < interval) return;
    uint64_t count = readable_from(sp) / sizeof(uint64_t);
    if (count > CORETRACE_STACK_COPY_WORDS) count = CORETRACE_STACK_COPY_WORDS;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t word = ((const volatile uint64_t *)sp)[i];
        copy->words[i] = word >> CORETRACE_TAG_SHIFT == 0 && word >= LOWEST_ADDRESS ? word : 0;
    }
    copy->ticks = ticks;
    copy->pc = RETURN_ADDRESS();
    copy->sp = sp;
    copy->frame_pointer = *(const uint64_t *)__builtin_frame_address(0);
    copy->count = count;
    copy->object = object;
}
