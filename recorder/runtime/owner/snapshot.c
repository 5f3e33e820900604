/* A snapshot is a ring file made of copies of the blocks. */
#include "owner.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

struct copies {
    struct coretrace_thread *first;
    bool is_complete;
};

/* `predecessor` links the copies, since `next` must keep the originals' addresses. */
static void copy_thread(struct coretrace_entry *entry, void *context) {
    struct copies *copies = context;
    struct coretrace_thread *thread = entry->block;
    coretrace_copy_perf(thread);
    struct coretrace_thread *copy = coretrace_copy_block(&thread->header, UINT64_MAX);
    copies->is_complete &= copy != NULL;
    if (!copy) return;
    copy->predecessor = copies->first;
    copies->first = copy;
}

static long write_block(long file, const struct coretrace_block_header *block, uint64_t *size) {
    uint64_t offset = *size;
    *size += coretrace_whole_pages(block->size);
    return coretrace_file_may_grow_to(*size) ? coretrace_write_block(file, block, offset) : -EFBIG;
}

/* Writes to a draft and renames that, so that a reader never sees half a file. Returns 0, or a negative errno value. */
static long write_file(const char *path, const struct coretrace_process *process,
                       const struct coretrace_thread *first) {
    char draft[PATH_MAX];
    if ((size_t)snprintf(draft, sizeof draft, "%s.%llx.part", path, (unsigned long long)process->snapshot_ticks) >=
        sizeof draft)
        return -ENAMETOOLONG;
    long file = coretrace_open(draft, O_WRONLY | O_CREAT | O_EXCL);
    if (file < 0) return file;
    uint64_t size = 0;
    long result = write_block(file, &process->header, &size);
    for (; first && result == 0; first = first->predecessor) result = write_block(file, &first->header, &size);
    if (result == 0) result = SYSTEM_CALL(SYS_ftruncate, file, size);
    long closed = SYSTEM_CALL(SYS_close, file);
    if (result == 0) result = closed;
    if (result == 0) result = SYSTEM_CALL(SYS_renameat, AT_FDCWD, draft, AT_FDCWD, path);
    if (result < 0) SYSTEM_CALL(SYS_unlinkat, AT_FDCWD, draft, 0);
    return result;
}

/* Closes every fast path first, so that each other thread waits for the lock at its next hook while the blocks are
   copied. */
int coretrace_write_snapshot(const char *path, unsigned milliseconds) {
    struct copies copies = {NULL, true};
    if (coretrace_is_cut_off || !coretrace_may_read_counter()) {
        errno = EPERM;
        return -1;
    }
    uint64_t saved;
    coretrace_lock_process(&saved);
    __atomic_store_n(&coretrace_threads_must_wait, true, __ATOMIC_SEQ_CST);
    coretrace_close_fast_paths();
    uint64_t ticks = coretrace_ticks();
    coretrace_refresh_clock();
    coretrace_for_each_thread(copy_thread, &copies);
    struct coretrace_process *process = coretrace_copy_block(&coretrace_process->header, 0);
    __atomic_store_n(&coretrace_threads_must_wait, false, __ATOMIC_SEQ_CST);
    coretrace_unlock(&saved);

    if (process) {
        process->snapshot_ticks = ticks;
        process->snapshot_ms = milliseconds;
    }
    long result = process && copies.is_complete ? write_file(path, process, copies.first) : -ENOMEM;
    while (copies.first) {
        struct coretrace_thread *copy = copies.first;
        copies.first = copy->predecessor;
        coretrace_drop_copy(&copy->header);
    }
    coretrace_drop_copy((struct coretrace_block_header *)process);
    if (result < 0) errno = (int)-result;
    return result < 0 ? -1 : 0;
}
