/* The mappings that hold the registry and the threads: guard, block, guard, and perhaps a signal stack.
   A block starts its own segment of a core, so its magic number can be found without symbols. */
#include "base.h"

#include <sys/auxv.h>
#include <sys/mman.h>

static size_t page_size(void) { return getauxval(AT_PAGESZ); }

size_t coretrace_whole_pages(size_t size) { return (size + page_size() - 1) & ~(page_size() - 1); }

static size_t span_of(size_t size, size_t stack_size) { return coretrace_whole_pages(size) + 2 * page_size() + stack_size; }

static bool make_writable(void *start, size_t size) {
    return syscall(SYS_mprotect, start, size, PROT_READ | PROT_WRITE) == 0;
}

/* Raw system calls: the program may have replaced mmap with instrumented code. */
void *coretrace_map_block(uint64_t magic, size_t size, size_t stack_size) {
    size_t span = span_of(size, stack_size);
    char *start = (char *)syscall(SYS_mmap, NULL, span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return NULL;
    struct coretrace_block_header *block = (void *)(start + page_size());
    if (!make_writable(block, size) || (stack_size && !make_writable(start + span - stack_size, stack_size))) {
        syscall(SYS_munmap, start, span);
        return NULL;
    }
    *block = (struct coretrace_block_header){magic, CORETRACE_FORMAT_VERSION, (uint32_t)size, (uintptr_t)block};
    return block;
}

void coretrace_unmap_block(struct coretrace_block_header *block, size_t stack_size) {
    syscall(SYS_munmap, (char *)block - page_size(), span_of(block->size, stack_size));
}

void *coretrace_stack_of(struct coretrace_block_header *block) {
    return (char *)block + coretrace_whole_pages(block->size) + page_size();
}

/* The kernel reads the signal set before it rejects the operation. */
bool coretrace_is_readable(const void *address) {
    return address && (syscall(SYS_rt_sigprocmask, -1, address, NULL, sizeof(uint64_t)) == 0 || errno != EFAULT);
}

/* Safe on any pointer. */
bool coretrace_is_block(const void *address, uint64_t magic) {
    if ((uintptr_t)address % page_size() != 0 || !coretrace_is_readable(address)) return false;
    const struct coretrace_block_header *block = address;
    return block->magic == magic && block->address == (uintptr_t)address;
}

size_t coretrace_thread_size(uint64_t ring_size) {
    return CORETRACE_THREAD_RING + ring_size + coretrace_history_size() + (coretrace_settings.uses_perf ? CORETRACE_TRACKS * sizeof(struct coretrace_track) : 0);
}

/* The rest of the block has never been written. */
size_t coretrace_used_size(const struct coretrace_block_header *block) {
    size_t used = offsetof(struct coretrace_process, modules) + coretrace_process->module_count * sizeof(struct coretrace_module);
    if (block->magic == CORETRACE_THREAD_MAGIC) {
        const struct coretrace_thread *thread = (const void *)block;
        used = thread->written ? CORETRACE_THREAD_RING + thread->written : CORETRACE_THREAD_FRAMES + CORETRACE_FRAME_SIZE;
        if (thread->has_tried_perf) used = block->size;
    }
    return used < block->size ? used : block->size;
}

/* A private copy, elsewhere. Null if there is no memory for it. */
void *coretrace_copy_block(const struct coretrace_block_header *block) {
    void *copy = (void *)syscall(SYS_mmap, NULL, (size_t)block->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return copy == MAP_FAILED ? NULL : memcpy(copy, block, coretrace_used_size(block));
}

/* Puts a copy in the place of its block. */
void coretrace_restore_copy(struct coretrace_block_header *copy) {
    if (copy) syscall(SYS_mremap, copy, (size_t)copy->size, (size_t)copy->size, MREMAP_MAYMOVE | MREMAP_FIXED, copy->address);
}

void coretrace_drop_copy(struct coretrace_block_header *copy) {
    if (copy) syscall(SYS_munmap, copy, (size_t)copy->size);
}
