/* The file in CORETRACE_DIR that holds the blocks, so that they outlive the process.
   Whatever fails here leaves a block in ordinary memory, and the program none the wiser. */
#include "owner.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#define MAX_SLOTS (1 << 15)

static char path[sizeof coretrace_settings.folder + 40];
static bool registry_is_shared;

static struct slots {
    uint64_t bytes_taken;
    uint32_t taken_below; /* Slots 1 to this one are all taken. */
    uint32_t highest;     /* No higher one has ever been. */
} slots;
static bool slot_is_taken[MAX_SLOTS] MOSTLY_UNUSED;

bool coretrace_wants_file;

/* Set in an installed program under `coretrace run`. Most such processes record no call, and most of their children
   exec at once. Their crashes and hangs are read without a file. */
bool coretrace_puts_file_off;

/* Leaves a thread out of the file until it has made this many calls, so that an idle or short-lived one takes no room
   there. Returns false if it may not wait: only the budget counts calls, and without `coretrace run` the file is all
   that a kill leaves. */
bool coretrace_await_file(struct coretrace_thread *thread, int32_t calls) {
    if (!coretrace_budget || !coretrace_settings.supervisor[0]) return false;
    thread->awaits_file = true;
    thread->calls_left = calls;
    thread->refreshed_ticks = coretrace_ticks();
    return true;
}

static char *append_number(char *text, char separator, uint64_t number) {
    *text++ = separator;
    uint64_t place = 1;
    while (number / place >= 10) place *= 10;
    for (; place; place /= 10) *text++ = (char)('0' + number / place % 10);
    return text;
}

/* Creates the ring file and locks it, which tells readers that the process lives. The lock lasts while anything refers
   to the open file, and a mapping is used for that: unlike a descriptor, no program closes it, no child inherits it,
   and it ends exactly when the process dies or execs. */
static bool create(void) {
    char *end = stpcpy(path, coretrace_settings.folder);
    end = append_number(append_number(end, '/', coretrace_process->pid), '-', coretrace_ticks());
    memcpy(end, ".ctr", sizeof ".ctr");
    long file = MAY_CALL(SYS_unlinkat, AT_FDCWD, path) ? coretrace_open(path, O_RDWR | O_CREAT | O_EXCL) : -EPERM;
    if (file < 0) {
        path[0] = 0;
        return false;
    }
    long holder = SYSTEM_CALL(SYS_mmap, NULL, 1, PROT_NONE, MAP_SHARED, file, 0);
    bool is_locked = holder >= 0 && SYSTEM_CALL(SYS_flock, file, LOCK_EX) == 0 &&
                     SYSTEM_CALL(SYS_madvise, holder, 1, MADV_DONTFORK) == 0;
    SYSTEM_CALL(SYS_close, file);
    return is_locked;
}

