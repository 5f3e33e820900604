/* Allocations and releases. A release is noted before it happens and an allocation after, so that their times
   are in the order in which threads owned the address, and so that a release that crashes is on record. */
#include "history.h"

#define SIZE_BITS 10
/* glibc gives a large block a mapping of its own, and starts it this far into a page. */
#define MAPPED_BLOCK_OFFSET 16
#define SMALLEST_PAGE 4096

ALWAYS_INLINE uint64_t size_tag(uint64_t size) {
    if (__builtin_expect(size < CORETRACE_LARGE_SIZE, 1)) return size;
    unsigned shift = 64 - SIZE_BITS - (unsigned)__builtin_clzll(size);
    return CORETRACE_LARGE_SIZE | shift << SIZE_BITS | size >> shift;
}

ALWAYS_INLINE void note(struct coretrace_thread_history *history, enum coretrace_heap_kind kind, uint64_t block,
                        uint64_t caller) {
    struct coretrace_site site = coretrace_paced_site(history, &history->heap_pace, caller);
    uint32_t index = __atomic_load_n(&history->next_heap_event, __ATOMIC_RELAXED);
    if (__builtin_expect(index >= CORETRACE_HEAP_EVENTS, 0)) {
        index = 0;
        history->heap_laps++;
    }
    volatile struct coretrace_heap_event *event = &history->heap[index];
    event->block = block;
    event->site.callers = site.callers | (uint64_t)kind << CORETRACE_HEAP_KIND_SHIFT;
    event->site.ticks = site.ticks;
    __atomic_store_n(&history->next_heap_event, index + 1, __ATOMIC_RELEASE);
}

/* Notes that an allocation went unrecorded. That does not matter before the first thread has a block, since no release
   has been recorded that it could make obsolete. */
__attribute__((cold)) static void note_unseen_allocation(void) {
    if (coretrace_is_in_fault_handler()) return coretrace_set_if_survived(&coretrace_history->misses_allocations);
    if (!coretrace_history->misses_allocations && coretrace_process->threads)
        coretrace_history->misses_allocations = true;
}

/* Whether the event with this index is one of every 521. That is a prime, so no loop's rhythm keeps step with it.
   The first events are passed over, to spare a process that makes few the page of a sample. */
ALWAYS_INLINE bool is_sampled(uint32_t index) { return index % 512 == 128 + index / 512 * 9; }

/* A function that leaks is often hot, so the budget has switched it off, and only a copy of the stack shows it. */
ALWAYS_INLINE void note_allocation(struct coretrace_thread_history *history, void *block, size_t size,
                                   uint64_t caller) {
    bool takes_sample = __builtin_expect(is_sampled(history->next_heap_event), 0) && coretrace_budget;
    if (takes_sample) history->heap_pace.countdown = 0;
    note(history, CORETRACE_ALLOCATED, coretrace_tagged(block, size_tag(size)), caller);
    if (takes_sample) coretrace_copy_stack_to(coretrace_history->allocation_samples, block, false);
}

/* The allocation inside an operator new. If it fails, the operator may throw and never return to its watcher. */
ALWAYS_INLINE void end_new(struct coretrace_thread_history *history, const void *block, size_t size, uint64_t caller) {
    history->caller_of_new = 0;
    if (__builtin_expect(!block, 0)) coretrace_note_failure("new", NULL, size, ENOMEM, caller);
}

ALWAYS_INLINE void *allocated(const char *function, void *block, size_t size, uint64_t caller) {
    struct coretrace_thread_history *history = coretrace_own_history();
    if (__builtin_expect(!history, 0))
        note_unseen_allocation();
    else if (history->caller_of_new)
        end_new(history, block, size, caller);
    else if (__builtin_expect(block != NULL, 1))
        note_allocation(history, block, size, caller);
    else if (size)
        coretrace_note_failure(function, NULL, size, ENOMEM, caller);
    return block;
}

/* One shared copy of `allocated` for the rarer functions, to keep the code small. */
OUT_OF_LINE void *allocated_by(const char *function, void *block, size_t size, uint64_t caller) {
    return allocated(function, block, size, caller);
}

/* Returns the thread's history if it took the note. */
ALWAYS_INLINE struct coretrace_thread_history *releasing(enum coretrace_heap_kind kind, void *block, uint64_t caller) {
    struct coretrace_thread_history *history = block ? coretrace_own_history() : NULL;
    if (!history || history->deleting == (uintptr_t)block) return NULL;
    note(history, kind, coretrace_tagged(block, 0), caller);
    /* Unmapping costs far more than a copy of the stack, which shows the callers that the budget has switched off. */
    if (__builtin_expect((uintptr_t)block % SMALLEST_PAGE == MAPPED_BLOCK_OFFSET, 0) && coretrace_budget)
        coretrace_copy_stack(block, true);
    return history;
}

WATCH(void *, malloc, (size_t size)) { return allocated("malloc", REAL(malloc)(size), size, RETURN_ADDRESS()); }

WATCH(void *, calloc, (size_t count, size_t size)) {
    return allocated_by("calloc", REAL(calloc)(count, size), count * size, RETURN_ADDRESS());
}

WATCH(void *, aligned_alloc, (size_t alignment, size_t size)) {
    return allocated_by("aligned_alloc", REAL(aligned_alloc)(alignment, size), size, RETURN_ADDRESS());
}

