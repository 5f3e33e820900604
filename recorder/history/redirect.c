/* Sends modules' calls to the watchers, by writing to the slots that their PLTs jump through.

   The linker's --wrap would change the program: `free` would have another address in each module, a variable named
   `truncate` would become a function, and the program's own wrappers would clash with ours. A PLT's slot is only ever
   jumped through, so nothing can tell. A slot is left alone wherever it is not certain where it leads. */
#include "history.h"
#include "symbols.h"

#include "../runtime/module/module.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#ifdef __x86_64__
#define CALL_SLOT R_X86_64_JUMP_SLOT
#define ADDRESS_SLOT R_X86_64_GLOB_DAT
#define POINTER R_X86_64_64
#else
#define CALL_SLOT R_AARCH64_JUMP_SLOT
#define ADDRESS_SLOT R_AARCH64_GLOB_DAT
#define POINTER R_AARCH64_ABS64
#endif

#define EACH_IMPORT(import, plan)                                                                                   \
    for (size_t list = 0; list < ((plan)->how && (plan)->how->only_first_imports ? 2 : (plan)->list_count); list++) \
        for (const struct coretrace_import *(import) = (plan)->lists[list]; (import)->name; (import)++)

struct plan {
    bool in_every_module;
    bool is_from_start_up; /* A module that was loaded at start-up searches for definitions in the program's order. */
    const struct coretrace_redirection *how; /* Null in a rebuilt program. */
    const struct coretrace_import *lists[9];
    size_t list_count;
    bool may_see_handlers;
    const Elf64_Phdr *libc, *cxx_runtime, *allocator;
    uint64_t prefixes[16]; /* A bit for each hash of a watched name's first letters. Most names are rejected by it. */
};

struct module {
    const struct dl_phdr_info *info;
    struct coretrace_dynamic dynamic;
    bool is_own;
    bool has_wrappers; /* Whether it links a copy of the recorder, whose own calls must reach the C library. */
    uint64_t relro_start, relro_end;
    bool is_relro_open;
    bool may_see_handlers; /* Whether it, or a library that it loads, may ask for a signal's handler unseen. */
};

static unsigned prefix_of(const char *name) {
    uint64_t letters = 0;
    for (int i = 0; i < 5 && name[i]; i++) letters = letters << 8 | (uint8_t)name[i];
    return (unsigned)coretrace_hash(letters, 10);
}

static const struct coretrace_import *import_named(const struct plan *plan, const char *name) {
    unsigned prefix = prefix_of(name);
    if (!(plan->prefixes[prefix / 64] >> prefix % 64 & 1)) return NULL;
    EACH_IMPORT(import, plan) {
        if (coretrace_same_name(import->name, name)) return import;
    }
    return NULL;
}

static const Elf64_Phdr *segment_at(const struct dl_phdr_info *module, uint64_t address) {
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

static bool write_slot(struct module *module, uint64_t *slot, uint64_t value) {
    const Elf64_Phdr *segment = segment_at(module->info, (uintptr_t)slot);
    if (!segment || !(segment->p_flags & PF_W)) return false;
    if ((uintptr_t)slot - module->relro_start < module->relro_end - module->relro_start && !module->is_relro_open) {
        module->is_relro_open = protect(module->relro_start, module->relro_end, PROT_READ | PROT_WRITE);
        if (!module->is_relro_open) return false;
    }
    __atomic_store_n(slot, value, __ATOMIC_RELEASE);
    return true;
}

#ifdef __x86_64__
static const Elf64_Phdr *first_code_of(const struct dl_phdr_info *module) {
    for (const Elf64_Phdr *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) return segment;
    }
    return NULL;
}

/* If a module also takes a function's address, GNU ld and mold give it no slot for calls. Its stub, in .plt.got, jumps
   through the slot that holds the address. That must stay as it is, so the stub's jump is replaced. The stubs follow
   .init and .plt at the start of the code, and each is 8 or 16 bytes: `jmp *slot(%rip)`, perhaps after endbr64 or
   bnd. */
