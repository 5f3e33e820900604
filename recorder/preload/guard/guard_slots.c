/* The slots in which guarded blocks lie, and the protection of their pages.

   The rows of slots lie far from where the kernel puts mappings, and grow as they are needed. Reserving their addresses
   instead would break a program that later limits its address space. */
#include "guard.h"

#include <sys/auxv.h>
#include <sys/mman.h>

/* Linux 6.13 can make pages fault without splitting their mapping. */
#define INSTALL_GUARD 102
#define REMOVE_GUARD 103

#define LEAST_GAP_PAGES 2
#define PAGES_IN_BATCH 256
#define SLOTS_SEARCHED 256

struct coretrace_guard_settings coretrace_guard_settings;
struct coretrace_guard_table coretrace_guard_table MOSTLY_UNUSED;
uint64_t coretrace_slots_start, coretrace_slots_size;

static uint64_t page_size, row_size;
static bool has_guard_regions, has_failed;
/* Without guard regions, each live block takes two of the process's limited mappings. */
static int64_t live_blocks, most_live_blocks = INT64_MAX;

static bool map_at(uint64_t start, uint64_t size, int protection) {
    long found = SYSTEM_CALL(SYS_mmap, start, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (found >= 0 && (uint64_t)found != start) SYSTEM_CALL(SYS_munmap, found, size);
    return (uint64_t)found == start;
}

/* qemu answers that it has followed any advice, so the page is probed. */
static bool try_guard_regions(void) {
    void *page = coretrace_map(NULL, page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!page) return false;
    bool works = SYSTEM_CALL(SYS_madvise, page, page_size, INSTALL_GUARD) == 0 && !coretrace_is_readable(page);
    SYSTEM_CALL(SYS_munmap, page, page_size);
    return works;
}

static void stop_growing_in_child(void) {
    for (uint32_t i = 0; i < coretrace_guard_table.row_count; i++) {
        struct coretrace_slot_row *row = &coretrace_guard_table.rows[i];
        if (row->is_growing) row->capacity = row->mapped;
        row->is_growing = false;
    }
}

bool coretrace_start_slots(void) {
    enum { FEW_SLOTS = 8192, MANY_SLOTS = 262144, LEAST_SLOTS = 2, FEW_ROWS = 13, RANDOM_BITS = 12 };
    bool is_sparing = coretrace_guard_settings.reach == CORETRACE_GUARD_SOME;
    struct coretrace_room share = coretrace_share();
    page_size = getauxval(AT_PAGESZ);
    has_guard_regions = try_guard_regions();
    if (!has_guard_regions) most_live_blocks = (int64_t)(is_sparing ? share.mappings / 2 : share.mappings * 3);

    uint64_t most_slots = is_sparing ? FEW_SLOTS : MANY_SLOTS;
    uint32_t row_count = is_sparing ? FEW_ROWS : CORETRACE_SLOT_ROWS;
    row_size = most_slots * (1 + 2 * LEAST_GAP_PAGES) * page_size;
    /* Half the stack's address is unused on every CPU. The offset from there is random if the stack's place is. */
    uint64_t stack = (uintptr_t)__builtin_frame_address(0), half = 1ULL << (62 - __builtin_clzll(stack));
    uint64_t start = half + coretrace_hash(stack >> 24, RANDOM_BITS) * (half >> (RANDOM_BITS + 4));
    uint64_t blocks = start + row_count * row_size + page_size;
    for (uint32_t i = 0; i < row_count; i++) {
        uint64_t room = page_size << i,
                 gap = room / 2 > LEAST_GAP_PAGES * page_size ? room / 2 : LEAST_GAP_PAGES * page_size;
        uint64_t slot_size = room + 2 * gap, slots = most_slots >> i > LEAST_SLOTS ? most_slots >> i : LEAST_SLOTS;
        slots = coretrace_least(slots, coretrace_least(row_size, share.bytes / row_count) / slot_size);
        coretrace_guard_table.rows[i] = (struct coretrace_slot_row){.start = start + i * row_size,
                                                                    .slot_size = slot_size,
                                                                    .gap_size = gap,
                                                                    .blocks = blocks,
                                                                    .capacity = (uint32_t)slots};
        blocks += coretrace_whole_pages(slots * sizeof(struct coretrace_guarded_block));
    }
    coretrace_guard_table.row_count = row_count;
    coretrace_slots_start = start;
    coretrace_slots_size = row_count * row_size;
    pthread_atfork(NULL, NULL, stop_growing_in_child);
    return coretrace_guard_table.rows[0].capacity > 0;
}

static struct coretrace_slot_row *row_at(uint64_t address) {
    return &coretrace_guard_table.rows[(address - coretrace_slots_start) / row_size];
}

static struct coretrace_guarded_block *block_in(const struct coretrace_slot_row *row, uint64_t index) {
    return (struct coretrace_guarded_block *)row->blocks + index;
}

struct coretrace_guarded_block *coretrace_block_of_slot(uint64_t address) {
    const struct coretrace_slot_row *row = row_at(address);
    uint64_t index = (address - row->start) / row->slot_size;
    return index < __atomic_load_n(&row->used, __ATOMIC_ACQUIRE) ? block_in(row, index) : NULL;
}

static bool map_slots(const struct coretrace_slot_row *row, uint64_t count) {
    const uint64_t record_size = sizeof(struct coretrace_guarded_block);
    uint64_t known = coretrace_whole_pages(row->mapped * record_size);
    uint64_t needed = coretrace_whole_pages((row->mapped + count) * record_size);
    if (needed > known && !map_at(row->blocks + known, needed - known, PROT_READ | PROT_WRITE)) return false;
    uint64_t start = row->start + row->mapped * row->slot_size, size = count * row->slot_size;
    if (!has_guard_regions) return map_at(start, size, PROT_NONE);
    if (!map_at(start, size, PROT_READ | PROT_WRITE)) return false;
    if (SYSTEM_CALL(SYS_madvise, start, size, INSTALL_GUARD) == 0) return true;
    SYSTEM_CALL(SYS_munmap, start, size);
    return false;
}

/* Maps a batch of slots. Returns whether it is worth looking again for a fresh one. */
static bool grow(struct coretrace_slot_row *row) {
    if (__atomic_exchange_n(&row->is_growing, true, __ATOMIC_ACQUIRE)) return SYSTEM_CALL(SYS_sched_yield) == 0;
    uint64_t count = coretrace_least(1 + PAGES_IN_BATCH * page_size / row->slot_size, row->capacity - row->mapped);
    bool has_grown = count && map_slots(row, count);
    if (has_grown)
        __atomic_store_n(&row->mapped, row->mapped + (uint32_t)count, __ATOMIC_RELEASE);
    else
        row->capacity = row->mapped;
    __atomic_store_n(&row->is_growing, false, __ATOMIC_RELEASE);
    return has_grown;
}

static struct coretrace_guarded_block *take_fresh(struct coretrace_slot_row *row, uint32_t limit) {
    enum { ATTEMPTS = 64 };
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        uint32_t index = __atomic_load_n(&row->used, __ATOMIC_RELAXED);
        if (index >= limit) return NULL;
        if (index >= __atomic_load_n(&row->mapped, __ATOMIC_ACQUIRE)) {
            if (!grow(row)) return NULL;
        } else if (__atomic_compare_exchange_n(&row->used, &index, index + 1, false, __ATOMIC_ACQ_REL,
                                               __ATOMIC_RELAXED)) {
            block_in(row, index)->state = CORETRACE_BLOCK_CHANGING;
            return block_in(row, index);
        }
    }
    return NULL;
}

