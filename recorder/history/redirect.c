/* Sends modules' calls to the watchers, by writing to the slots that their PLTs jump through.

   The linker's --wrap would change the program: `free` would have another address in each module, a variable named
   `truncate` would become a function, and the program's own wrappers would clash with ours. A PLT's slot is only ever
   jumped through, so nothing can tell. A slot is left alone wherever it is not certain where it leads. */
#include "history.h"

#include "../runtime/base/symbols.h"
#include "../runtime/module/module.h"

#ifdef __x86_64__
#define CALL_SLOT R_X86_64_JUMP_SLOT
#define ADDRESS_SLOT R_X86_64_GLOB_DAT
#define POINTER R_X86_64_64
#else
#define CALL_SLOT R_AARCH64_JUMP_SLOT
#define ADDRESS_SLOT R_AARCH64_GLOB_DAT
#define POINTER R_AARCH64_ABS64
#endif

/* Several times the number of watched names, so that most other names meet an empty place at once. */
#define NAME_INDEX_BITS 10
#define NAME_INDEX_SIZE (1U << NAME_INDEX_BITS)

/* Where an import is: its list, counted from 1, and its place in that list. */
struct indexed_import {
    uint8_t list, place;
};

struct plan {
    bool in_every_module;
    bool is_from_start_up; /* A module that was loaded at start-up searches for definitions in the program's order. */
    const struct coretrace_redirection *how; /* Null in a rebuilt program. */
    const struct coretrace_import *lists[CORETRACE_MORE_IMPORTS + 6];
    size_t list_count;
    bool may_see_handlers;
    const Elf64_Phdr *libc, *cxx_runtime, *allocator;
    struct indexed_import by_name[NAME_INDEX_SIZE]; /* By a hash of the name's first letters, and then by list. */
};

struct module {
    const struct dl_phdr_info *info;
    struct coretrace_dynamic dynamic;
    struct coretrace_slots slots;
    uint64_t last_unwatched; /* Linkers sort relocations by symbol, so the same one often comes many times in a row. */
    bool is_own;
    bool has_wrappers;     /* Whether it links a copy of the recorder, whose own calls must reach the C library. */
    bool may_see_handlers; /* Whether it, or a library that it loads, may ask for a signal's handler unseen. */
};

/* One relocation that names a watched function. */
struct reference {
    uint64_t type;
    uint64_t *slot;
    const struct coretrace_import *import;
    struct coretrace_definition real;
};

enum outcome {
    NOT_OURS, /* The name means another function here, or the slot leads to something that is watched already. */
    ALL_SEEN,
    SOME_UNSEEN,
};

static unsigned hash_of_prefix(const char *name) {
    uint64_t letters = 0;
    for (int i = 0; i < 8 && name[i]; i++) letters = letters << 8 | (uint8_t)name[i];
    return (unsigned)coretrace_hash(letters, NAME_INDEX_BITS);
}

static const struct coretrace_import *import_named(const struct plan *plan, const char *name) {
    size_t list_count = plan->how && plan->how->only_first_imports ? 2 : plan->list_count;
    for (unsigned at = hash_of_prefix(name); plan->by_name[at].list; at = (at + 1) % NAME_INDEX_SIZE) {
        struct indexed_import found = plan->by_name[at];
        const struct coretrace_import *import = &plan->lists[found.list - 1][found.place];
        if (found.list <= list_count && coretrace_same_name(import->name, name)) return import;
    }
    return NULL;
}

/* Of the imports with this one's name, the one whose watcher forwards to `address`. Null if all are taken by other
   versions of the function. */
static const struct coretrace_import *forwarding_to(const struct coretrace_import *first, uint64_t address) {
    for (const struct coretrace_import *import = first; import->name && coretrace_same_name(import->name, first->name);
         import++) {
        if (!*import->real) *import->real = (void (*)(void))address;
        if ((uintptr_t)*import->real == address) return import;
    }
    return NULL;
}

