/* The life of a guarded block, and the errors that the guard finds without a fault. */
#include "guard.h"

#include <stdlib.h>

#define SMALLEST_PAGE 4096
#define LOWEST_ADDRESS (1 << 16)
/* Filling more would make the kernel give memory to pages that the program may never use. */
#define MOST_BYTES_FILLED 16384

/* Only words that can be addresses are kept. The copy outlives the frames, which may hold a secret that they wipe. */
__attribute__((noinline)) static void note_call(struct coretrace_guard_call *call) {
    uint64_t sp = (uintptr_t)__builtin_dwarf_cfa(), in_page = (SMALLEST_PAGE - sp % SMALLEST_PAGE) / sizeof(uint64_t);
    uint64_t count = CORETRACE_GUARD_CALL_WORDS;
    if (in_page < count && !(coretrace_can_probe() && coretrace_is_readable((const uint64_t *)sp + in_page)))
        count = in_page;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t word = ((const volatile uint64_t *)sp)[i];
        call->words[i] = word >> CORETRACE_TAG_SHIFT == 0 && word >= LOWEST_ADDRESS ? word : 0;
    }
    call->ticks = coretrace_may_read_counter() ? coretrace_ticks() : 0;
    call->pc = RETURN_ADDRESS();
    call->sp = sp;
    call->frame_pointer = *(const uint64_t *)__builtin_frame_address(0);
    call->tid = coretrace_tid_from_libc();
    call->count = (uint32_t)count;
}

/* glibc's allocator works on a stack that is aligned to 8 bytes only, so some programs get away with one. */
#ifdef __x86_64__
#define ON_ANY_STACK __attribute__((force_align_arg_pointer))
#else
#define ON_ANY_STACK
#endif

static uint64_t slack_before(const struct coretrace_guarded_block *block) {
    return coretrace_least(block->address - block->pages_start, CORETRACE_SLACK_SIZE);
}

static uint64_t slack_after(const struct coretrace_guarded_block *block) {
    return coretrace_least(block->pages_end - block->address - block->size, CORETRACE_SLACK_SIZE);
}

/* `alignment` is a power of two, and less than a page. Returns null if there is no slot. */
ON_ANY_STACK void *coretrace_guard_allocate(size_t size, size_t alignment, bool is_zeroed,
                                            const struct coretrace_choice *choice) {
    if (size > PTRDIFF_MAX) return NULL;
    uint64_t room = ((size ? size : 1) + alignment - 1) & ~(alignment - 1);
    struct coretrace_guarded_block *block = coretrace_open_slot(room, choice->is_wanted);
    if (!block) return NULL;
    block->address = coretrace_guard_settings.guards_start ? block->pages_start : block->pages_end - room;
    block->size = size;
    block->caller = choice->caller;
    block->site = choice->site;
    block->ordinal = choice->ordinal;
    block->is_zeroed = is_zeroed;
    char *bytes = (char *)block->address;
    memset(bytes - slack_before(block), CORETRACE_SLACK_BYTE, slack_before(block));
    if (!is_zeroed) memset(bytes, CORETRACE_UNSET_BYTE, coretrace_least(size, MOST_BYTES_FILLED));
    memset(bytes + size, CORETRACE_SLACK_BYTE, slack_after(block));
    note_call(&block->allocated);
    __atomic_store_n(&block->state, CORETRACE_BLOCK_LIVE, __ATOMIC_RELEASE);
    const uint64_t details[] = {block->address, block->site, block->ordinal};
    if (choice->is_told) coretrace_call_supervisor(CORETRACE_ALLOCATED_BLOCK, details, sizeof details);
    return bytes;
}

static void note_error(enum coretrace_guard_error error, const struct coretrace_guarded_block *block,
                       uint64_t address) {
    struct coretrace_guard_notes *notes = &coretrace_process->guard;
    memcpy(&notes->block, block, sizeof *block);
    notes->address = address;
    notes->error = error;
}