/* Goes round the row, so that the slot which has been free for longest tends to be taken first. */
static struct coretrace_guarded_block *take_freed(struct coretrace_slot_row *row, bool spares_wanted) {
    for (int step = 0; step < SLOTS_SEARCHED && __atomic_load_n(&row->freed, __ATOMIC_RELAXED); step++) {
        uint32_t turn = __atomic_fetch_add(&row->next_to_reuse, 1, __ATOMIC_RELAXED), freed = CORETRACE_BLOCK_FREED;
        struct coretrace_guarded_block *block = block_in(row, turn % __atomic_load_n(&row->used, __ATOMIC_ACQUIRE));
        if (block->state != freed || (spares_wanted && block->is_wanted)) continue;
        if (!__atomic_compare_exchange_n(&block->state, &freed, CORETRACE_BLOCK_CHANGING, false, __ATOMIC_ACQUIRE,
                                         __ATOMIC_RELAXED))
            continue;
        __atomic_fetch_sub(&row->freed, 1, __ATOMIC_RELAXED);
        return block;
    }
    return NULL;
}

/* Samples of hot sites get half of a row, and reuse one another's slots, so that they cannot crowd out rare blocks. */
static struct coretrace_guarded_block *take(struct coretrace_slot_row *row, bool is_wanted) {
    struct coretrace_guarded_block *block = NULL;
    bool may_fill_row = is_wanted || coretrace_guard_settings.reach == CORETRACE_GUARD_ALL;
    if (!is_wanted && __atomic_load_n(&row->freed, __ATOMIC_RELAXED) > row->capacity / 4) block = take_freed(row, true);
    if (!block) block = take_fresh(row, may_fill_row ? row->capacity : row->capacity / 2);
    if (!block) block = take_freed(row, true);
    if (!block && may_fill_row) block = take_freed(row, false);
    if (!block && may_fill_row) coretrace_guard_table.has_run_out = true;
    return block;
}