static bool fits_rule(const struct plan *plan, const struct module *module, const struct reference *reference) {
    const struct coretrace_definition *real = &reference->real;
    switch (reference->import->rule) {
    case CORETRACE_ALLOCATOR_ONLY: return real->module == plan->allocator;
    case CORETRACE_LIBC_ONLY:
    case CORETRACE_MUST_BE_SEEN: return real->is_in_libc;
    case CORETRACE_OWN_CALLS_ONLY: return real->is_in_libc && module->is_own;
    case CORETRACE_UNWRAPPED_ONLY:
    case CORETRACE_SETS_HANDLERS: return real->is_in_libc && !module->has_wrappers;
    default: return true;
    }
}

static bool is_called_slot(const struct coretrace_redirection *how, uint64_t address) {
    for (uint32_t i = 0; how && i < how->called_slot_count; i++) {
        if (how->called_slots[i] == address) return true;
    }
    return false;
}

static bool must_be_seen(enum coretrace_import_rule rule) {
    return rule == CORETRACE_MUST_BE_SEEN || rule == CORETRACE_UNWRAPPED_ONLY || rule == CORETRACE_SETS_HANDLERS;
}

/* Whether the slot may be given the watcher's address without the program being able to tell. */
static bool may_change_slot(const struct plan *plan, const struct module *module, const struct reference *reference) {
    if (reference->type == CALL_SLOT) return true;
    /* A process that is only watched has no plan to tell which slots are only called through. So every slot that holds
       the function's address is changed, and pointers to it still compare equal. */
    if (plan->how && coretrace_settings.only_watches) return true;
    if (must_be_seen(reference->import->rule) && !module->has_wrappers) return true;
    if (reference->type == POINTER) return false;
    /* The C and C++ libraries call the allocator through its functions' addresses, and show those to nobody. */
    if (module->info->dlpi_phdr == plan->libc) return true;
    bool is_cxx_operator = reference->import->name[1] == 'Z';
    if (module->info->dlpi_phdr == plan->cxx_runtime && !module->is_own && is_cxx_operator) return true;
    return is_called_slot(plan->how, (uintptr_t)reference->slot - module->info->dlpi_addr);
}

/* For a slot that holds the function's address, and so must stay as it is. */
static void redirect_calls(const struct plan *plan, const struct module *module, const uint64_t *slot,
                           uint64_t watcher) {
    if (plan->how) return plan->how->reroute_calls(plan->how->context, slot, watcher);
    if (!module->is_own) return;
    uint8_t *jump = coretrace_find_stub(module->info, module->dynamic.calls.count + module->dynamic.data.count, slot);
    if (jump) coretrace_redirect_stub(module->info, jump, watcher);
}

static enum outcome redirect(const struct plan *plan, struct module *module, const struct reference *reference) {
    const struct coretrace_definition *real = &reference->real;
    if (!real->module || !fits_rule(plan, module, reference)) return NOT_OURS;
    if (!real->address) return SOME_UNSEEN;
    if (*reference->slot != real->address) {
        /* A slot that is not bound yet leads back into the PLT. A bound slot that leads elsewhere leads to another
           copy's watcher or to the executable's PLT. */
        bool is_unbound = reference->type == CALL_SLOT && coretrace_segment_at(module->info, *reference->slot);
        if (!is_unbound) return NOT_OURS;
        /* dlopen can give a library its own order of search. */
        if (real->has_rival && !plan->is_from_start_up) return SOME_UNSEEN;
    }
    const struct coretrace_import *import = forwarding_to(reference->import, real->address);
    if (!import) return SOME_UNSEEN;
    if (may_change_slot(plan, module, reference))
        return coretrace_write_slot(&module->slots, reference->slot, (uintptr_t)import->watcher) ? ALL_SEEN
                                                                                                 : SOME_UNSEEN;
    if (reference->type == ADDRESS_SLOT) redirect_calls(plan, module, reference->slot, (uintptr_t)import->watcher);
    return SOME_UNSEEN;
}