WATCH(void *, memalign, (size_t alignment, size_t size)) {
    return allocated_by("memalign", REAL(memalign)(alignment, size), size, RETURN_ADDRESS());
}

WATCH(void *, valloc, (size_t size)) { return allocated_by("valloc", REAL(valloc)(size), size, RETURN_ADDRESS()); }

WATCH(int, posix_memalign, (void **block, size_t alignment, size_t size)) {
    int error = REAL(posix_memalign)(block, alignment, size);
    if (!error) allocated_by("posix_memalign", *block, size, RETURN_ADDRESS());
    return error;
}

WATCH(void, free, (void *block)) {
    releasing(CORETRACE_FREED, block, RETURN_ADDRESS());
    REAL(free)(block);
}

/* A block that realloc left where it was has not been released after all. */
static void take_back_release(const void *block) {
    struct coretrace_thread_history *history = coretrace_own_history();
    if (!history) return;
    uint32_t last = __atomic_load_n(&history->next_heap_event, __ATOMIC_RELAXED) - 1;
    if (last >= CORETRACE_HEAP_EVENTS || history->heap[last].block != coretrace_tagged(block, 0)) return;
    history->heap[last].block = 0;
    history->next_heap_event = last;
}

WATCH(void *, realloc, (void *block, size_t size)) {
    if (!block) return allocated("realloc", REAL(realloc)(NULL, size), size, RETURN_ADDRESS());
    releasing(CORETRACE_REALLOCATED, block, RETURN_ADDRESS());
    void *moved = REAL(realloc)(block, size);
    if (moved == block || (!moved && size)) take_back_release(block);
    return allocated_by("realloc", moved, size, RETURN_ADDRESS());
}

/* One operator often calls another, and then malloc or free. Only the outermost call is noted, and `caller_of_new` and
   `deleting` tell the inner ones so. The first allocation inside clears `caller_of_new`, so it does not stay set when
   `new` throws. */
typedef void *new_operator(size_t size, uintptr_t second, uintptr_t third);
typedef void delete_operator(void *block, uintptr_t second, uintptr_t third);

OUT_OF_LINE void *WATCHER(new)(size_t size, uintptr_t second, uintptr_t third, new_operator *real, uint64_t caller) {
    struct coretrace_thread_history *history = coretrace_own_history();
    if (history && history->caller_of_new) return real(size, second, third);
    if (history) history->caller_of_new = caller;
    void *block = real(size, second, third);
    history = coretrace_own_history();
    if (history) history->caller_of_new = 0;
    return allocated("new", block, size, caller);
}

OUT_OF_LINE void WATCHER(delete)(void *block, uintptr_t second, uintptr_t third, delete_operator *real,
                                 uint64_t caller) {
    struct coretrace_thread_history *history = releasing(CORETRACE_DELETED, block, caller);
    if (history) history->deleting = (uintptr_t)block;
    real(block, second, third);
    if (history && (history = coretrace_own_history())) history->deleting = 0;
}

/* Every form of new and delete has at most three arguments of one word each, so one watcher can pass them all on. */
#define WATCH_NEW(name)                                                         \
    WATCH(void *, name, (size_t size, uintptr_t second, uintptr_t third)) {     \
        return WATCHER(new)(size, second, third, REAL(name), RETURN_ADDRESS()); \
    }
#define WATCH_DELETE(name)                                                   \
    WATCH(void, name, (void *block, uintptr_t second, uintptr_t third)) {    \
        WATCHER(delete)(block, second, third, REAL(name), RETURN_ADDRESS()); \
    }
/* clang-format off */
#define EACH_NEW(DO)                                                                                            \
    DO(_Znwm) DO(_ZnwmRKSt9nothrow_t) DO(_ZnwmSt11align_val_t) DO(_ZnwmSt11align_val_tRKSt9nothrow_t) DO(_Znam) \
    DO(_ZnamRKSt9nothrow_t) DO(_ZnamSt11align_val_t) DO(_ZnamSt11align_val_tRKSt9nothrow_t)
#define EACH_DELETE(DO)                                                                                \
    DO(_ZdlPv) DO(_ZdlPvm) DO(_ZdlPvSt11align_val_t) DO(_ZdlPvmSt11align_val_t) DO(_ZdaPv) DO(_ZdaPvm) \
    DO(_ZdaPvSt11align_val_t) DO(_ZdaPvmSt11align_val_t)
/* clang-format on */
#define IMPORT_NEW(name) IMPORT(name, CORETRACE_ALLOCATES),
#define IMPORT_DELETE(name) IMPORT(name, CORETRACE_ANY_DEFINITION),

EACH_NEW(WATCH_NEW)
EACH_DELETE(WATCH_DELETE)

const struct coretrace_import coretrace_heap_imports[] = {
    IMPORT(malloc, CORETRACE_ALLOCATES),
    IMPORT(calloc, CORETRACE_ALLOCATES),
    IMPORT(realloc, CORETRACE_ALLOCATES),
    IMPORT(aligned_alloc, CORETRACE_ALLOCATES),
    IMPORT(posix_memalign, CORETRACE_ALLOCATES),
    IMPORT(memalign, CORETRACE_ALLOCATOR_ONLY),
    IMPORT(valloc, CORETRACE_ALLOCATOR_ONLY),
    IMPORT(free, CORETRACE_ANY_DEFINITION),
    EACH_NEW(IMPORT_NEW) EACH_DELETE(IMPORT_DELETE){0},
};