__attribute__((noreturn, noinline)) static void
coretrace_guard_fail(enum coretrace_guard_error error, const struct coretrace_guarded_block *block, uint64_t address) {
    static const char *const messages[] = {
        [CORETRACE_SLACK_CHANGED] = "coretrace: the guard found a write outside a heap block\n",
        [CORETRACE_RELEASED_TWICE] = "coretrace: the guard found a heap block that was freed twice\n",
        [CORETRACE_RELEASED_INSIDE] = "coretrace: the guard found the release of a pointer that is no heap block\n",
    };
    note_error(error, block, address);
    SYSTEM_CALL(SYS_write, STDERR_FILENO, messages[error], strlen(messages[error]));
    abort();
}

/* The changed byte of the slack that is nearest to the block, or 0. */
static uint64_t changed_slack(const struct coretrace_guarded_block *block) {
    const uint8_t *start = (const uint8_t *)block->address, *end = start + block->size;
    for (uint64_t i = 0, count = slack_after(block); i < count; i++) {
        if (end[i] != CORETRACE_SLACK_BYTE) return (uintptr_t)(end + i);
    }
    for (uint64_t i = 1, count = slack_before(block); i <= count; i++) {
        if (*(start - i) != CORETRACE_SLACK_BYTE) return (uintptr_t)(start - i);
    }
    return 0;
}

/* Ends the process unless `pointer` is a live block with its slack intact. */
ON_ANY_STACK void coretrace_guard_check(struct coretrace_guarded_block *block, const void *pointer) {
    if ((uintptr_t)pointer != block->address)
        coretrace_guard_fail(CORETRACE_RELEASED_INSIDE, block, (uintptr_t)pointer);
    if (block->state != CORETRACE_BLOCK_LIVE) coretrace_guard_fail(CORETRACE_RELEASED_TWICE, block, (uintptr_t)pointer);
    uint64_t changed = changed_slack(block);
    if (changed) coretrace_guard_fail(CORETRACE_SLACK_CHANGED, block, changed);
}

ON_ANY_STACK void coretrace_guard_release(struct coretrace_guarded_block *block, const void *pointer,
                                          bool is_reallocated) {
    if (coretrace_is_in_fault_handler()) return;
    coretrace_guard_check(block, pointer);
    uint32_t live = CORETRACE_BLOCK_LIVE;
    if (!__atomic_compare_exchange_n(&block->state, &live, CORETRACE_BLOCK_CHANGING, false, __ATOMIC_ACQUIRE,
                                     __ATOMIC_RELAXED))
        coretrace_guard_fail(CORETRACE_RELEASED_TWICE, block, (uintptr_t)pointer);
    block->is_reallocated = is_reallocated;
    note_call(&block->released);
    coretrace_close_slot(block);
}

/* Checks the slack of the blocks that are never freed, at exit. Another thread could free a block while it is being
   checked, so this needs the process to have only one. */
void coretrace_guard_check_all(void *unused) {
    (void)unused;
    if (coretrace_is_in_fault_handler() || coretrace_has_other_threads()) return;
    for (uint32_t i = 0; i < coretrace_guard_table.row_count; i++) {
        const struct coretrace_slot_row *row = &coretrace_guard_table.rows[i];
        struct coretrace_guarded_block *block = (struct coretrace_guarded_block *)row->blocks, *end = block + row->used;
        for (; block < end; block++) {
            /* The program may have protected pages of its own block. */
            bool is_whole = block->state == CORETRACE_BLOCK_LIVE && coretrace_is_readable((void *)block->pages_start) &&
                            coretrace_is_readable((void *)(block->pages_end - 1));
            if (is_whole) coretrace_guard_check(block, (const void *)block->address);
        }
    }
}

void coretrace_guard_note_fault(const siginfo_t *info, const ucontext_t *context) {
    enum { UNKNOWN = 2, WRITE_BIT = 1 };
    bool is_fault = info->si_signo == SIGSEGV && info->si_code > 0;
    const struct coretrace_guarded_block *block = is_fault ? coretrace_guarded(info->si_addr) : NULL;
    if (!block || !coretrace_is_readable(block)) return;
    note_error(CORETRACE_GUARD_FAULT, block, (uintptr_t)info->si_addr);
#ifdef __x86_64__
    coretrace_process->guard.is_write = context->uc_mcontext.gregs[REG_ERR] >> WRITE_BIT & 1;
#else
    (void)context;
    coretrace_process->guard.is_write = UNKNOWN;
#endif
}
