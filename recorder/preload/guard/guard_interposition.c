/* Makes every module reach the guard in place of the allocator, before any of them has run.

   One module that freed a guarded block with the allocator's own `free` would crash. So the allocator's dynamic symbols
   themselves are pointed at the guard. That covers every later lookup: lazy binding, dlopen, RTLD_DEEPBIND, and dlsym
   on the allocator's own handle, which an exported `free` would all not. The slots that are bound already are
   rewritten. */
#include "guard.h"

#include "../../runtime/base/symbols.h"

#include <sys/auxv.h>
#include <sys/mman.h>

/* The module that defines `malloc`. */
static struct {
    struct dl_phdr_info info;
    struct coretrace_dynamic dynamic;
    bool is_libc;
} allocator;

static bool has_missed_slot;

/* What stands in for the allocator's function at this address, under any of its names, or 0. */
static uint64_t stand_in_for(uint64_t address) {
    for (const struct coretrace_import *call = coretrace_guard_calls; call->name && address; call++) {
        if ((uintptr_t)*call->real == address) return (uintptr_t)call->watcher;
    }
    return 0;
}

/* Whether the address is that of a function with a stand-in. Once the symbols are rewritten, it is the stand-in's. */
static bool is_guards(uint64_t address) {
    for (const struct coretrace_import *call = coretrace_guard_calls; call->name; call++) {
        if ((uintptr_t)*call->real == address || (uintptr_t)call->watcher == address) return true;
    }
    return false;
}

static int find_allocator(struct dl_phdr_info *info, size_t size, void *headers) {
    (void)size;
    if (info->dlpi_phdr != headers) return 0;
    allocator.info = (struct dl_phdr_info){.dlpi_addr = info->dlpi_addr,
                                           .dlpi_name = info->dlpi_name,
                                           .dlpi_phdr = info->dlpi_phdr,
                                           .dlpi_phnum = info->dlpi_phnum};
    coretrace_read_dynamic(info, &allocator.dynamic);
    return 1;
}

/* An allocator's own interface, such as jemalloc's `sdallocx`, would be given blocks that it does not know. What
   another module defines too is a standard function, and takes no block unless the guard has a stand-in for it. */
static bool has_own_name(const struct coretrace_dynamic *user, struct coretrace_relocations uses) {
    for (const Elf64_Rela *use = uses.first; use < uses.first + uses.count; use++) {
        const Elf64_Sym *symbol = &user->symbols[ELF64_R_SYM(use->r_info)];
        if (symbol->st_shndx != SHN_UNDEF || !symbol->st_name) continue;
        const char *name = user->names + symbol->st_name;
        uint64_t address = coretrace_look_up(&allocator.dynamic, name, 0).address;
        if (address && !is_guards(address) && !coretrace_find_definition(name, 0).has_rival) return true;
    }
    return false;
}

bool coretrace_uses_allocators_own_names(const struct dl_phdr_info *module) {
    if (allocator.is_libc) return false;
    struct coretrace_dynamic user;
    coretrace_read_dynamic(module, &user);
    return user.symbols && (has_own_name(&user, user.calls) || has_own_name(&user, user.data));
}

static int look_for_own_names(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    return coretrace_uses_allocators_own_names(info);
}

static bool rewrite_symbols(void) {
    Elf64_Sym *first = (Elf64_Sym *)allocator.dynamic.symbols,
              *end = first + coretrace_symbol_count(&allocator.dynamic);
    const Elf64_Phdr *segment = coretrace_segment_at(&allocator.info, (uintptr_t)first);
    if (!segment) return false;
    uint64_t start = (uintptr_t)first & ~(getauxval(AT_PAGESZ) - 1), size = (uintptr_t)end - start;
    int protection = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
    if (SYSTEM_CALL(SYS_mprotect, start, size, protection | PROT_WRITE) != 0) return false;
    for (Elf64_Sym *symbol = first; symbol < end; symbol++) {
        if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) continue;
        uint64_t stand_in = stand_in_for(allocator.info.dlpi_addr + symbol->st_value);
        if (stand_in) symbol->st_value = stand_in - allocator.info.dlpi_addr;
    }
    SYSTEM_CALL(SYS_mprotect, start, size, protection);
    return true;
}

static void rewrite_slot(struct coretrace_slots *slots, uint64_t *slot) {
    uint64_t stand_in = stand_in_for(*slot);
    if (stand_in && !coretrace_write_slot(slots, slot, stand_in)) has_missed_slot = true;
}

static void rewrite_relocated(struct coretrace_slots *slots, struct coretrace_relocations all) {
    for (const Elf64_Rela *each = all.first; each < all.first + all.count; each++) {
        bool has_word = ELF64_R_SYM(each->r_info) && each->r_offset % sizeof(uint64_t) == 0;
        if (has_word) rewrite_slot(slots, (uint64_t *)(slots->module->dlpi_addr + each->r_offset));
    }
}

static int rewrite_slots(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    if (coretrace_is_own_module(info)) return 0;
    struct coretrace_dynamic dynamic;
    coretrace_read_dynamic(info, &dynamic);
    struct coretrace_slots slots = coretrace_slots_of(info);
    rewrite_relocated(&slots, dynamic.calls);
    rewrite_relocated(&slots, dynamic.data);
    /* The loader looks the allocator up by itself, and keeps the result where it then forbids writing. */
    if (coretrace_segment_at(info, _r_debug.r_brk)) {
        for (uint64_t *slot = (uint64_t *)slots.relro_start; slot < (uint64_t *)slots.relro_end; slot++)
            rewrite_slot(&slots, slot);
    }
    coretrace_close_slots(&slots);
    return 0;
}

/* After a refusal, some calls may go through the stand-ins, so those must guard nothing. */
enum coretrace_guard_refusal coretrace_interpose_guard(void) {
    struct coretrace_definition malloc = coretrace_find_definition("malloc", CORETRACE_DEFAULT_VERSION);
    allocator.is_libc = malloc.is_in_libc;
    /* A program calls its own allocator directly. */
    if (!dl_iterate_phdr(find_allocator, (void *)malloc.module) || !allocator.info.dlpi_name[0])
        return CORETRACE_ALLOCATOR_IS_BUILT_IN;
    for (const struct coretrace_import *call = coretrace_guard_calls; call->name; call++) {
        struct coretrace_definition own = coretrace_find_definition(call->name, CORETRACE_DEFAULT_VERSION);
        bool is_essential = call < coretrace_guard_calls + CORETRACE_ESSENTIAL_GUARD_CALLS;
        if (is_essential && (own.module != malloc.module || !own.address)) return CORETRACE_ALLOCATOR_IS_BUILT_IN;
        *call->real =
            (void (*)(void))coretrace_look_up(&allocator.dynamic, call->name, CORETRACE_DEFAULT_VERSION).address;
    }
    if (dl_iterate_phdr(look_for_own_names, NULL)) return CORETRACE_ALLOCATOR_IS_USED_BY_NAME;
    if (!rewrite_symbols()) return CORETRACE_SYSTEM_FORBIDS;
    dl_iterate_phdr(rewrite_slots, NULL);
    return has_missed_slot ? CORETRACE_SYSTEM_FORBIDS : CORETRACE_NO_REFUSAL;
}
