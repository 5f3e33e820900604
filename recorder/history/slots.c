/* Writes to a module's import slots, and to the stubs that jump through them. */
#include "history.h"

#include <sys/auxv.h>
#include <sys/mman.h>

enum { JUMP_SIZE = 6, NEAR_JUMP_SIZE = 5 };

/* The loaded segment that holds the address, or null. */
const Elf64_Phdr *coretrace_segment_at(const struct dl_phdr_info *module, uint64_t address) {
    for (const Elf64_Phdr *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        if (segment->p_type == PT_LOAD && address - module->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return segment;
    }
    return NULL;
}

static uint64_t page_of(uint64_t address) { return address & ~(getauxval(AT_PAGESZ) - 1); }

static bool protect(uint64_t start, uint64_t end, int protection) {
    return SYSTEM_CALL(SYS_mprotect, start, end - start, protection) == 0;
}

struct coretrace_slots coretrace_slots_of(const struct dl_phdr_info *module) {
    struct coretrace_slots slots = {.module = module};
    for (const Elf64_Phdr *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        if (segment->p_type != PT_GNU_RELRO) continue;
        slots.relro_start = page_of(module->dlpi_addr + segment->p_vaddr);
        slots.relro_end = page_of(module->dlpi_addr + segment->p_vaddr + segment->p_memsz);
    }
    return slots;
}

/* What the loader has made read-only stays writable from the first write until `coretrace_close_slots`. */
bool coretrace_write_slot(struct coretrace_slots *slots, uint64_t *slot, uint64_t value) {
    const Elf64_Phdr *segment = coretrace_segment_at(slots->module, (uintptr_t)slot);
    if (!segment || !(segment->p_flags & PF_W)) return false;
    bool is_in_relro = (uintptr_t)slot >= slots->relro_start && (uintptr_t)slot < slots->relro_end;
    if (is_in_relro && !slots->is_relro_open) {
        slots->is_relro_open = protect(slots->relro_start, slots->relro_end, PROT_READ | PROT_WRITE);
        if (!slots->is_relro_open) return false;
    }
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    return true;
}

void coretrace_close_slots(const struct coretrace_slots *slots) {
    if (slots->is_relro_open) protect(slots->relro_start, slots->relro_end, PROT_READ);
}

#ifdef __x86_64__
/* The stub's `jmp *slot(%rip)`, which may follow endbr64 or bnd. Null if it is no stub for this slot. */
static uint8_t *jump_through(uint64_t stub, const uint64_t *slot) {
    const uint32_t endbr = 0xfa1e0ff3, bnd = 0xf2;
    uint8_t *jump = (uint8_t *)stub;
    if (*(const uint32_t *)stub == endbr) jump += sizeof endbr;
    if (jump[0] == bnd) jump++;
    if (jump[0] != 0xff || jump[1] != 0x25) return NULL;
    int32_t distance = 0;
    __builtin_memcpy(&distance, jump + 2, sizeof distance);
    return (uintptr_t)jump + JUMP_SIZE + (uint64_t)(int64_t)distance == (uintptr_t)slot ? jump : NULL;
}

/* If a module also takes a function's address, GNU ld and mold give it no slot for calls. Its stub, in .plt.got, jumps
   through the slot that holds the address. The stubs follow .init and .plt at the start of the code, and each is 8 or
   16 bytes. Returns the stub's jump, or null. */
uint8_t *coretrace_find_stub(const struct dl_phdr_info *module, size_t relocation_count, const uint64_t *slot) {
    enum { PLT_ENTRY_SIZE = 16, INIT_ROOM = 128 };
    const Elf64_Phdr *code = module->dlpi_phdr, *end = code + module->dlpi_phnum;
    while (code < end && (code->p_type != PT_LOAD || !(code->p_flags & PF_X))) code++;
    if (code == end || code->p_flags != (PF_R | PF_X)) return NULL;
    uint64_t start = module->dlpi_addr + code->p_vaddr;
    uint64_t room = coretrace_least(INIT_ROOM + PLT_ENTRY_SIZE * relocation_count, code->p_filesz);
    for (uint64_t stub = (start + 7) & ~7ULL; stub + PLT_ENTRY_SIZE <= start + room; stub += 8) {
        uint8_t *jump = jump_through(stub, slot);
        if (jump) return jump;
    }
    return NULL;
}
#else
uint8_t *coretrace_find_stub(const struct dl_phdr_info *module, size_t relocation_count, const uint64_t *slot) {
    (void)module, (void)relocation_count, (void)slot;
    return NULL;
}
#endif

/* Replaces a stub's jump with a near one to `target`. */
bool coretrace_redirect_stub(const struct dl_phdr_info *module, uint8_t *jump, uint64_t target) {
    int64_t distance = (int64_t)(target - ((uintptr_t)jump + NEAR_JUMP_SIZE));
    if (distance != (int32_t)distance) return false;
    uint64_t start = page_of((uintptr_t)jump), end = (uintptr_t)jump + JUMP_SIZE;
    /* A page that is changed alone stays a mapping of its own, and the budget changes only code that is one mapping. */
    const Elf64_Phdr *code = coretrace_segment_at(module, (uintptr_t)jump);
    if (coretrace_settings.budget_ppm && code) {
        start = page_of(module->dlpi_addr + code->p_vaddr);
        end = module->dlpi_addr + code->p_vaddr + code->p_memsz;
    }
    /* The page stays executable, since this very code may be in it. */
    if (!protect(start, end, PROT_READ | PROT_WRITE | PROT_EXEC)) return false;
    jump[0] = 0xe9;
    __builtin_memcpy(jump + 1, &distance, sizeof(int32_t));
    protect(start, end, PROT_READ | PROT_EXEC);
    return true;
}
