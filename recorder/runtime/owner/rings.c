/* The threads' blocks. One goes from a live thread to the exited ones whose history is kept, then to the spares,
   and from there to a new thread. Each step takes the same time however many threads there are, and a program that
   keeps starting threads soon maps nothing more. Call with the lock held. */
#include "owner.h"

#define LEAST_SHRUNK_RING 16384
#define MOST_SPARES 64
#define MOST_SPARE_BYTES (16 * MIB) /* Of memory that their threads have touched. */
#define THREADS_FILED_AT_ONCE 16
#define CALLS_OF_IDLE_THREAD 32
#define THREADS_CHECKED_PER_MAPPING 2

uint64_t coretrace_live_threads;

static struct queues {
    struct coretrace_entry *first_exited, *last_exited, *first_spare;
    uint64_t exited, spares, spare_bytes;
    uint32_t next_to_check;
} queues;

/* Fills in a block for a new thread. The parts that a thread uses must already be zero. The magic number stays 0, so
   that readers ignore the block until it is live. */
void coretrace_format_block(const struct coretrace_entry *entry) {
    struct coretrace_thread *thread = entry->block;
    uint64_t ring_size = entry->ring_size;
    thread->header = (struct coretrace_block_header){0, CORETRACE_FORMAT_VERSION,
                                                     (uint32_t)coretrace_thread_size(ring_size), (uintptr_t)thread};
    thread->frames_offset = CORETRACE_THREAD_FRAMES;
    thread->frame_size = CORETRACE_FRAME_SIZE;
    thread->ring_offset = CORETRACE_THREAD_RING;
    thread->ring_size = ring_size;
    thread->ticks_per_second = coretrace_process->clocks[coretrace_process->current_clock & 1].ticks_per_second;
    thread->started_ticks = thread->refreshed_ticks = coretrace_ticks();
    thread->mask = ring_size - 1;
    thread->frames[0].sp = UINT64_MAX;
    thread->slow_offset = offsetof(struct coretrace_thread, slow_calls);
    thread->slow_capacity = CORETRACE_SLOW_CALLS;
    thread->marks_offset = offsetof(struct coretrace_thread, marks);
    thread->mark_capacity = CORETRACE_MARKS;
    thread->history_offset = coretrace_history_size() ? CORETRACE_THREAD_RING + (uint32_t)ring_size : 0;
    thread->tracks_offset =
        coretrace_settings.uses_perf ? CORETRACE_THREAD_RING + (uint32_t)ring_size + coretrace_history_size() : 0;
    thread->track_capacity = CORETRACE_TRACK_SAMPLES;
    thread->is_sampled = coretrace_settings.is_sampled;
    /* With a sampled clock, any short call may seem to be the slow one. */
    thread->slow_us = thread->is_sampled ? 0 : (uint32_t)coretrace_settings.slow_us;
    thread->needs_attention = true;
}

static void count_room(int64_t sign, uint64_t ring_size) {
    coretrace_room_taken.bytes += sign * coretrace_thread_size(ring_size);
    coretrace_room_taken.mappings += sign * BLOCK_MAPPINGS;
}

static uint64_t bytes_left(void) {
    struct coretrace_room share = coretrace_share(), taken = coretrace_room_taken;
    return taken.mappings + BLOCK_MAPPINGS > share.mappings || taken.bytes > share.bytes ? 0
                                                                                         : share.bytes - taken.bytes;
}

static struct coretrace_entry *map_ring(uint64_t ring_size) {
    struct coretrace_entry *entry = coretrace_new_entry();
    if (!entry) return NULL;
    struct coretrace_thread *block = coretrace_map_block(0, coretrace_thread_size(ring_size));
    if (!block) {
        coretrace_free_entry(entry);
        return NULL;
    }
    entry->ring_size = (uint32_t)ring_size;
    __atomic_store_n(&entry->block, block, __ATOMIC_RELEASE);
    count_room(1, ring_size);
    return entry;
}

/* The entry is cleared before the block is unmapped, so that a child that is forked in between finds no entry with an
   unmapped block. */
