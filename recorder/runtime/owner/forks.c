/* A child keeps the history of the thread that forked, in memory and then in a file of its own.

   A fork through libc runs the handlers here. A raw fork or clone system call runs none, so the child is adopted
   when it first takes the lock. That may be in a new thread, which cannot tell whose block is still in use. */
#include "owner.h"

#include <sys/mman.h>

/* A block in a file is shared with the child, so the parent copies it first. This bounds the time that takes. */
#define MOST_EVENT_BYTES_COPIED ((uint64_t)256 * 1024)

/* The same where the file is put off. A shell or a runner forks often, and few of its children need its past. */
#define MOST_EVENT_BYTES_COPIED_BY_TOOL ((uint64_t)16 * 1024)
#define CALLS_BEFORE_EXEC 2048

/* Room in a file takes about a millisecond for each MiB, which a child that soon execs should not wait for. */
#define LARGEST_RING_FILED_AT_ONCE (16 * MIB)

/* How many calls of coretrace_pause are in force. The registry has a copy, but a child of a raw fork may find a count
   there that its parent wrote after the fork. */
int32_t coretrace_pauses;

bool coretrace_has_forked;
static bool has_inherited_threads;

bool coretrace_has_inherited_threads(void) { return __atomic_load_n(&has_inherited_threads, __ATOMIC_RELAXED); }

static void *take(void **copy) { return __atomic_exchange_n(copy, NULL, __ATOMIC_SEQ_CST); }

static bool unshare_registry(struct coretrace_entry *own) {
    if (!coretrace_registry_is_shared()) return true;
    void *copy = own ? take(&own->process_copy) : NULL;
    return coretrace_restore_copy(copy ? copy : coretrace_copy_block(&coretrace_process->header, 0));
}

/* Gives a child a private block in place of one that is mapped from its parent's file. Without a copy from the moment
   of the fork, the block starts empty, since the parent may have written to it since. */
static bool unshare_block(struct coretrace_entry *entry, bool is_own) {
    if (!entry->is_shared) return true;
    entry->is_shared = false;
    if (is_own && coretrace_restore_copy(take(&entry->thread_copy))) return true;
    size_t size = coretrace_thread_size(entry->ring_size);
    if (!coretrace_may_read_counter()) return false;
    if (!coretrace_map(entry->block, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))
        return false;
    coretrace_format_block(entry);
    coretrace_process->problems |= CORETRACE_PAST_IS_LOST;
    return true;
}

/* Keeps a block that the child's surviving thread may be using. Its magic number is cleared, so that readers pass over
   it until that thread claims it. */
static bool inherit(struct coretrace_entry *entry, bool is_own) {
    if (!unshare_block(entry, is_own)) return false;
    entry->state = ENTRY_INHERITED;
    entry->is_idle = false;
    entry->is_filed_late = coretrace_settings.folder[0] && entry->ring_size > LARGEST_RING_FILED_AT_ONCE;
    if (entry->is_filed_late && coretrace_may_read_counter()) entry->block->refreshed_ticks = coretrace_ticks();
    entry->block->header.magic = 0;
    has_inherited_threads = true;
    coretrace_forget_perf(entry->block);
    coretrace_close_fast_path(entry->block);
    return true;
}

/* Stops all recording in a child that cannot stop sharing its parent's blocks. With the fixed offset cleared, every
   hook asks the owner for its block, and gets none. */
static void cut_off(void) {
    coretrace_is_cut_off = true;
    coretrace_settings.local_offset = 0;
    coretrace_table->used = 0;
    coretrace_set_own_entry(NULL);
}

/* Frees a child's entries, except those that its surviving thread may be using. Other threads may have been changing
   the table at the fork, so the table's links are rebuilt and not followed. */
static bool sort_out_threads(struct coretrace_entry *own) {
    bool is_survivor = own || coretrace_tid() == coretrace_process->pid;
    FOR_EACH_ENTRY(entry) {
        bool may_be_in_use = is_survivor
                                 ? entry == own
                                 : entry->block && (entry->state == ENTRY_LIVE || entry->state == ENTRY_INHERITED);
        if (may_be_in_use && !inherit(entry, entry == own)) return false;
        if (!may_be_in_use) entry->state = ENTRY_FREE;
        coretrace_drop_copy(take(&entry->process_copy));
        coretrace_drop_copy(take(&entry->thread_copy));
    }
    coretrace_forget_rings();
    coretrace_drop_unused_signal_stacks();
    return true;
}

