/* The table of loaded modules, and the switch that makes one's code writable. */
#include "preload.h"

#include <sys/auxv.h>
#include <sys/mman.h>

struct coretrace_loaded coretrace_loaded[CORETRACE_MAX_MODULES];
uint32_t coretrace_loaded_count;
bool coretrace_is_unloading, coretrace_may_have_threads, coretrace_may_have_unseen_filter;

/* The code stays executable throughout. Other threads may be running it, and a system that forbids writable code
   would let the right to execute be given up and never taken back. */
bool coretrace_protect_code(const struct coretrace_loaded *module, bool is_writable) {
    bool is_done = true;
    for (const Elf64_Phdr *segment = module->headers; segment < module->headers + module->header_count; segment++) {
        if (segment->p_type != PT_LOAD || (segment->p_flags & (PF_X | PF_W)) != PF_X) continue;
        uint64_t start = (module->bias + segment->p_vaddr) & ~(getauxval(AT_PAGESZ) - 1), size = module->bias + segment->p_vaddr + segment->p_memsz - start;
        is_done &= MAY_CALL(SYS_mprotect, start, size, PROT_READ | PROT_EXEC) &&
                   SYSTEM_CALL(SYS_mprotect, start, size, PROT_READ | PROT_EXEC | (is_writable ? PROT_WRITE : 0)) == 0;
    }
    return is_done;
}