static void unmap_ring(struct coretrace_entry *entry) {
    struct coretrace_thread *block = entry->block;
    uint64_t ring_size = entry->ring_size;
    block->header.magic = 0;
    coretrace_unfile_thread(entry);
    coretrace_free_entry(entry);
    coretrace_unmap_block(block, coretrace_thread_size(ring_size));
    count_room(-1, ring_size);
}

static struct coretrace_entry *take_spare(void) {
    struct coretrace_entry *entry = queues.first_spare;
    if (!entry) return NULL;
    queues.first_spare = entry->next_in_queue;
    queues.spares--;
    queues.spare_bytes -= entry->touched_bytes;
    return entry;
}

void coretrace_drop_spare_rings(void) {
    while (queues.first_spare) unmap_ring(take_spare());
}

static void spare_or_unmap(struct coretrace_entry *entry) {
    struct coretrace_block_header *header = &entry->block->header;
    bool is_intact = header->magic == CORETRACE_THREAD_MAGIC && header->size == coretrace_thread_size(entry->ring_size);
    struct coretrace_part parts[MAX_PARTS];
    size_t count = is_intact ? coretrace_used_parts(header, parts) : 0;
    uint64_t touched = 0;
    for (size_t i = 0; i < count; i++) touched += parts[i].size;
    if (!is_intact || entry->ring_size != coretrace_settings.ring_size || queues.spares == MOST_SPARES ||
        queues.spare_bytes + touched > MOST_SPARE_BYTES) {
        unmap_ring(entry);
        return;
    }
    __atomic_store_n(&header->magic, 0, __ATOMIC_SEQ_CST);
    for (size_t i = 0; i < count; i++) memset((char *)header + parts[i].start, 0, parts[i].size);
    entry->state = ENTRY_SPARE;
    entry->next_in_queue = queues.first_spare;
    queues.first_spare = entry;
    queues.spares++;
    queues.spare_bytes += touched;
    entry->touched_bytes = (uint32_t)touched;
}

/* Keeps an exited thread's history, and gives up the oldest such history if there are too many. The thread must no
   longer write to its block. */
void coretrace_retire_ring(struct coretrace_entry *entry) {
    coretrace_close_perf(entry->block);
    coretrace_take_back_signal_stack(entry);
    entry->block->exited_ticks = coretrace_ticks();
    entry->state = ENTRY_EXITED;
    coretrace_live_threads--;
    entry->next_in_queue = NULL;
    *(queues.exited++ ? &queues.last_exited->next_in_queue : &queues.first_exited) = entry;
    queues.last_exited = entry;
    if (queues.exited <= coretrace_settings.exited_threads) return;

    struct coretrace_entry *oldest = queues.first_exited;
    queues.first_exited = oldest->next_in_queue;
    queues.exited--;
    coretrace_unlist(oldest);
    coretrace_process->idle_threads_outside_file -= oldest->is_idle;
    spare_or_unmap(oldest);
    coretrace_process->threads_forgotten++;
}

/* A thread exits unannounced if it leaves by a system call, or makes its first call after its key destructors. */
static void look_for_silent_exits(void) {
    for (int i = 0; i < THREADS_CHECKED_PER_MAPPING && coretrace_table->used > 0; i++) {
        struct coretrace_entry *entry = &coretrace_table->entries[queues.next_to_check++ % coretrace_table->used];
        if (entry->state == ENTRY_LIVE && coretrace_is_gone(entry->tid)) coretrace_retire_ring(entry);
    }
}

/* Near the end of the recorder's share, rings shrink, so that more threads get one. */
static struct coretrace_entry *map_ring_that_fits(void) {
    uint64_t left = bytes_left(), ring_size = coretrace_settings.ring_size;
    while (ring_size > LEAST_SHRUNK_RING && coretrace_thread_size(ring_size) > left / 2) ring_size /= 2;
    struct coretrace_entry *entry = coretrace_thread_size(ring_size) <= left ? map_ring(ring_size) : NULL;
    if (entry && ring_size < coretrace_settings.ring_size) coretrace_process->rings_shrunk++;
    return entry;
}

