/* Signal stacks for threads that have none. Without one, no handler can run after a stack overflow.

   The program's own SA_ONSTACK handlers then run on it too, where they would have run on the thread's stack. So
   it is as large as that stack, and a thread whose stack is of unknown size gets none. */
#include "owner.h"

#include <sys/mman.h>
#include <sys/resource.h>

#define LEAST_SIZE ((size_t)64 * 1024)
#define MOST_SIZE (1024 * MIB)
#define STACK_MAPPINGS 2
#define MOST_IDLE 64

/* libc's record of a thread is no longer than this. */
#define DESCRIPTOR_WORDS 288
#define LEAST_THREAD_STACK 16384

struct coretrace_signal_stack coretrace_signal_stacks[MAX_SIGNAL_STACKS] MOSTLY_UNUSED;

/* The signal stacks that no thread's entry has. The lock guards it. A thread keeps its signal stack to its very end, so
   an idle stack is reused only once its last thread is gone. */
static struct pool {
    struct coretrace_signal_stack *first_idle, *last_idle, *first_free;
    uint32_t idle;
    uint32_t used; /* The records from here on have never been taken. */
    uint64_t bytes;
} pool;

/* pthread_getattr_np allocates, and a first call may come from inside malloc or a signal handler. But glibc's and
   musl's record of a thread lies in its stack's mapping, and has that mapping's start and size side by side. */
static uint64_t size_of_own_stack(uint32_t tid) {
    if (tid == coretrace_process->pid) return coretrace_limit(RLIMIT_STACK, 0);
    const uintptr_t *words = (const uintptr_t *)pthread_self(), self = (uintptr_t)words;
    for (const uintptr_t *pair = words; pair < words + DESCRIPTOR_WORDS; pair++) {
        if ((uintptr_t)(pair + 1) % 4096 == 0 && !coretrace_is_readable(pair + 1)) break;
        uintptr_t start = pair[0], size = pair[1];
        if (start % 16 == 0 && size % 16 == 0 && start < self && self - start < size && size >= LEAST_THREAD_STACK &&
            size <= MOST_SIZE)
            return size;
    }
    return 0;
}

static void add_idle(struct coretrace_signal_stack *stack) {
    stack->next_idle = NULL;
    *(pool.idle++ ? &pool.last_idle->next_idle : &pool.first_idle) = stack;
    pool.last_idle = stack;
}

/* Takes the oldest idle stack. Null if there is none, or if its last thread is not gone yet. */
static struct coretrace_signal_stack *take_idle(void) {
    if (!pool.idle) return NULL;
    struct coretrace_signal_stack *stack = pool.first_idle;
    pool.first_idle = stack->next_idle;
    pool.idle--;
    if (coretrace_is_gone(stack->tid)) return stack;
    add_idle(stack);
    return NULL;
}

static void count_room(int64_t sign, size_t size) {
    pool.bytes += sign * size;
    coretrace_room_taken.bytes += sign * size;
    coretrace_room_taken.mappings += sign * STACK_MAPPINGS;
}

/* The record is cleared before the stack is unmapped, so that a child that is forked in between finds no record of an
   unmapped stack. */
static void unmap(struct coretrace_signal_stack *stack) {
    char *start = stack->start;
    size_t guard = coretrace_whole_pages(1), size = stack->size;
    *stack = (struct coretrace_signal_stack){.next_idle = pool.first_free};
    pool.first_free = stack;
    if (start) SYSTEM_CALL(SYS_munmap, start - guard, guard + size);
}

static void drop(struct coretrace_signal_stack *stack) {
    if (!stack) return;
    count_room(-1, stack->size);
    unmap(stack);
}