/* Whether the loader stores a symbol's plain address there. */
static bool stores_address(const Elf64_Rela *relocation) {
    uint64_t type = ELF64_R_TYPE(relocation->r_info);
    if (type != CALL_SLOT && type != ADDRESS_SLOT && type != POINTER) return false;
#ifdef __x86_64__
    /* The addend of these two is not added. `-z mark-plt` uses it to point to the PLT's entry. */
    if (type != POINTER) return true;
#endif
    return relocation->r_addend == 0;
}

static void visit(const struct plan *plan, struct module *module, const Elf64_Rela *relocation) {
    if (!stores_address(relocation)) return;
    uint64_t symbol = ELF64_R_SYM(relocation->r_info);
    if (symbol == module->last_unwatched) return;
    const char *name = module->dynamic.names + module->dynamic.symbols[symbol].st_name;
    const struct coretrace_import *import = import_named(plan, name);
    if (!import) {
        module->last_unwatched = symbol;
        return;
    }
    struct reference reference = {
        .type = ELF64_R_TYPE(relocation->r_info),
        .slot = (uint64_t *)(module->info->dlpi_addr + relocation->r_offset),
        .import = import,
        .real = coretrace_find_definition(name, coretrace_version_of(&module->dynamic, symbol)),
    };
    enum outcome outcome = redirect(plan, module, &reference);
    bool sets_handlers_unseen = import->rule == CORETRACE_SETS_HANDLERS && !module->has_wrappers && outcome != ALL_SEEN;
    if (sets_handlers_unseen || coretrace_same_name(name, "dlopen")) module->may_see_handlers = true;
    /* An allocator's references to its own functions do not count as allocations that go unseen. */
    bool is_allocator = module->info->dlpi_phdr == reference.real.module;
    if (outcome == SOME_UNSEEN && import->rule == CORETRACE_ALLOCATES && !is_allocator)
        coretrace_history->misses_allocations = true;
}

/* Call under the loader's lock. */
void coretrace_list_as_watched(const struct dl_phdr_info *module) {
    struct coretrace_process_history *history = coretrace_process->history;
    if (!history || history->watched_count == CORETRACE_WATCHED_MODULES) return;
    for (size_t i = 0; i < history->watched_count; i++) {
        if (history->watched_modules[i] == module->dlpi_addr) return;
    }
    history->watched_modules[history->watched_count++] = module->dlpi_addr;
}

static int redirect_module(struct dl_phdr_info *info, size_t size, void *context) {
    (void)size;
    struct plan *plan = context;
    struct module module = {.info = info, .is_own = coretrace_is_own_module(info), .slots = coretrace_slots_of(info)};
    if (!module.is_own && !plan->in_every_module) return 0;
    module.has_wrappers = module.is_own || coretrace_has_recorder(info);
    /* A preloaded library that only watches for deaths takes no notes. */
    if (coretrace_history) coretrace_list_as_watched(info);
    coretrace_read_dynamic(info, &module.dynamic);
    if (!module.dynamic.symbols) return 0;
    for (size_t i = 0; i < module.dynamic.calls.count; i++) visit(plan, &module, &module.dynamic.calls.first[i]);
    for (size_t i = 0; i < module.dynamic.data.count; i++) visit(plan, &module, &module.dynamic.data.first[i]);
    coretrace_close_slots(&module.slots);
    plan->may_see_handlers |= module.may_see_handlers;
    /* An allocator that is part of the program is called directly. */
    bool is_program = module.is_own || (plan->how && !info->dlpi_name[0]);
    if (coretrace_history && is_program && info->dlpi_phdr == plan->allocator)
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
    for (uint8_t place = 0; list[place].name; place++) {
        unsigned at = hash_of_prefix(list[place].name);
        while (plan->by_name[at].list) at = (at + 1) % NAME_INDEX_SIZE;
        plan->by_name[at] = (struct indexed_import){(uint8_t)plan->list_count, place};
    }
}

static void add_history_imports(struct plan *plan) {
    add_imports(plan, coretrace_heap_imports);
    add_imports(plan, coretrace_lock_imports);
    add_imports(plan, coretrace_throw_imports);
    add_imports(plan, coretrace_library_imports);
    add_imports(plan, coretrace_descriptor_imports);
}

