/* The owner's table of blocks, and the list of threads that the registry leads a reader to. Call with the lock held. */
#include "owner.h"

#include "../../history_layout.h"

#define TABLE_MAGIC 0x6c6261746374c0deULL
#define MAX_ENTRIES 32768

/* Set in a forked child that could not stop sharing its parent's blocks. Such a child records nothing. */
bool coretrace_is_cut_off;

struct coretrace_table *coretrace_table;
static struct coretrace_entry *newest, *first_free;

bool coretrace_start_table(void) {
    uint32_t capacity = (uint32_t)coretrace_least(coretrace_share().mappings / BLOCK_MAPPINGS, MAX_ENTRIES);
    coretrace_table =
        coretrace_map_block(TABLE_MAGIC, sizeof *coretrace_table + capacity * sizeof(struct coretrace_entry));
    if (coretrace_table) coretrace_table->capacity = capacity;
    return coretrace_table;
}

/* Null if the table is full. */
struct coretrace_entry *coretrace_new_entry(void) {
    struct coretrace_entry *entry = first_free;
    if (entry)
        first_free = entry->next_in_queue;
    else if (coretrace_table->used < coretrace_table->capacity)
        entry = &coretrace_table->entries[coretrace_table->used++];
    return entry;
}

void coretrace_free_entry(struct coretrace_entry *entry) {
    *entry = (struct coretrace_entry){.next_in_queue = first_free};
    first_free = entry;
}

/* Null for a thread that is not recorded. It needs no lock. */
struct coretrace_entry *coretrace_own_entry(void) {
    uint32_t place = coretrace_local()->entry;
    return place ? &coretrace_table->entries[place - 1] : NULL;
}

/* From now on, the calling thread's hooks write to this entry's block, or nowhere. */
void coretrace_set_own_entry(struct coretrace_entry *entry) {
    struct coretrace_local *local = coretrace_local();
    local->attach_tried = true;
    local->entry = entry ? (uint32_t)(entry - coretrace_table->entries) + 1 : 0;
    SIGNAL_FENCE();
    local->thread = entry ? entry->block : NULL;
}

void coretrace_enlist(struct coretrace_entry *entry) {
    entry->newer = NULL;
    entry->older = newest;
    if (newest) newest->newer = entry;
    entry->block->next = newest ? newest->block : NULL;
    newest = entry;
    __atomic_store_n(&coretrace_process->threads, entry->block, __ATOMIC_RELEASE);
}

void coretrace_unlist(struct coretrace_entry *entry) {
    struct coretrace_entry *newer = entry->newer, *older = entry->older;
    if (older) older->newer = newer;
    *(newer ? &newer->older : &newest) = older;
    __atomic_store_n(newer ? &newer->block->next : &coretrace_process->threads, older ? older->block : NULL,
                     __ATOMIC_RELEASE);
}

/* Forgets the list of threads and the free entries in a forked child, since another thread may have been changing their
   links at the fork. */
void coretrace_empty_lists(void) { newest = first_free = NULL; }

/* Whether the thread has certainly exited. If the registry has another process's pid, as in a vfork child, the answer
   is no: the kernel would deny that any of these threads exists. */
bool coretrace_is_gone(uint32_t tid) {
    long pid = SYSTEM_CALL(SYS_getpid);
    return pid == coretrace_process->pid && SYSTEM_CALL(SYS_tgkill, pid, tid, 0) == -ESRCH;
}

/* Visits the threads that are alive or remembered. After a crash nothing can be trusted, so it checks each block. */
void coretrace_for_each_thread(void (*visit)(struct coretrace_entry *, void *), void *context) {
    if (!coretrace_is_block(coretrace_table, TABLE_MAGIC)) return;
    FOR_EACH_ENTRY(entry) {
        bool is_listed = entry->state == ENTRY_LIVE || entry->state == ENTRY_EXITED;
        if (is_listed && coretrace_is_block(entry->block, CORETRACE_THREAD_MAGIC)) visit(entry, context);
    }
}

/* The entry's thread may be opening its fast path at this moment, without the lock. Setting `needs_attention` once more
   at the end makes it notice and try again. */
static void close_fast_path(struct coretrace_entry *entry, void *unused) {
    (void)unused;
    __atomic_store_n(&entry->block->needs_attention, true, __ATOMIC_SEQ_CST);
    coretrace_close_fast_path(entry->block);
    __atomic_store_n(&entry->block->needs_attention, true, __ATOMIC_SEQ_CST);
}

void coretrace_close_fast_paths(void) { coretrace_for_each_thread(close_fast_path, NULL); }

static void refresh_history(struct coretrace_entry *entry, void *unused) {
    (void)unused;
    struct coretrace_thread_history *history =
        (void *)((char *)entry->block + CORETRACE_THREAD_RING + entry->ring_size);
    if (coretrace_history_size() && history->written) history->written = 0;
}

/* Makes each thread's history look at the thread anew before its next note. */
void coretrace_refresh_histories(void) { coretrace_for_each_thread(refresh_history, NULL); }
