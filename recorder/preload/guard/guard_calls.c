/* What stands in for the allocator's functions. Each hands on what is not guarded, so the two kinds of block mix. */
#include "guard.h"

#define USUAL_ALIGNMENT 16
/* A program that asks for a whole page may change its protection, or hand it to the kernel. */
#define MOST_ALIGNMENT 2048

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are parameter lists. */
#define GUARD(result, name, parameters) WATCH(result, guarded_##name, parameters)
#define OWN(name) REAL(guarded_##name)
/* NOLINTEND(bugprone-macro-parentheses) */
#define LIST(name) IMPORT_AS(#name, guarded_##name, CORETRACE_ALLOCATES),

static void start_allocator(void);

/* A guarded block, or null if this one is left to the allocator. So is every request that could fail as invalid. */
ALWAYS_INLINE void *try_guarding(size_t size, size_t alignment, bool is_zeroed) {
    struct coretrace_choice choice;
    if (alignment > MOST_ALIGNMENT || alignment < sizeof(void *) || (alignment & (alignment - 1))) return NULL;
    if (__builtin_expect(!coretrace_choose(size, __builtin_frame_address(0), &choice), 1)) return NULL;
    start_allocator();
    return coretrace_guard_allocate(size, alignment < USUAL_ALIGNMENT ? USUAL_ALIGNMENT : alignment, is_zeroed,
                                    &choice);
}

GUARD(void *, malloc, (size_t size)) {
    void *block = try_guarding(size, USUAL_ALIGNMENT, false);
    return block ? block : OWN(malloc)(size);
}

GUARD(void *, calloc, (size_t count, size_t size)) {
    size_t total = 0;
    void *block = __builtin_mul_overflow(count, size, &total) ? NULL : try_guarding(total, USUAL_ALIGNMENT, true);
    return block ? block : OWN(calloc)(count, size);
}

GUARD(void *, aligned_alloc, (size_t alignment, size_t size)) {
    void *block = alignment && size % alignment == 0 ? try_guarding(size, alignment, false) : NULL;
    return block ? block : OWN(aligned_alloc)(alignment, size);
}

GUARD(void *, memalign, (size_t alignment, size_t size)) {
    void *block = try_guarding(size, alignment, false);
    return block ? block : OWN(memalign)(alignment, size);
}

GUARD(int, posix_memalign, (void **result, size_t alignment, size_t size)) {
    void *block = try_guarding(size, alignment, false);
    if (!block) return OWN(posix_memalign)(result, alignment, size);
    *result = block;
    return 0;
}

GUARD(size_t, malloc_usable_size, (void *pointer)) {
    const struct coretrace_guarded_block *block = coretrace_guarded(pointer);
    return block ? block->size : OWN(malloc_usable_size)(pointer);
}

/* Every form of release has at most three arguments of one word each, so one definition can pass them all on. */
#define GUARD_RELEASE(name)                                                 \
    GUARD(void, name, (void *pointer, uintptr_t second, uintptr_t third)) { \
        struct coretrace_guarded_block *block = coretrace_guarded(pointer); \
        if (block) return coretrace_guard_release(block, pointer, false);   \
        OWN(name)(pointer, second, third);                                  \
    }
/* clang-format off */
#define EACH_OTHER_RELEASE(DO)                                                                                         \
    DO(cfree) DO(free_sized) DO(free_aligned_sized) DO(_ZdlPv) DO(_ZdlPvm) DO(_ZdlPvSt11align_val_t)                    \
    DO(_ZdlPvmSt11align_val_t) DO(_ZdlPvRKSt9nothrow_t) DO(_ZdlPvSt11align_val_tRKSt9nothrow_t) DO(_ZdaPv) DO(_ZdaPvm)   \
    DO(_ZdaPvSt11align_val_t) DO(_ZdaPvmSt11align_val_t) DO(_ZdaPvRKSt9nothrow_t) DO(_ZdaPvSt11align_val_tRKSt9nothrow_t)
#define EACH_PLAIN_NEW(DO) DO(_Znwm) DO(_Znam) DO(_ZnwmRKSt9nothrow_t) DO(_ZnamRKSt9nothrow_t)
/* clang-format on */
GUARD_RELEASE(free)
EACH_OTHER_RELEASE(GUARD_RELEASE)

/* An allocator may set itself up only in its first plain allocation, as tcmalloc does, and the guard must not keep that
   from it. */
OUT_OF_LINE void start_allocator(void) {
    static bool has_started;
    if (__atomic_load_n(&has_started, __ATOMIC_RELAXED) || __atomic_exchange_n(&has_started, true, __ATOMIC_RELAXED))
        return;
    OWN(free)(OWN(malloc)(1), 0, 0);
}

/* For an allocator with operators of its own. The C++ library's call malloc. */
#define GUARD_NEW(name)                                           \
    GUARD(void *, name, (size_t size, uintptr_t second)) {        \
        void *block = try_guarding(size, USUAL_ALIGNMENT, false); \
        return block ? block : OWN(name)(size, second);           \
    }
EACH_PLAIN_NEW(GUARD_NEW)

/* A guarded block always moves, so that a pointer to its old place faults. */
GUARD(void *, realloc, (void *pointer, size_t size)) {
    /* Moving a large block at every step of its growth would take quadratic time. */
    const size_t large = 1 << 16, least_growth = 16;
    struct coretrace_guarded_block *old = coretrace_guarded(pointer);
    if (old) coretrace_guard_check(old, pointer);
    if (old && !size) {
        coretrace_guard_release(old, pointer, true);
        return OWN(realloc)(OWN(malloc)(1), 0); /* Allocators differ in what this returns. */
    }
    if (!old && pointer && (!size || !real_guarded_malloc_usable_size)) return OWN(realloc)(pointer, size);
    size_t old_size = old ? old->size : 0;
    bool is_small_step = size > large && (!old || size - old_size < size / least_growth) && pointer;
    void *moved = is_small_step ? NULL : try_guarding(size, USUAL_ALIGNMENT, false);
    if (!moved && !old) return OWN(realloc)(pointer, size);
    if (!moved) moved = OWN(malloc)(size);
    if (!moved || !pointer) return moved;
    if (!old) old_size = OWN(malloc_usable_size)(pointer);
    memcpy(moved, pointer, coretrace_least(old_size, size));
    if (old)
        coretrace_guard_release(old, pointer, true);
    else
        OWN(free)(pointer, 0, 0);
    return moved;
}

GUARD(void *, reallocarray, (void *pointer, size_t count, size_t size)) {
    size_t total = 0;
    if (__builtin_mul_overflow(count, size, &total)) return OWN(reallocarray)(NULL, count, size);
    return WATCHER(guarded_realloc)(pointer, total);
}

/* clang-format off */
const struct coretrace_import coretrace_guard_calls[] = {
    LIST(malloc) LIST(calloc) LIST(realloc) LIST(free)
    LIST(aligned_alloc) LIST(memalign) LIST(posix_memalign) LIST(malloc_usable_size) LIST(reallocarray)
    EACH_OTHER_RELEASE(LIST) EACH_PLAIN_NEW(LIST) {0},
};
/* clang-format on */