static void reset_registry(void) {
    struct coretrace_process *process = coretrace_process;
    long pid = SYSTEM_CALL(SYS_getpid);
    process->pid = pid > 0 ? (uint32_t)pid : coretrace_tid();
    process->threads = NULL;
    process->threads_forgotten = process->threads_outside_file = process->threads_without_ring = process->rings_shrunk =
        0;
    process->idle_threads_outside_file = 0;
    process->problems &= ~(uint32_t)CORETRACE_ENDED;
    process->crash = (struct coretrace_crash){0};
    if (process->death.crash_pc) process->death = (struct coretrace_death){0};
    process->stop = CORETRACE_NO_STOP;
    process->pauses = coretrace_pauses;
}

static void adopt_child(struct coretrace_entry *own) {
    bool is_apart = !coretrace_is_cut_off && unshare_registry(own);
    bool was_only_watched = coretrace_settings.only_watches && coretrace_table->used == 0;
    coretrace_forget_file();
    coretrace_wants_file = was_only_watched && coretrace_settings.folder[0];
    coretrace_has_forked = false;
    if (is_apart) reset_registry();
    if (!is_apart || !sort_out_threads(own)) cut_off();
    coretrace_adopt_switches();
    coretrace_inherit_lessons();
    coretrace_read_time_namespace();
    coretrace_set_new_child(false);
}

/* Takes the lock, and makes sure that what it guards is this process's. */
void coretrace_lock_process(uint64_t *saved) {
    bool may_have_inherited = coretrace_is_new_child() || coretrace_has_inherited_threads();
    /* Before the lock, since the first use of a library's thread-local storage allocates. */
    struct coretrace_entry *own = may_have_inherited ? coretrace_own_entry() : NULL;
    coretrace_lock(saved);
    if (coretrace_is_new_child()) adopt_child(own);
    if (own && own->state == ENTRY_INHERITED && !coretrace_is_cut_off) {
        coretrace_make_live(own);
        has_inherited_threads = false;
    }
}

static void prepare(void) {
    if (!coretrace_settings.folder[0] || coretrace_is_only_watched()) return;
    coretrace_has_forked = true;
    int saved = errno;
    struct coretrace_entry *own = coretrace_this_thread() ? coretrace_own_entry() : NULL;
    if (own && coretrace_registry_is_shared()) own->process_copy = coretrace_copy_block(&coretrace_process->header, 0);
    uint64_t most_bytes = coretrace_puts_file_off ? MOST_EVENT_BYTES_COPIED_BY_TOOL : MOST_EVENT_BYTES_COPIED;
    if (own && own->is_shared) own->thread_copy = coretrace_copy_block(&own->block->header, most_bytes);
    errno = saved;
}

static void in_parent(void) {
    struct coretrace_entry *own = coretrace_settings.folder[0] ? coretrace_own_entry() : NULL;
    if (!own) return;
    coretrace_drop_copy(take(&own->process_copy));
    coretrace_drop_copy(take(&own->thread_copy));
}

static void in_child(void) {
    if (coretrace_tid_from_libc() == 1) coretrace_unwatch_spared_signals();
    /* A process that is only watched makes no system call of ours until it dies. */
    if (coretrace_is_only_watched()) return coretrace_set_new_child(true);
    int saved = errno;
    /* A traced handler of the program's may have come first, and the child is then adopted already. */
    if (coretrace_is_new_child() || coretrace_process->pid != coretrace_tid()) {
        coretrace_set_new_child(true);
        uint64_t mask;
        coretrace_lock_process(&mask);
        coretrace_unlock(&mask);
    }
    /* The child's file is not made before its first call, since most children exec at once. A child of a raw fork never
       gets here and so has no file: it often ends by a raw exit, which would leave the file behind as a kill does. */
    if (!coretrace_is_cut_off && !coretrace_file_path()[0]) {
        struct coretrace_thread *own = coretrace_puts_file_off ? coretrace_local()->thread : NULL;
        if (!own || !coretrace_await_file(own, CALLS_BEFORE_EXEC)) coretrace_want_file();
    }
    errno = saved;
}

void coretrace_watch_forks(void) { pthread_atfork(prepare, in_parent, in_child); }

/* Runs the fork handlers around `_Fork`, which runs none. In a static program, `fork` calls `_Fork` through the wrapper
   too, and the copies that `prepare` has already made show that. */
pid_t coretrace_fork_with(pid_t (*real)(void)) {
    const struct coretrace_entry *own = coretrace_own_entry();
    if (own && (own->process_copy || own->thread_copy)) return real();
    prepare();
    pid_t child = real();
    (child == 0 ? in_child : in_parent)();
    return child;
}
