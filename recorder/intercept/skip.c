/* CORETRACE_SKIP in rebuilt code: turns the listed functions' hook calls into no-ops, before the module's code runs. */
#include "intercept.h"

#include <elf.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#ifdef __x86_64__
/* The code is searched, not decoded: four bytes after an opcode that lead exactly to a hook are a call of it. */
static void silence(uint8_t *code, size_t size, const struct coretrace_module *module) {
    static const uint8_t nop5[] = {0x0f, 0x1f, 0x44, 0, 0}, nop6[] = {0x66, 0x0f, 0x1f, 0x44, 0, 0},
                         ret5[] = {0xc3, 0xcc, 0xcc, 0xcc, 0xcc};
    for (size_t at = 0; at + 5 <= size; at++) {
        int32_t distance = 0;
        memcpy(&distance, code + at + 1, sizeof distance);
        uintptr_t target = (uintptr_t)(code + at + 5) + distance;
        bool is_through_table = at > 0 && code[at - 1] == 0xff && code[at] == 0x15 && target % 8 == 0 &&
                                target >= module->start && target < module->end &&
                                coretrace_is_readable((void *)target);
        /* A linker leaves `addr32` before a call that it made direct. It is as harmless before a no-op. */
        if (code[at] == 0xe8 && coretrace_is_hook(target))
            memcpy(code + at, nop5, sizeof nop5);
        else if (code[at] == 0xe9 && coretrace_is_hook(target))
            memcpy(code + at, ret5, sizeof ret5);
        else if (is_through_table && coretrace_is_hook(*(const uintptr_t *)target))
            memcpy(code + at - 1, nop6, sizeof nop6);
    }
}
#else
static void silence(uint8_t *code, size_t size, const struct coretrace_module *module) {
    (void)module;
    const uint32_t nop = 0xd503201f, ret = 0xd65f03c0;
    for (uint32_t *word = (uint32_t *)code; word < (uint32_t *)(code + size); word++) {
        uintptr_t target = (uintptr_t)(word + ((int32_t)(*word << 6) >> 6));
        if (coretrace_is_hook(target) && (*word >> 26 & 31) == 5) *word = *word >> 31 ? nop : ret; /* bl, or b */
    }
    __builtin___clear_cache((char *)code, (char *)code + size);
}
#endif

/* Pages stay executable throughout, since this very code may be in them. Where that is forbidden, nothing is
   patched. */
static bool protect_code(const struct coretrace_module *module, int extra) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)module->start;
    uint64_t bias = module->bias;
    const Elf64_Phdr *segments = (const Elf64_Phdr *)((const char *)header + header->e_phoff);
    bool is_done = true;
    for (const Elf64_Phdr *segment = segments; segment < segments + header->e_phnum; segment++) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X) || segment->p_flags & PF_W) continue;
        uint64_t start = (bias + segment->p_vaddr) & ~(getauxval(AT_PAGESZ) - 1);
        is_done &= SYSTEM_CALL(SYS_mprotect, start, bias + segment->p_vaddr + segment->p_memsz - start,
                               PROT_READ | PROT_EXEC | extra) == 0;
    }
    return is_done;
}

static bool open_code(struct coretrace_skipper *skipper) { return protect_code(skipper->context, PROT_WRITE); }

static bool skip(struct coretrace_skipper *skipper, uint64_t address, uint64_t size) {
    silence((uint8_t *)address, size, skipper->context);
    return true;
}

static void close_code(struct coretrace_skipper *skipper) { protect_code(skipper->context, 0); }

void coretrace_skip_functions(struct coretrace_module *module) {
    coretrace_apply_skip_list(module, &(struct coretrace_skipper){open_code, skip, close_code, module});
}
