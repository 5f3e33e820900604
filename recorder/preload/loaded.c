/* The table of loaded modules, and the switch that makes one's code writable. */
#include "preload.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

struct coretrace_loaded coretrace_loaded[CORETRACE_MAX_MODULES] MOSTLY_UNUSED;
uint32_t coretrace_loaded_count;
bool coretrace_is_unloading, coretrace_may_have_threads, coretrace_may_have_unseen_filter;

/* True also if the system does not tell. */
bool coretrace_has_other_threads(void) {
    enum { LINKS_WITH_ONE_THREAD = 3 };
    struct stat tasks = {0};
    SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, "/proc/self/task", &tasks, 0);
    return tasks.st_nlink != LINKS_WITH_ONE_THREAD;
}

static bool is_code(const Elf64_Phdr *segment) {
    return segment->p_type == PT_LOAD && (segment->p_flags & (PF_X | PF_W)) == PF_X;
}

static uint64_t first_page_of(const struct coretrace_loaded *module, const Elf64_Phdr *segment) {
    return (module->bias + segment->p_vaddr) & ~(getauxval(AT_PAGESZ) - 1);
}

static uint64_t size_from(const struct coretrace_loaded *module, const Elf64_Phdr *segment) {
    return module->bias + segment->p_vaddr + segment->p_memsz - first_page_of(module, segment);
}

/* The code stays executable throughout. Other threads may be running it, and a system that forbids writable code
   would let the right to execute be given up and never taken back. */
bool coretrace_protect_code(const struct coretrace_loaded *module, bool is_writable) {
    bool is_done = true;
    for (const Elf64_Phdr *segment = module->headers; segment < module->headers + module->header_count; segment++) {
        if (!is_code(segment)) continue;
        uint64_t start = first_page_of(module, segment), size = size_from(module, segment);
        is_done &= MAY_CALL(SYS_mprotect, start, size, PROT_READ | PROT_EXEC) &&
                   SYSTEM_CALL(SYS_mprotect, start, size, PROT_READ | PROT_EXEC | (is_writable ? PROT_WRITE : 0)) == 0;
    }
    return is_done;
}

/* Whether a change of all the code's protection, which visits every page, costs more than one for each patch. */
bool coretrace_is_large(const struct coretrace_loaded *module) { return module->end - module->start > 16 * MIB; }

/* Whether the code may be made writable, and the program has not changed its protection. */
bool coretrace_is_as_loaded(const struct coretrace_loaded *module) {
    for (const Elf64_Phdr *segment = module->headers; segment < module->headers + module->header_count; segment++) {
        if (!is_code(segment)) continue;
        uint64_t start = first_page_of(module, segment), size = size_from(module, segment);
        if (!MAY_CALL(SYS_mprotect, start, size, PROT_READ | PROT_EXEC) || !coretrace_is_code_as_loaded(start, size))
            return false;
    }
    return true;
}

/* Makes the code writable, unless the program has changed its protection. */
bool coretrace_open_if_as_loaded(const struct coretrace_loaded *module, bool *may_be_open) {
    const Elf64_Phdr *segment = module->headers, *end = segment + module->header_count;
    while (segment < end && (!is_code(segment) || coretrace_open_code(first_page_of(module, segment),
                                                                      size_from(module, segment), may_be_open)))
        segment++;
    for (const Elf64_Phdr *opened = module->headers; segment < end && opened < segment; opened++) {
        if (is_code(opened)) coretrace_close_code(first_page_of(module, opened), size_from(module, opened));
    }
    return segment == end;
}