/* Lists the block as the calling thread's. */
void coretrace_make_live(struct coretrace_entry *entry) {
    struct coretrace_thread *thread = entry->block;
    thread->thread_pointer = entry->thread_pointer = (uintptr_t)__builtin_thread_pointer();
    thread->tid = entry->tid = coretrace_tid();
    __atomic_store_n(&thread->header.magic, CORETRACE_THREAD_MAGIC, __ATOMIC_RELEASE);
    coretrace_file_thread(entry);
    entry->state = ENTRY_LIVE;
    coretrace_enlist(entry);
    coretrace_live_threads++;
}

/* An empty block for the calling thread, or null. */
struct coretrace_entry *coretrace_take_ring(void) {
    if (!queues.first_spare) look_for_silent_exits();
    struct coretrace_entry *entry = queues.first_spare ? take_spare() : map_ring_that_fits();
    if (!entry) return NULL;
    coretrace_format_block(entry);
    bool is_one_of_many = coretrace_live_threads >= THREADS_FILED_AT_ONCE && coretrace_file_path()[0];
    entry->is_idle = is_one_of_many && !entry->file_slot && coretrace_await_file(entry->block, CALLS_OF_IDLE_THREAD);
    coretrace_process->idle_threads_outside_file += entry->is_idle;
    coretrace_make_live(entry);
    /* A thread that was alone must stop estimating the times of its allocations and releases. */
    if (entry->older && !entry->older->older) coretrace_refresh_histories();
    return entry;
}

/* Copies a thread's block to one with a ring of another size, with as many of the newest events as fit. A reader takes
   the empty slots before them for history that was overwritten. */
static void carry_over(const struct coretrace_thread *old, struct coretrace_thread *thread) {
    struct coretrace_block_header header = thread->header;
    uint64_t ring_size = thread->ring_size;
    uint32_t tracks_offset = thread->tracks_offset, history_offset = thread->history_offset;
    struct coretrace_part parts[MAX_PARTS];
    for (size_t i = 0, count = coretrace_used_parts(&old->header, parts); i < count; i++) {
        uint64_t start = parts[i].start, ring_end = CORETRACE_THREAD_RING + old->ring_size;
        if (start >= CORETRACE_THREAD_RING && start < ring_end) continue;
        /* What follows the ring moves with its end. */
        memcpy((char *)thread + (start < ring_end ? start : start - old->ring_size + ring_size),
               (const char *)old + start, parts[i].size);
    }
    thread->tracks_offset = tracks_offset;
    thread->history_offset = history_offset;
    thread->header = header;
    thread->ring_size = ring_size;
    thread->mask = ring_size - 1;
    uint64_t kept = coretrace_least(coretrace_least(old->ring_size, ring_size), old->written - old->kept_from);
    /* Past one lap, so that a ring that has lost events still counts as wrapped. */
    if (old->written > kept) thread->written = ring_size + kept;
    thread->kept_from = thread->written - kept;
    for (uint64_t back = CORETRACE_EVENT_SIZE; back <= kept; back += CORETRACE_EVENT_SIZE) {
        thread->ring[((thread->written - back) & thread->mask) / CORETRACE_EVENT_SIZE] =
            old->ring[((old->written - back) & old->mask) / CORETRACE_EVENT_SIZE];
    }
}

/* Moves the calling thread to a new block. */
bool coretrace_resize_ring(struct coretrace_entry *old, uint64_t ring_size) {
    struct coretrace_entry *entry = coretrace_thread_size(ring_size) <= bytes_left() ? map_ring(ring_size) : NULL;
    if (!entry) return false;
    coretrace_format_block(entry);
    carry_over(old->block, entry->block);
    entry->signal_stack = old->signal_stack;
    coretrace_make_live(entry);
    coretrace_set_own_entry(entry);
    coretrace_live_threads--;
    coretrace_unlist(old);
    unmap_ring(old);
    return true;
}

/* For a child: unmaps every block but the inherited ones, and writes to none, since they may be the parent's too. */
void coretrace_forget_rings(void) {
    queues = (struct queues){0};
    coretrace_live_threads = 0;
    coretrace_room_taken = (struct coretrace_room){0};
    coretrace_empty_lists();
    FOR_EACH_ENTRY(entry) {
        if (entry->state == ENTRY_INHERITED) {
            count_room(1, entry->ring_size);
            continue;
        }
        if (entry->block) coretrace_unmap_block(entry->block, coretrace_thread_size(entry->ring_size));
        coretrace_free_entry(entry);
    }
}