static void redirect_stub(const struct plan *plan, const struct module *module, const uint64_t *slot,
                          uint64_t watcher) {
    enum { JUMP_SIZE = 6, NEAR_JUMP_SIZE = 5, PLT_ENTRY_SIZE = 16, INIT_ROOM = 128 };
    const Elf64_Phdr *code = plan->how ? first_code_of(module->info) : segment_at(module->info, watcher);
    if (!code || code->p_flags != (PF_R | PF_X)) return;
    uint64_t start = module->info->dlpi_addr + code->p_vaddr;
    uint64_t room = INIT_ROOM + PLT_ENTRY_SIZE * (module->dynamic.calls.count + module->dynamic.data.count);
    if (room > code->p_filesz) room = code->p_filesz;
    for (uint64_t stub = (start + 7) & ~7ULL; stub + PLT_ENTRY_SIZE <= start + room; stub += 8) {
        uint8_t *jump = (uint8_t *)stub;
        if (*(const uint32_t *)stub == 0xfa1e0ff3) jump += 4;
        if (jump[0] == 0xf2) jump++;
        int32_t distance = 0;
        __builtin_memcpy(&distance, jump + 2, sizeof distance);
        if (jump[0] != 0xff || jump[1] != 0x25 ||
            (uintptr_t)jump + JUMP_SIZE + (uint64_t)(int64_t)distance != (uintptr_t)slot)
            continue;
        if (plan->how) watcher = plan->how->near(plan->how->context, watcher);
        int64_t to_watcher = (int64_t)(watcher - ((uintptr_t)jump + NEAR_JUMP_SIZE));
        distance = (int32_t)to_watcher;
        uint64_t end = (uintptr_t)jump + JUMP_SIZE;
        /* The page stays executable, since this very code may be in it. */
        if (!watcher || distance != to_watcher || !protect(page_of(stub), end, PROT_READ | PROT_WRITE | PROT_EXEC))
            return;
        jump[0] = 0xe9;
        __builtin_memcpy(jump + 1, &distance, sizeof distance);
        protect(page_of(stub), end, PROT_READ | PROT_EXEC);
        return;
    }
}
#else
static void redirect_stub(const struct plan *plan, const struct module *module, const uint64_t *slot,
                          uint64_t watcher) {
    (void)plan, (void)module, (void)slot, (void)watcher;
}
#endif

static bool fits_rule(const struct plan *plan, const struct module *module, enum coretrace_import_rule rule,
                      const Elf64_Phdr *definer) {
    if (rule == CORETRACE_ALLOCATOR_ONLY) return definer == plan->allocator;
    if (rule == CORETRACE_OWN_CALLS_ONLY) return definer == plan->libc && module->is_own;
    if (rule == CORETRACE_UNWRAPPED_ONLY || rule == CORETRACE_SETS_HANDLERS)
        return definer == plan->libc && !module->has_wrappers;
    return rule != CORETRACE_LIBC_ONLY || definer == plan->libc;
}

static bool is_called_slot(const struct coretrace_redirection *how, uint64_t address) {
    for (uint32_t i = 0; how && i < how->called_slot_count; i++) {
        if (how->called_slots[i] == address) return true;
    }
    return false;
}

