/* Where each C++ exception was thrown. Its object keeps one address through every rethrow, in any thread.

   The open calls omit the functions that are not traced or are switched off, so the top of the stack is copied too,
   and the reader unwinds that. Unwinding here could fault on a frame that the program's own throw never reaches. */
#include "history.h"

#define SMALLEST_PAGE 4096
#define MAX_FRAMES_ASKED 64
#define LOWEST_ADDRESS (1 << 16)

/* How many bytes from `sp` up can be read without a fault: those of its page, or more if an open call is beyond it. */
static uint64_t readable_from(uint64_t sp) {
    const struct coretrace_thread *thread = coretrace_known_thread();
    uint64_t size = SMALLEST_PAGE - sp % SMALLEST_PAGE, top = coretrace_depth(thread);
    if (top > CORETRACE_MAX_DEPTH) return size;
    for (uint64_t depth = top; depth > 0 && top - depth < MAX_FRAMES_ASKED; depth--) {
        const struct coretrace_frame *frame = &thread->frames[depth];
        if (frame->sp <= sp + size) continue;
        if (!coretrace_may_look_at(frame, sp)) break;
        size = frame->sp - sp;
    }
    return size;
}

/* Only words that can be addresses are kept. The copy outlives the frames, which may hold a secret that they wipe. */
static void copy_stack(const void *exception, uint64_t sp, uint64_t frame_pointer) {
    uint64_t object = coretrace_tagged(exception, 0);
    volatile struct coretrace_stack_copy *copy =
        &coretrace_history->throw_stacks[coretrace_hash(object, CORETRACE_STACK_COPY_BITS)];
    copy->object = 0;
    if (!coretrace_own_history()) return;
    uint64_t count = readable_from(sp) / sizeof(uint64_t);
    if (count > CORETRACE_STACK_COPY_WORDS) count = CORETRACE_STACK_COPY_WORDS;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t word = ((const volatile uint64_t *)sp)[i];
        copy->words[i] = word >> CORETRACE_TAG_SHIFT == 0 && word >= LOWEST_ADDRESS ? word : 0;
    }
    copy->sp = sp;
    copy->frame_pointer = frame_pointer;
    copy->count = count;
    copy->object = object;
}

/* Both `throw` and std::make_exception_ptr begin with this call. */
WATCH(void *, __cxa_allocate_exception, (size_t size)) {
    void *exception = REAL(__cxa_allocate_exception)(size);
    coretrace_note_object_call(coretrace_history->throws, exception, RETURN_ADDRESS());
    copy_stack(exception, (uintptr_t)__builtin_dwarf_cfa(), *(const uint64_t *)__builtin_frame_address(0));
    return exception;
}

const struct coretrace_import coretrace_throw_imports[] = {IMPORT(__cxa_allocate_exception, CORETRACE_ANY_DEFINITION),
                                                           {0}};
