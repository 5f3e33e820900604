/* The file in CORETRACE_DIR that holds the blocks, so that they outlive the process.
   Whatever fails here leaves a block in ordinary memory, and the program none the wiser. */
#include "owner.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#define MAX_SLOTS (1 << 17)

static char path[sizeof coretrace_settings.folder + 40];
static bool slot_is_taken[MAX_SLOTS];

/* A lock lasts while anything refers to its open file. This mapping does, and unlike a descriptor no program
   closes it, no child inherits it, and it ends exactly when the process dies or execs. */
static void *lock_holder;

static char *append_number(char *text, char separator, uint64_t number) {
    *text++ = separator;
    uint64_t place = 1;
    while (number / place >= 10) place *= 10;
    for (; place; place /= 10) *text++ = (char)('0' + number / place % 10);
    return text;
}

static long open_file(int flags) { return syscall(SYS_openat, AT_FDCWD, path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600); }

static bool create(void) {
    char *end = stpcpy(path, coretrace_settings.folder);
    end = append_number(append_number(end, '/', coretrace_process->pid), '-', coretrace_ticks());
    memcpy(end, ".ctr", sizeof ".ctr");
    long file = open_file(O_CREAT | O_EXCL);
    if (file < 0) {
        path[0] = 0;
        return false;
    }
    lock_holder = (void *)syscall(SYS_mmap, NULL, 1, PROT_NONE, MAP_SHARED, file, 0);
    bool is_locked = lock_holder != MAP_FAILED && syscall(SYS_flock, file, LOCK_EX) == 0;
    syscall(SYS_madvise, lock_holder, 1, MADV_DONTFORK);
    syscall(SYS_close, file);
    return is_locked;
}

/* The room is claimed first: a write to a mapping of a full disk would kill the program. */
static bool move_to_file(struct coretrace_block_header *block, size_t used, uint64_t offset) {
    if (!coretrace_file_may_grow_to(offset + block->size)) return false;
    long file = open_file(0);
    if (file < 0) return false;
    bool is_moved = syscall(SYS_fallocate, file, 0, offset, (uint64_t)block->size) == 0 &&
                    syscall(SYS_pwrite64, file, block, used, offset) == (long)used &&
                    syscall(SYS_mmap, block, (size_t)block->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, offset) != -1;
    syscall(SYS_close, file);
    return is_moved;
}

bool coretrace_has_file(void) { return path[0]; }

const char *coretrace_file_path(void) { return path; }

/* A slot fits a ring of the usual size. A larger one takes several. */
static uint64_t slot_size(void) { return coretrace_whole_pages(coretrace_thread_size(coretrace_settings.ring_size)); }

static uint64_t slots_of(const struct coretrace_thread *thread) { return (thread->header.size + slot_size() - 1) / slot_size(); }

void coretrace_file_thread(struct coretrace_thread *thread) {
    thread->file_slot = 0;
    if (!path[0]) return;
    uint64_t count = slots_of(thread), first = 1;
    for (uint64_t slot = 1; slot < first + count && slot < MAX_SLOTS; slot++) {
        if (slot_is_taken[slot]) first = slot + 1;
    }
    uint64_t offset = coretrace_whole_pages(sizeof *coretrace_process) + (first - 1) * slot_size();
    if (first + count > MAX_SLOTS || !move_to_file(&thread->header, coretrace_used_size(&thread->header), offset)) {
        coretrace_process->threads_outside_file++;
        return;
    }
    memset(slot_is_taken + first, true, count);
    thread->file_slot = first;
}

void coretrace_unfile_thread(struct coretrace_thread *thread) {
    if (thread->file_slot && thread->file_slot + slots_of(thread) <= MAX_SLOTS) {
        memset(slot_is_taken + thread->file_slot, false, slots_of(thread));
    }
    thread->header.magic = 0;
}

static void file_thread(struct coretrace_thread *thread, void *unused) {
    (void)unused;
    coretrace_file_thread(thread);
}

/* Call with the lock held, when no other thread is recording. */
void coretrace_open_file(void) {
    if (!coretrace_settings.folder[0]) return;
    if (create() && move_to_file(&coretrace_process->header, coretrace_used_size(&coretrace_process->header), 0)) {
        coretrace_for_each_thread(file_thread, NULL);
        return;
    }
    coretrace_remove_file();
    coretrace_process->problems |= CORETRACE_BAD_DIR;
}

/* A vfork child shares this memory with a parent whose file must stay. */
bool coretrace_remove_file(void) {
    if (!path[0] || coretrace_process->pid != (uint32_t)getpid()) return false;
    syscall(SYS_unlinkat, AT_FDCWD, path, 0);
    path[0] = 0;
    return true;
}

void coretrace_forget_file(void) {
    path[0] = 0;
    for (size_t slot = 1; slot < MAX_SLOTS; slot++) {
        if (slot_is_taken[slot]) slot_is_taken[slot] = false; /* Pages that were never written stay so. */
    }
}