/* The room is claimed first, and in full: a write to a mapping of a full disk would kill the program. */
static bool move_to_file(struct coretrace_block_header *block, uint64_t size, uint64_t offset) {
    if (!coretrace_file_may_grow_to(offset + size)) return false;
    long file = coretrace_open(path, O_RDWR | O_NOFOLLOW);
    if (file < 0) return false;
    bool has_room = coretrace_file_has_room(file, slots.bytes_taken, size) &&
                    SYSTEM_CALL(SYS_fallocate, file, 0, offset, size) == 0;
    bool is_moved = has_room && coretrace_write_block(file, block, offset) == 0 &&
                    coretrace_map(block, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
    SYSTEM_CALL(SYS_close, file);
    if (is_moved) slots.bytes_taken += size;
    return is_moved;
}

bool coretrace_registry_is_shared(void) { return registry_is_shared; }

const char *coretrace_file_path(void) { return path; }

/* A slot fits a ring of the usual size. A larger one takes several. */
static uint64_t slot_size(void) { return coretrace_whole_pages(coretrace_thread_size(coretrace_settings.ring_size)); }

static uint32_t slots_of(const struct coretrace_entry *entry) {
    return (uint32_t)((coretrace_thread_size(entry->ring_size) + slot_size() - 1) / slot_size());
}

void coretrace_file_thread(struct coretrace_entry *entry) {
    if (!path[0] || entry->file_slot) return;
    if (entry->is_idle) return;
    while (slots.taken_below + 1 < MAX_SLOTS && slot_is_taken[slots.taken_below + 1]) slots.taken_below++;
    uint32_t count = slots_of(entry), first = slots.taken_below + 1;
    for (uint32_t slot = first; slot < first + count && slot < MAX_SLOTS; slot++) {
        if (slot_is_taken[slot]) first = slot + 1;
    }
    uint64_t offset = coretrace_whole_pages(sizeof *coretrace_process) + (first - 1) * slot_size();
    if (entry->is_filed_late || first + count > MAX_SLOTS ||
        !move_to_file(&entry->block->header, coretrace_thread_size(entry->ring_size), offset)) {
        coretrace_process->threads_outside_file++;
        return;
    }
    if (first + count > slots.highest) slots.highest = first + count;
    memset(slot_is_taken + first, true, count);
    entry->file_slot = first;
    entry->is_shared = true;
}

/* Gives the block's room back to the file system. Slots that cannot be emptied in that way are not used again. */
void coretrace_unfile_thread(struct coretrace_entry *entry) {
    uint64_t size = coretrace_thread_size(entry->ring_size);
    if (entry->file_slot && SYSTEM_CALL(SYS_madvise, entry->block, size, MADV_REMOVE) == 0) {
        memset(slot_is_taken + entry->file_slot, false, slots_of(entry));
        if (entry->file_slot <= slots.taken_below) slots.taken_below = entry->file_slot - 1;
        slots.bytes_taken -= size;
    }
    entry->file_slot = 0;
}

static void file_thread(struct coretrace_entry *entry, void *unused) {
    (void)unused;
    coretrace_file_thread(entry);
}

static void forget_slots(void) {
    memset(slot_is_taken, false, slots.highest);
    slots = (struct slots){0};
    FOR_EACH_ENTRY(entry) entry->file_slot = 0;
}

/* The file is made at the thread's next call. */
void coretrace_want_file(void) {
    __atomic_fetch_and(&coretrace_process->problems, ~(uint32_t)CORETRACE_ENDED, __ATOMIC_RELAXED);
    if (path[0]) return; /* An exec has failed, and the file is still there. */
    coretrace_wants_file = coretrace_settings.folder[0];
    if (coretrace_wants_file && coretrace_local()->thread) coretrace_close_fast_path(coretrace_local()->thread);
}

/* Call with the lock held. The ring of every other live thread must be marked to be filed late. */
void coretrace_open_file(void) {
    forget_slots();
    coretrace_remove_ended_files(0);
    if (create() && move_to_file(&coretrace_process->header, sizeof *coretrace_process, 0)) {
        registry_is_shared = true;
        coretrace_for_each_thread(file_thread, NULL);
        return;
    }
    if (path[0]) SYSTEM_CALL(SYS_unlinkat, AT_FDCWD, path, 0);
    path[0] = 0;
    coretrace_process->problems |= CORETRACE_BAD_DIR;
}

/* Returns false if there is no file. A child may share this memory, or the registry, with a parent whose file must
   stay. */
bool coretrace_mark_file_ended(void) {
    if (!path[0] || coretrace_is_new_child() || coretrace_process->pid != coretrace_pid()) return false;
    __atomic_fetch_or(&coretrace_process->problems, CORETRACE_ENDED, __ATOMIC_RELAXED);
    return true;
}

/* Marks the file as ended before removing it, so that the mark remains if the process has lost the right to remove the
   file. */
bool coretrace_remove_file(void) {
    if (!coretrace_mark_file_ended()) return false;
    if (!coretrace_settings.keeps_file && SYSTEM_CALL(SYS_unlinkat, AT_FDCWD, path, 0) == 0) path[0] = 0;
    return true;
}

/* Makes a forked child forget its parent's file, without touching the file. */
void coretrace_forget_file(void) {
    path[0] = 0;
    registry_is_shared = coretrace_wants_file = false;
    forget_slots();
}
