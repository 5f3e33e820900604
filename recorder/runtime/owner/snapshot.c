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
static void copy_thread(struct coretrace_thread *thread, void *context) {
    struct copies *copies = context;
    coretrace_copy_perf(thread);
    struct coretrace_thread *copy = coretrace_copy_block(&thread->header);
    copies->is_complete &= copy != NULL;
    if (!copy) return;
    copy->predecessor = copies->first;
    copies->first = copy;
}

static bool write_block(int file, const struct coretrace_block_header *block, off_t *offset) {
    if (!coretrace_file_may_grow_to((uint64_t)*offset + coretrace_whole_pages(block->size))) {
        errno = EFBIG;
        return false;
    }
    size_t size = coretrace_used_size(block);
    ssize_t count = pwrite(file, block, size, *offset);
    if (count >= 0 && (size_t)count < size) errno = ENOSPC;
    *offset += (off_t)coretrace_whole_pages(block->size);
    return (size_t)count == size;
}

/* Under another name first, so that a reader never sees a part. */
static bool write_file(const char *path, const struct coretrace_process *process, const struct coretrace_thread *first) {
    char draft[PATH_MAX];
    if ((size_t)snprintf(draft, sizeof draft, "%s.%llx.part", path, (unsigned long long)process->snapshot_ticks) >= sizeof draft) {
        errno = ENAMETOOLONG;
        return false;
    }
    int file = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) return false;
    off_t offset = 0;
    bool is_written = write_block(file, &process->header, &offset);
    for (; first && is_written; first = first->predecessor) is_written = write_block(file, &first->header, &offset);
    is_written = is_written && ftruncate(file, offset) == 0;
    is_written = close(file) == 0 && is_written && rename(draft, path) == 0;
    int saved = errno;
    if (!is_written) unlink(draft);
    errno = saved;
    return is_written;
}

/* A thread whose fast path is closed waits for the lock at its next hook. */
int coretrace_write_snapshot(const char *path, unsigned milliseconds) {
    struct copies copies = {NULL, true};
    sigset_t saved;
    coretrace_lock(&saved);
    coretrace_close_fast_paths();
    uint64_t ticks = coretrace_ticks();
    coretrace_refresh_clock();
    coretrace_for_each_thread(copy_thread, &copies);
    struct coretrace_process *process = coretrace_copy_block(&coretrace_process->header);
    coretrace_unlock(&saved);

    errno = ENOMEM;
    if (process) {
        process->snapshot_ticks = ticks;
        process->snapshot_ms = milliseconds;
    }
    bool is_written = process && copies.is_complete && write_file(path, process, copies.first);
    while (copies.first) {
        struct coretrace_thread *copy = copies.first;
        copies.first = copy->predecessor;
        coretrace_drop_copy(&copy->header);
    }
    coretrace_drop_copy((struct coretrace_block_header *)process);
    return is_written ? 0 : -1;
}
