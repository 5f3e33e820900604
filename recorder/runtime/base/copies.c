/* Copies of blocks, in memory and in files. Only the parts that are in use are touched, so that a copy costs
   what the block holds and not what it has room for. */
#include "base.h"

#include <sys/mman.h>

#include "../../history_layout.h"

static uint64_t bytes_of_events(const struct coretrace_thread *thread) {
    return coretrace_least(thread->written - thread->kept_from, thread->ring_size);
}

/* How many bytes of the thread's history are in use. The counts are read from `block`, since `head` may be a copy of
   only the block's start. */
static uint64_t bytes_of_history(const struct coretrace_thread *head, const void *block) {
    const struct coretrace_thread_history *history = (const void *)((const char *)block + head->history_offset);
    if (!head->history_offset || head->history_offset + sizeof *history > head->header.size || !history->started_ticks)
        return 0;
    return history->heap_laps ? sizeof *history
                              : offsetof(struct coretrace_thread_history, heap) +
                                    (history->next_heap_event + 1ULL) * sizeof *history->heap;
}

static size_t list_thread_parts(const struct coretrace_thread *thread, const void *block,
                                struct coretrace_part *parts) {
    uint64_t events = bytes_of_events(thread), oldest = (thread->written - events) & thread->mask;
    uint64_t until_end = coretrace_least(events, thread->ring_size - oldest);
    size_t count = 0;
    /* A hook fills the frame above the top before it moves the top. */
    parts[count++] = (struct coretrace_part){
        0, CORETRACE_THREAD_FRAMES + coretrace_least(thread->top + 2 * sizeof *thread->frames, sizeof thread->frames)};
    parts[count++] = (struct coretrace_part){offsetof(struct coretrace_thread, slow_calls),
                                             coretrace_least(thread->slow_written, CORETRACE_SLOW_CALLS) *
                                                 sizeof *thread->slow_calls};
    parts[count++] =
        (struct coretrace_part){offsetof(struct coretrace_thread, marks),
                                coretrace_least(thread->marks_written, CORETRACE_MARKS) * sizeof *thread->marks};
    parts[count++] = (struct coretrace_part){CORETRACE_THREAD_RING + oldest, until_end};
    parts[count++] = (struct coretrace_part){CORETRACE_THREAD_RING, events - until_end};
    parts[count++] = (struct coretrace_part){thread->history_offset, bytes_of_history(thread, block)};
    if (thread->has_tried_perf)
        parts[count++] =
            (struct coretrace_part){thread->tracks_offset, CORETRACE_TRACKS * sizeof(struct coretrace_track)};
    return count;
}

/* Lists a block's used parts, and clips them to its size in case a wild write has changed its fields. `head` is the
   block's start, or a copy of that. */
static size_t list_parts(const struct coretrace_block_header *head, const void *block, struct coretrace_part *parts) {
    size_t count = 1;
    if (head->magic == CORETRACE_THREAD_MAGIC) {
        count = list_thread_parts((const void *)head, block, parts);
    } else {
        const struct coretrace_process *process = (const void *)head;
        parts[0] = (struct coretrace_part){0, offsetof(struct coretrace_process, modules) +
                                                  process->module_count * sizeof *process->modules};
        parts[count++] = (struct coretrace_part){offsetof(struct coretrace_process, switched),
                                                 process->switched_count * sizeof *process->switched};
        parts[count++] = (struct coretrace_part){offsetof(struct coretrace_process, death), sizeof process->death};
        if (process->guard_offset)
            parts[count++] = (struct coretrace_part){process->guard_offset, sizeof process->guard};
    }
    for (struct coretrace_part *part = parts; part < parts + count; part++) {
        part->start = coretrace_least(part->start, head->size);
        part->size = coretrace_least(part->size, head->size - part->start);
    }
    return count;
}

/* Fills up to MAX_PARTS, and returns how many. */
size_t coretrace_used_parts(const struct coretrace_block_header *block, struct coretrace_part *parts) {
    return list_parts(block, block, parts);
}

/* A ring that has lost events must count as wrapped. A reader takes its empty slots for history that was
   overwritten. */
static void keep_newest_events(struct coretrace_thread *thread, uint64_t bytes) {
    if (bytes_of_events(thread) <= bytes) return;
    if (thread->written <= thread->ring_size) thread->written += thread->ring_size;
    thread->kept_from = thread->written - bytes;
}

/* Copies a block to a new private mapping, with at most `most_event_bytes` of a thread's newest events. Null if there
   is no memory for it. */
void *coretrace_copy_block(const struct coretrace_block_header *block, uint64_t most_event_bytes) {
    char *copy =
        coretrace_map(NULL, block->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!copy) return NULL;
    /* The block's thread may still be finishing a hook, so the parts are those that the copied counts call for. */
    const size_t head = CORETRACE_THREAD_FRAMES;
    memcpy(copy, block, head);
    if (block->magic == CORETRACE_THREAD_MAGIC) keep_newest_events((void *)copy, most_event_bytes);
    struct coretrace_part parts[MAX_PARTS];
    for (size_t i = 0, count = list_parts((void *)copy, block, parts); i < count; i++) {
        uint64_t start = parts[i].start < head ? head : parts[i].start, end = parts[i].start + parts[i].size;
        if (start < end) memcpy(copy + start, (const char *)block + start, end - start);
    }
    return copy;
}

void coretrace_drop_copy(struct coretrace_block_header *copy) {
    if (copy) SYSTEM_CALL(SYS_munmap, copy, copy->size);
}

/* Puts a copy in the place of its block. Returns whether it could; the copy is gone either way. */
bool coretrace_restore_copy(struct coretrace_block_header *copy) {
    if (!copy) return false;
    char *place = (char *)copy->address;
    if (SYSTEM_CALL(SYS_mremap, copy, copy->size, copy->size, MREMAP_MAYMOVE | MREMAP_FIXED, place) >= 0) return true;
    /* A sandbox may allow mmap and not mremap. */
    bool is_mapped =
        coretrace_map(place, copy->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    struct coretrace_part parts[MAX_PARTS];
    for (size_t i = 0, count = is_mapped ? coretrace_used_parts(copy, parts) : 0; i < count; i++) {
        memcpy(place + parts[i].start, (const char *)copy + parts[i].start, parts[i].size);
    }
    coretrace_drop_copy(copy);
    return is_mapped;
}

/* Writes only the block's used parts, so the file must already have zeros at `offset`. Returns 0, or a negative errno
   value. */
long coretrace_write_block(long file, const struct coretrace_block_header *block, uint64_t offset) {
    struct coretrace_part parts[MAX_PARTS];
    for (size_t i = 0, count = coretrace_used_parts(block, parts); i < count; i++) {
        if (!parts[i].size) continue;
        long written = SYSTEM_CALL(SYS_pwrite64, file, (const char *)block + parts[i].start, parts[i].size,
                                   offset + parts[i].start);
        if (written != (long)parts[i].size) return written < 0 ? written : -ENOSPC;
    }
    return 0;
}