static void redirect(const struct plan *plan, struct module *module, const Elf64_Rela *relocation) {
    uint64_t type = ELF64_R_TYPE(relocation->r_info), symbol = ELF64_R_SYM(relocation->r_info);
    if ((type != CALL_SLOT && type != ADDRESS_SLOT && type != POINTER) || relocation->r_addend) return;
    const struct coretrace_import *import =
        import_named(plan, module->dynamic.names + module->dynamic.symbols[symbol].st_name);
    if (!import) return;
    bool could_see_handlers = module->may_see_handlers;
    module->may_see_handlers |= coretrace_same_name(import->name, "dlopen") ||
                                (import->rule == CORETRACE_SETS_HANDLERS && !module->has_wrappers);
    struct coretrace_definition real =
        coretrace_find_definition(import->name, coretrace_version_of(&module->dynamic, symbol));
    if (!real.module || !fits_rule(plan, module, import->rule, real.module)) return;
    uint64_t *slot = (uint64_t *)(module->info->dlpi_addr + relocation->r_offset);
    /* A slot that is not bound yet leads back into the PLT. dlopen can give a library its own order of search. */
    bool is_unbound = type == CALL_SLOT && *slot != real.address && segment_at(module->info, *slot);
    /* A bound slot that leads elsewhere leads to another copy's watcher or to the executable's PLT, which are watched
       already. */
    if (!is_unbound && real.address && *slot != real.address) return;
    bool is_certain = real.address && (!is_unbound || plan->is_from_start_up || !real.has_rival);
    /* The C and C++ libraries call the allocator through its functions' addresses, and show those to nobody. */
    bool is_runtime = module->info->dlpi_phdr == plan->libc ||
                      (module->info->dlpi_phdr == plan->cxx_runtime && !module->is_own && import->name[1] == 'Z');
    bool is_only_called =
        type == CALL_SLOT || (type == ADDRESS_SLOT && (is_runtime || import->rule == CORETRACE_SETS_HANDLERS ||
                                                       is_called_slot(plan->how, relocation->r_offset)));
    /* A process that is only watched has no plan to tell which slots are only called through. So every slot that holds
       the function's address is changed, and pointers to it still compare equal. */
    bool takes_every_slot = plan->how && coretrace_settings.only_watches;
    bool sees_every_call = false;
    if (is_certain && (type != POINTER || takes_every_slot) &&
        (!*import->real || (uintptr_t)*import->real == real.address)) {
        *import->real = (void (*)(void))real.address;
        if (is_only_called || takes_every_slot)
            sees_every_call = write_slot(module, slot, (uintptr_t)import->watcher);
        else
            redirect_stub(plan, module, slot, (uintptr_t)import->watcher);
    }
    if (sees_every_call && import->rule == CORETRACE_SETS_HANDLERS) module->may_see_handlers = could_see_handlers;
    /* An allocator's references to its own functions do not count as allocations that go unseen. */
    bool may_allocate_unseen =
        !sees_every_call && import->rule == CORETRACE_ALLOCATES && module->info->dlpi_phdr != real.module;
    if (may_allocate_unseen) coretrace_history->misses_allocations = true;
}

static int redirect_module(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    struct plan *plan = context;
    struct module module = {.info = info, .is_own = segment_at(info, (uintptr_t)&coretrace_history)};
    if (!module.is_own && !plan->in_every_module) return 0;
    module.has_wrappers = module.is_own || coretrace_has_recorder(info);
    coretrace_read_dynamic(info, &module.dynamic);
    if (!module.dynamic.symbols) return 0;
    for (const Elf64_Phdr *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        if (segment->p_type != PT_GNU_RELRO) continue;
        module.relro_start = page_of(info->dlpi_addr + segment->p_vaddr);
        module.relro_end = page_of(info->dlpi_addr + segment->p_vaddr + segment->p_memsz);
    }
    for (size_t i = 0; i < module.dynamic.calls.count; i++) redirect(plan, &module, &module.dynamic.calls.first[i]);
    for (size_t i = 0; i < module.dynamic.data.count; i++) redirect(plan, &module, &module.dynamic.data.first[i]);
    if (module.is_relro_open) protect(module.relro_start, module.relro_end, PROT_READ);
    plan->may_see_handlers |= module.may_see_handlers;
    /* An allocator that is part of the program is called directly. */
    if (coretrace_history && (module.is_own || (plan->how && !info->dlpi_name[0])) &&
        info->dlpi_phdr == plan->allocator)
        coretrace_history->misses_allocations = true;
    return 0;
}

/* Finds the process's history block, or makes it. No lock is needed, since copies of the recorder start one at a time,
   under the loader's lock. */