static bool keeps_history(void) { return coretrace_process->settings->keeps_history; }

/* Returns false if nothing should be redirected. That includes a process with a sanitizer, which keeps its own history,
   and matches its suppressions against return addresses that a watcher would change. */
static bool make_plan(struct plan *plan) {
    const Elf64_Phdr *glibc = coretrace_find_definition("gnu_get_libc_version", 0).module;
    plan->libc = glibc ? glibc : coretrace_find_definition("__libc_current_sigrtmax", 0).module;
    plan->cxx_runtime = coretrace_find_definition("__cxa_vec_new", 0).module;
    plan->allocator = coretrace_find_definition("malloc", 0).module;
    if (!plan->libc || coretrace_find_definition("__sanitizer_set_report_path", 0).module) return false;
    bool wants_history = keeps_history() && !(plan->how && coretrace_settings.only_watches);
    bool has_history = wants_history && share_block(plan->allocator == glibc, plan->in_every_module);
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

#ifdef __GLIBC__
#define MAX_OPENED_MODULES 64

/* A library that dlopen has returned, and those that it needs. Other modules that follow it in the loader's list may be
   from another thread's dlopen, which has not relocated them yet. */
struct opening {
    struct plan plan;
    const struct link_map *library;
    struct {
        const Elf64_Dyn *entries;
        const char *names;
    } modules[MAX_OPENED_MODULES];
    size_t count;
};

static bool is_needed(const struct opening *opening, const struct dl_phdr_info *info, const char *soname) {
    const char *file_name = info->dlpi_name;
    for (const char *at = file_name; *at; at++) {
        if (*at == '/') file_name = at + 1;
    }
    for (size_t i = 0; i < opening->count; i++) {
        for (const Elf64_Dyn *entry = opening->modules[i].entries; entry->d_tag != DT_NULL; entry++) {
            if (entry->d_tag != DT_NEEDED) continue;
            const char *name = opening->modules[i].names + entry->d_un.d_val;
            if (coretrace_same_name(name, soname[0] ? soname : file_name)) return true;
        }
    }
    return false;
}

static int redirect_if_opened(struct dl_phdr_info *info, size_t size, void *context) {
    struct opening *opening = context;
    bool is_library = info->dlpi_name == opening->library->l_name;
    if (!is_library && !opening->count) return 0;
    struct coretrace_dynamic dynamic;
    coretrace_read_dynamic(info, &dynamic);
    if (!dynamic.names || (!is_library && !is_needed(opening, info, dynamic.soname))) return 0;
    opening->modules[opening->count].entries = dynamic.entries;
    opening->modules[opening->count++].names = dynamic.names;
    redirect_module(info, size, &opening->plan);
    return opening->count == MAX_OPENED_MODULES;
}

static void redirect_opened(const struct link_map *library) {
    int saved = errno;
    struct opening opening = {.plan = {.in_every_module = true}, .library = library};
    if (make_plan(&opening.plan)) dl_iterate_phdr(redirect_if_opened, &opening);
    errno = saved;
}
#else
/* musl holds no lock while it lists its modules, so two threads could change one's protection at once. */
#define redirect_opened NULL
#endif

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
    if (in_every_module) coretrace_after_dlopen = redirect_opened;
    return in_every_module && !plan.may_see_handlers;
}

void coretrace_redirect_module(const struct dl_phdr_info *info, const struct coretrace_redirection *how) {
    static struct plan plan;
    static bool is_usable;
    bool is_first = !plan.list_count;
    plan.in_every_module = true;
    plan.how = how;
    plan.is_from_start_up = how->is_from_start_up;
    for (size_t i = 0; is_first && i < CORETRACE_MORE_IMPORTS; i++) add_imports(&plan, how->more_imports[i]);
    if (is_first) is_usable = make_plan(&plan);
    if (is_usable) redirect_module((struct dl_phdr_info *)info, sizeof *info, &plan);
    plan.how = NULL;
}
