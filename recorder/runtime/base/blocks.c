/* The mappings that hold the registry and the threads: a block between two guard pages.
   A block starts its own segment of a core, so its magic number can be found without symbols. */
#include "base.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#ifndef MADV_WIPEONFORK
#define MADV_WIPEONFORK 18
#endif

/* True while nothing but the loader has run since exec, which undid any mlockall. */
bool coretrace_is_first_to_run;

static size_t page_size(void) { return getauxval(AT_PAGESZ); }

size_t coretrace_whole_pages(size_t size) { return (size + page_size() - 1) & ~(page_size() - 1); }

/* Whether mlockall(MCL_FUTURE) is in force, whoever asked for it. A locked page cannot be discarded. */
static bool are_new_mappings_locked(void) {
    if (coretrace_is_first_to_run) return false;
    long page = SYSTEM_CALL(SYS_mmap, NULL, page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page < 0) return false;
    bool is_locked = SYSTEM_CALL(SYS_madvise, page, page_size(), MADV_DONTNEED) == -EINVAL;
    SYSTEM_CALL(SYS_munmap, page, page_size());
    return is_locked;
}

/* Maps one page, unlocks it and then grows it. A mapping that has been unlocked stays so when it grows, so only its
   first page ever counts against the limit on locked memory. */
static long map_and_unlock(void *place, size_t size, int protection, int flags, long file, uint64_t offset) {
    long page = SYSTEM_CALL(SYS_mmap, NULL, page_size(), protection, flags, file, offset);
    if (page < 0) return page;
    long start = SYSTEM_CALL(SYS_munlock, page, page_size());
    if (start == 0)
        start = SYSTEM_CALL(SYS_mremap, page, page_size(), size, MREMAP_MAYMOVE | (place ? MREMAP_FIXED : 0), place);
    if (start < 0) SYSTEM_CALL(SYS_munmap, page, page_size());
    return start;
}

/* Like mmap, at `place` if that is not null, and without using the program's locked memory. Null on failure. */
void *coretrace_map(void *place, size_t size, int protection, int flags, long file, uint64_t offset) {
    long start = are_new_mappings_locked()
                     ? map_and_unlock(place, size, protection, flags, file, offset)
                     : SYSTEM_CALL(SYS_mmap, place, size, protection, flags | (place ? MAP_FIXED : 0), file, offset);
    return start < 0 ? NULL : (void *)start;
}

void *coretrace_map_block(uint64_t magic, size_t size) {
    char *start =
        coretrace_map(NULL, size + 2 * page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (!start) return NULL;
    struct coretrace_block_header *block = (void *)(start + page_size());
    if (SYSTEM_CALL(SYS_mprotect, block, size, PROT_READ | PROT_WRITE) < 0) {
        coretrace_unmap_block(block, size);
        return NULL;
    }
    *block = (struct coretrace_block_header){magic, CORETRACE_FORMAT_VERSION, (uint32_t)size, (uintptr_t)block};
    return block;
}

void coretrace_unmap_block(void *block, size_t size) {
    SYSTEM_CALL(SYS_munmap, (char *)block - page_size(), size + 2 * page_size());
}

/* Whether a block with this magic number starts at `address`, which need not be readable. */
bool coretrace_is_block(const void *address, uint64_t magic) {
    if ((uintptr_t)address % page_size() != 0 || !coretrace_is_readable(address)) return false;
    const struct coretrace_block_header *block = address;
    return block->magic == magic && block->address == (uintptr_t)address;
}

size_t coretrace_thread_size(uint64_t ring_size) {
    return CORETRACE_THREAD_RING + ring_size + coretrace_history_size() +
           (coretrace_settings.uses_perf ? CORETRACE_TRACKS * sizeof(struct coretrace_track) : 0);
}

/* Every child that does not share memory finds zeros in these LARGEST_PAGE bytes, however it was made. Linux
   before 4.14 and qemu-user do not wipe them, and there only the forks that go through libc are noticed. */
void coretrace_wipe_on_fork(void *pages) { SYSTEM_CALL(SYS_madvise, pages, LARGEST_PAGE, MADV_WIPEONFORK); }