static bool share_block(bool has_glibc_allocator, bool sees_every_module) {
    coretrace_history = coretrace_process->history;
    if (coretrace_history) return true;
    coretrace_history = coretrace_map_block(CORETRACE_HISTORY_MAGIC, sizeof *coretrace_history);
    if (!coretrace_history) return false;
    coretrace_history->allocator = has_glibc_allocator ? CORETRACE_GLIBC_ALLOCATOR : CORETRACE_OTHER_ALLOCATOR;
    coretrace_history->misses_allocations = !sees_every_module;
    coretrace_process->history = coretrace_history;
    return true;
}

static void add_imports(struct plan *plan, const struct coretrace_import *list) {
    plan->lists[plan->list_count++] = list;
    for (; list->name; list++) plan->prefixes[prefix_of(list->name) / 64] |= 1ULL << prefix_of(list->name) % 64;
}

static void add_history_imports(struct plan *plan) {
    add_imports(plan, coretrace_heap_imports);
    add_imports(plan, coretrace_lock_imports);
    add_imports(plan, coretrace_throw_imports);
    add_imports(plan, coretrace_library_imports);
}

static bool keeps_history(void) {
    return CORETRACE_SETTINGS_HAVE(keeps_history) && coretrace_process->settings->keeps_history;
}

/* Returns false if nothing should be redirected. That includes a process with a sanitizer, which keeps its own history,
   and matches its suppressions against return addresses that a watcher would change. */
static bool make_plan(struct plan *plan) {
    plan->libc = coretrace_find_definition("__libc_current_sigrtmax", 0).module;
    plan->cxx_runtime = coretrace_find_definition("__cxa_vec_new", 0).module;
    plan->allocator = coretrace_find_definition("malloc", 0).module;
    if (!plan->libc || coretrace_find_definition("__sanitizer_set_report_path", 0).module) return false;
    bool has_glibc_allocator = plan->allocator == coretrace_find_definition("gnu_get_libc_version", 0).module;
    bool has_history = keeps_history() && !(plan->how && coretrace_settings.only_watches) &&
                       share_block(has_glibc_allocator, plan->in_every_module);
    if (has_history) add_history_imports(plan);
    add_imports(plan, coretrace_runtime_imports);
    return has_history || plan->how;
}

/* Points a static program's slots at the watchers. The history counts as incomplete, since --wrap misses calls within
   the allocator's own object file, and functions such as posix_memalign have no slot. */
static void redirect_static_calls(struct plan *plan) {
    if (!share_block(coretrace_has_static_glibc_allocator(), false)) return;
    add_history_imports(plan);
    for (const struct coretrace_static_call *call = coretrace_static_calls; call->name; call++) {
        const struct coretrace_import *import = import_named(plan, call->name);
        *import->real = *call->slot;
        *call->slot = import->watcher;
    }
}

/* `in_every_module` is for a copy that is never unloaded and starts before any dlopen. Returns whether every call
   that asks for a signal's handler now passes through the recorder. */
bool coretrace_start_history(bool in_every_module) {
    struct plan plan = {.in_every_module = in_every_module, .is_from_start_up = in_every_module};
    if (!keeps_history()) return false;
    if (coretrace_static_calls[0].name) {
        redirect_static_calls(&plan);
        return true;
    }
    if (!make_plan(&plan)) return false;
    dl_iterate_phdr(redirect_module, &plan);
    return in_every_module && !plan.may_see_handlers;
}

void coretrace_redirect_module(const struct dl_phdr_info *info, const struct coretrace_redirection *how) {
    static struct plan plan = {.in_every_module = true};
    static bool is_usable;
    bool is_first = !plan.list_count;
    plan.how = how;
    plan.is_from_start_up = how->is_from_start_up;
    for (size_t i = 0; is_first && i < CORETRACE_MORE_IMPORTS; i++) add_imports(&plan, how->more_imports[i]);
    if (is_first) is_usable = make_plan(&plan);
    if (is_usable) redirect_module((struct dl_phdr_info *)info, sizeof *info, &plan);
    plan.how = NULL;
}