/* Rings matter more, so the stacks get a quarter of the recorder's bytes, and none once half its mappings are taken. */
static struct coretrace_signal_stack *map(size_t size) {
    struct coretrace_room share = coretrace_share();
    if (pool.bytes + size > share.bytes / 4 || coretrace_room_taken.bytes + size > share.bytes) return NULL;
    if (coretrace_room_taken.mappings > share.mappings / 2 || (!pool.first_free && pool.used == MAX_SIGNAL_STACKS))
        return NULL;
    size_t guard = coretrace_whole_pages(1);
    char *start =
        coretrace_map(NULL, guard + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (!start) return NULL;
    if (SYSTEM_CALL(SYS_mprotect, start + guard, size, PROT_READ | PROT_WRITE) < 0) {
        SYSTEM_CALL(SYS_munmap, start, guard + size);
        return NULL;
    }
    struct coretrace_signal_stack *stack = pool.first_free;
    if (stack)
        pool.first_free = stack->next_idle;
    else
        stack = &coretrace_signal_stacks[pool.used++];
    stack->size = size;
    __atomic_store_n(&stack->start, start + guard, __ATOMIC_RELEASE);
    count_room(1, size);
    return stack;
}

/* The hooks compare stack addresses, and must know which of them are a handler's. */
static void tell_hooks(struct coretrace_thread *thread, const stack_t *stack) {
    thread->signal_stack_size = 0;
    SIGNAL_FENCE();
    thread->signal_stack_start = (uintptr_t)stack->ss_sp;
    SIGNAL_FENCE();
    thread->signal_stack_size = stack->ss_flags & SS_DISABLE ? 0 : stack->ss_size;
}

static void install_own(const struct coretrace_entry *entry) {
    stack_t stack = {.ss_sp = entry->signal_stack->start, .ss_size = entry->signal_stack->size};
    if (SYSTEM_CALL(SYS_sigaltstack, &stack, NULL) == 0) tell_hooks(entry->block, &stack);
}

/* The size of the signal stack for a thread, or 0 if it is to get none. */
static uint64_t size_for(uint32_t tid) {
    uint64_t size = coretrace_sandbox->forbids_handler ? 0 : size_of_own_stack(tid);
    return size == 0 || size > MOST_SIZE ? 0 : coretrace_whole_pages(size < LEAST_SIZE ? LEAST_SIZE : size);
}

/* An idle stack of at least this size, or else a new one. */
static struct coretrace_signal_stack *take(uint64_t size) {
    if (pool.idle > MOST_IDLE) drop(take_idle());
    struct coretrace_signal_stack *stack = take_idle();
    if (stack && stack->size >= size) return stack;
    drop(stack);
    return map(size);
}

/* For a thread that has no entry, in a process that `coretrace run` only watches. Call it as the thread starts, with
   the lock held if there are others. Its stack counts as idle at once, and so is reused when the thread is gone. */
void coretrace_offer_signal_stack_without_ring(void) {
    uint32_t tid = coretrace_tid();
    uint64_t size = size_for(tid);
    struct coretrace_signal_stack *stack = size ? take(size) : NULL;
    if (!stack) return;
    stack->tid = tid;
    /* The first thread's tid changes at a fork, and its stack is never needed again. */
    if (tid != coretrace_process->pid) add_idle(stack);
    coretrace_local()->signal_stack = stack;
    SYSTEM_CALL(SYS_sigaltstack, (&(stack_t){.ss_sp = stack->start, .ss_size = stack->size}), NULL);
}

/* Call with the lock held, on the thread itself. */
void coretrace_offer_signal_stack(struct coretrace_entry *entry) {
    stack_t present = {0};
    if (SYSTEM_CALL(SYS_sigaltstack, NULL, &present) < 0) return;
    tell_hooks(entry->block, &present);
    uint64_t size = present.ss_flags & SS_DISABLE ? size_for(entry->tid) : 0;
    if (size == 0) return;
    struct coretrace_signal_stack *stack = take(size);
    if (!stack) return;
    stack->tid = entry->tid;
    entry->signal_stack = stack;
    install_own(entry);
}

/* Call with the lock held. */
void coretrace_take_back_signal_stack(struct coretrace_entry *entry) {
    if (!entry->signal_stack) return;
    entry->signal_stack->tid = entry->tid;
    add_idle(entry->signal_stack);
    entry->signal_stack = NULL;
}

/* For a child, after its entries have been sorted out: keeps only the stacks that they still have. */
void coretrace_drop_unused_signal_stacks(void) {
    pool = (struct pool){.used = pool.used};
    for (uint32_t i = 0; i < pool.used; i++) coretrace_signal_stacks[i].tid = 0;
    FOR_EACH_ENTRY(entry) {
        if (entry->signal_stack) entry->signal_stack->tid = entry->tid;
    }
    for (struct coretrace_signal_stack *stack = coretrace_signal_stacks; stack < coretrace_signal_stacks + pool.used;
         stack++) {
        if (stack->tid || stack == coretrace_local()->signal_stack)
            count_room(1, stack->size);
        else
            unmap(stack);
    }
}

static bool runs_on(const struct coretrace_signal_stack *stack) {
    return stack && (uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack->start < stack->size;
}

/* The kernel refuses to replace the signal stack on which a handler runs. Without the recorder that handler would be on
   the thread's own stack, so the call is made with the stack pointer elsewhere, and with signals blocked meanwhile. */
static int set_from_elsewhere(const stack_t *stack, stack_t *old) {
    uint64_t all = UINT64_MAX, mask = 0;
    if (SYSTEM_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof all) < 0) return -1;
#ifdef __x86_64__
    long result = SYS_sigaltstack;
    __asm__ volatile("mov %%rsp, %%rdx; xor %%esp, %%esp; syscall; mov %%rdx, %%rsp"
                     : "+a"(result)
                     : "D"(stack), "S"(old)
                     : "rcx", "rdx", "r11", "cc", "memory");
#else
    register long call __asm__("x8") = SYS_sigaltstack, first __asm__("x0") = (long)stack,
                       second __asm__("x1") = (long)old;
    __asm__ volatile("mov x9, sp; mov x10, xzr; mov sp, x10; svc 0; mov sp, x9"
                     : "+r"(first)
                     : "r"(call), "r"(second)
                     : "x9", "x10", "memory");
    long result = first;
#endif
    UNCHECKED_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    if (result < 0) errno = (int)-result;
    return result < 0 ? -1 : 0;
}

/* When a handler returns, the kernel restores the signal stack that its frame has saved. A thread that had none thus
   loses one that the handler set. The first thread usually keeps it, since what was saved for it is not valid. This
   makes the recorder's stack just as invalid in the frames that have saved it. */
static void forget_in_signal_frames(const struct coretrace_signal_stack *own) {
    uintptr_t last = (uintptr_t)own->start + own->size - sizeof(stack_t);
    for (uintptr_t at = (uintptr_t)__builtin_frame_address(0); at <= last; at += sizeof(void *)) {
        stack_t *saved = (stack_t *)at;
        if (saved->ss_sp == own->start && saved->ss_size == own->size) *saved = (stack_t){0};
    }
}

/* What the program's calls of `sigaltstack` do. It never sees the recorder's stack, which comes back when the
   program gives up its own. */
int coretrace_set_signal_stack(const stack_t *stack, stack_t *old, int (*real)(const stack_t *, stack_t *)) {
    /* The call overwrites `stack` if that is `old` too. Otherwise it is read only once the kernel has accepted it. */
    bool is_overwritten =
        stack == old && !coretrace_is_only_watched() && coretrace_can_probe() && coretrace_is_readable(stack);
    stack_t wanted = is_overwritten ? *stack : (stack_t){0};
    const struct coretrace_signal_stack *stack_without_ring = coretrace_local()->signal_stack;
    const struct coretrace_entry *entry = coretrace_this_thread() ? coretrace_own_entry() : NULL;
    const struct coretrace_signal_stack *own = entry && entry->signal_stack ? entry->signal_stack : stack_without_ring;
    int saved = errno, result = real(stack, old);
    bool is_for_handler = result != 0 && errno == EPERM && runs_on(own);
    if (is_for_handler && (result = set_from_elsewhere(stack, old)) == 0) errno = saved;
    bool outlasts_handler = is_for_handler && result == 0 && coretrace_tid() == coretrace_pid();
    if (result == 0 && old && stack_without_ring && old->ss_sp == stack_without_ring->start)
        *old = (stack_t){.ss_flags = SS_DISABLE};
    if (result == 0 && old && own && old->ss_sp == own->start) *old = (stack_t){.ss_flags = SS_DISABLE};
    if (outlasts_handler) forget_in_signal_frames(own);
    if (result != 0 || !entry) return result;
    if (stack && stack != old) wanted = *stack;
    if (stack && (!is_for_handler || outlasts_handler)) tell_hooks(entry->block, &wanted);
    if (wanted.ss_flags & SS_DISABLE && entry->signal_stack) install_own(entry);
    return result;
}