/* Takes a slot, and gives it pages of zeros for `size` bytes. The block's state is CORETRACE_BLOCK_CHANGING. */
struct coretrace_guarded_block *coretrace_open_slot(uint64_t size, bool is_wanted) {
    struct coretrace_slot_row *row = coretrace_guard_table.rows, *end = row + coretrace_guard_table.row_count;
    while (row < end && row->slot_size - 2 * row->gap_size < size) row++;
    if (row == end || has_failed) return NULL;
    int64_t kept_for_wanted = is_wanted ? 0 : most_live_blocks / 4;
    if (__atomic_load_n(&live_blocks, __ATOMIC_RELAXED) >= most_live_blocks - kept_for_wanted) {
        coretrace_guard_table.has_run_out = true;
        return NULL;
    }
    struct coretrace_guarded_block *block = take(row, is_wanted);
    if (!block) return NULL;
    uint64_t slot = row->start + (uint64_t)(block - block_in(row, 0)) * row->slot_size,
             bytes = coretrace_whole_pages(size);
    uint64_t start = slot + (row->slot_size - bytes) / 2 / page_size * page_size;
    long error = has_guard_regions ? SYSTEM_CALL(SYS_madvise, start, bytes, REMOVE_GUARD)
                                   : SYSTEM_CALL(SYS_mprotect, start, bytes, PROT_READ | PROT_WRITE);
    if (error) {
        has_failed = true;
        return NULL;
    }
    if (!has_guard_regions) __atomic_fetch_add(&live_blocks, 1, __ATOMIC_RELAXED);
    block->pages_start = start;
    block->pages_end = start + bytes;
    block->is_wanted = is_wanted;
    block->uses++;
    return block;
}

/* Drops the block's pages, and makes them fault. If the system refuses, as after mlockall, the guard ends. */
void coretrace_close_slot(struct coretrace_guarded_block *block) {
    uint64_t start = block->pages_start, size = block->pages_end - start;
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
    long result = has_guard_regions ? SYSTEM_CALL(SYS_madvise, start, size, INSTALL_GUARD)
                                    : SYSTEM_CALL(SYS_mmap, start, size, PROT_NONE, flags, -1, 0);
    if (result < 0) {
        has_failed = true;
        return;
    }
    if (!has_guard_regions) __atomic_fetch_sub(&live_blocks, 1, __ATOMIC_RELAXED);
    __atomic_store_n(&block->state, CORETRACE_BLOCK_FREED, __ATOMIC_RELEASE);
    __atomic_fetch_add(&row_at(start)->freed, 1, __ATOMIC_RELAXED);
}
