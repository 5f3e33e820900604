/* Prepares each module once the loader has relocated it, and before any of its constructors runs.

   dlopen acts on the module that calls it, so it cannot be wrapped. The loader does call a function for debuggers
   whenever its list changes, and a jump there leads here. That may be before relocation, so each new module is given
   an initializer of ours, which prepares it and then runs its own. */
#include "guard/guard.h"

#include <sys/mman.h>

#define MAX_PENDING 64
#define INITIALIZER_SIZE 16
/* glibc's link_map goes on with l_real, l_ns and l_libname, and then a pointer to each dynamic entry, by its tag. */
#define ENTRIES_OF(map) ((const Elf64_Dyn **)((map) + 1) + 3)

static bool has_started;

static void note_left_alone(const struct dl_phdr_info *info, enum coretrace_verdict verdict) {
    struct coretrace_patching *patching = &coretrace_process->patching;
    if (!patching->module_counts[verdict]++)
        strncpy(patching->first_modules[verdict], coretrace_name_of(info), sizeof *patching->first_modules - 1);
}

static void note_too_costly(const struct dl_phdr_info *info) {
    struct coretrace_patching *patching = &coretrace_process->patching;
    if (!patching->costly_count++)
        strncpy(patching->first_costly, coretrace_name_of(info), sizeof patching->first_costly - 1);
}

/* A process that puts its ring file off needs one as soon as it has code that may record calls. */
static void expect_calls(void) {
    if (coretrace_puts_file_off && !coretrace_file_path()[0]) coretrace_want_file();
}

static void prepare(struct coretrace_loaded *module, const struct dl_phdr_info *info) {
    module->is_prepared = true;
    if (coretrace_is_beneath_program(info)) return coretrace_list_as_watched(info);
    if (has_started) coretrace_fit_guard_to(info);
    if (coretrace_settings.only_watches || coretrace_has_recorder_of_any_version(info)) {
        if (!coretrace_settings.only_watches) {
            note_left_alone(info, CORETRACE_HAS_OWN_RECORDER);
            expect_calls();
        }
        return coretrace_redirect_imports(module, info, !has_started);
    }
    struct coretrace_plan header = {.verdict = CORETRACE_NO_PLAN};
    enum coretrace_treatment treatment = coretrace_allot_treatment(info, has_started);
    bool needs_plan = treatment != CORETRACE_UNWANTED && coretrace_needs_plans();
    long file = needs_plan ? coretrace_open_plan(info, treatment == CORETRACE_CHOSEN, &header) : -1;
    enum coretrace_verdict verdict = file < 0 ? CORETRACE_NO_PLAN : header.verdict;
    coretrace_may_have_unseen_filter |= file >= 0 && header.may_confine_itself;
    /* The module is listed before it is patched, so that none of its events is older than its time of loading. */
    if (verdict == CORETRACE_PATCHED) module->listed = coretrace_list_module(info);
    if (verdict == CORETRACE_PATCHED) verdict = coretrace_patch(module, file, &header);
    if (file >= 0) SYSTEM_CALL(SYS_close, file);
    coretrace_skip_patched_functions(module);
    if (treatment == CORETRACE_CHOSEN && verdict < CORETRACE_VERDICTS) note_left_alone(info, verdict);
    if (treatment == CORETRACE_CHOSEN) expect_calls();
    if (treatment == CORETRACE_TOO_COSTLY) note_too_costly(info);
    coretrace_redirect_imports(module, info, !has_started);
}

static int list_if_new(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    struct coretrace_loaded *vacant =
        coretrace_loaded_count < CORETRACE_MAX_MODULES ? &coretrace_loaded[coretrace_loaded_count] : NULL;
    FOR_EACH_LOADED(module) {
        if (module->headers == info->dlpi_phdr) return 0;
        if (!module->headers) vacant = module;
    }
    if (!vacant) return 0;
    *vacant = (struct coretrace_loaded){.path = info->dlpi_name,
                                        .headers = info->dlpi_phdr,
                                        .header_count = info->dlpi_phnum,
                                        .bias = info->dlpi_addr,
                                        .start = UINT64_MAX};
    for (const Elf64_Phdr *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD) continue;
        vacant->start = coretrace_least(vacant->start, info->dlpi_addr + segment->p_vaddr);
        vacant->end = info->dlpi_addr + segment->p_vaddr + segment->p_memsz;
    }
    if (vacant == coretrace_loaded + coretrace_loaded_count)
        __atomic_fetch_add(&coretrace_loaded_count, 1, __ATOMIC_RELEASE);
    return 0;
}

/* Modules are prepared after dl_iterate_phdr has returned, since a child that another thread forks meanwhile would
   inherit the loader's lock as held. */
static void prepare_new_modules(void) {
    dl_iterate_phdr(list_if_new, NULL);
    FOR_EACH_LOADED(module) {
        struct dl_phdr_info info = {.dlpi_addr = module->bias,
                                    .dlpi_name = module->path,
                                    .dlpi_phdr = module->headers,
                                    .dlpi_phnum = module->header_count};
        if (module->headers && !module->is_prepared) prepare(module, &info);
    }
}

#ifdef __x86_64__
/* A module whose initializer is ours for now. The slot is free while `map` is null. */
static struct pending {
    struct link_map *map;
    const Elf64_Dyn *own_entry;
    Elf64_Dyn our_entry;
} pending[MAX_PENDING] MOSTLY_UNUSED;

/* The loader does not tell an initializer whose it is, so there is one for each slot. */
/* clang-format off */
__asm__(".pushsection .text\n"
        ".balign 16\n"
        "initializers:\n"
        ".cfi_startproc\n"
        ".set slot, 0\n"
        ".rept " EXPANDED_STRING(MAX_PENDING) "\n"
        ".balign " EXPANDED_STRING(INITIALIZER_SIZE) "\n"
        "endbr64\n"
        "mov $slot, %ecx\n"
        "jmp initialize\n"
        ".set slot, slot + 1\n"
        ".endr\n"
        ".cfi_endproc\n"
        ".popsection");
/* clang-format on */
__attribute__((visibility("hidden"))) extern const char initializers[];

/* Every module of one dlopen is relocated before the first initializer runs, so this prepares them all. */
__attribute__((used)) static void initialize(int count, char **arguments, char **environment, uint32_t slot) {
    struct pending own = pending[slot];
    for (struct pending *each = pending; each < pending + MAX_PENDING; each++) {
        if (each->map) ENTRIES_OF(each->map)[DT_INIT] = each->own_entry;
        each->map = NULL;
    }
    int saved = errno;
    coretrace_find_thread_library();
    prepare_new_modules();
    coretrace_announce_modules();
    errno = saved;
    if (own.own_entry)
        ((void (*)(int, char **, char **))(own.map->l_addr + own.own_entry->d_un.d_ptr))(count, arguments, environment);
}

static bool has_known_layout(struct link_map *map) {
    const Elf64_Dyn *entry = map->l_ld;
    while (entry && entry->d_tag != DT_NULL && entry->d_tag != DT_STRTAB) entry++;
    return entry && ENTRIES_OF(map)[DT_STRTAB] == entry;
}

static struct link_map *first_map;

/* A module's range of addresses cannot tell, since a library may be mapped into a gap between the loader's segments. */
static bool is_known(const struct link_map *map) {
    FOR_EACH_LOADED(module) {
        if (module->headers && module->bias == map->l_addr && module->path == map->l_name) return true;
    }
    return false;
}

static void lend_initializers(void) {
    /* First give back the initializers that are still lent. They belong to a dlopen that failed, or that has only just
       begun. */
    for (struct link_map *map = first_map; map; map = map->l_next) {
        for (struct pending *each = pending; each < pending + MAX_PENDING; each++) {
            if (each->map == map && ENTRIES_OF(map)[DT_INIT] == &each->our_entry)
                ENTRIES_OF(map)[DT_INIT] = each->own_entry;
        }
    }
    memset(pending, 0, sizeof pending);
    /* The last to be loaded are the first to be initialized. */
    struct link_map *map = first_map;
    while (map && map->l_next) map = map->l_next;
    for (uint32_t slot = 0; map && slot < MAX_PENDING && !is_known(map) && has_known_layout(map);
         map = map->l_prev, slot++) {
        uint64_t initializer = (uintptr_t)initializers + (uint64_t)slot * INITIALIZER_SIZE;
        pending[slot] = (struct pending){map, ENTRIES_OF(map)[DT_INIT], {DT_INIT, {initializer - map->l_addr}}};
        ENTRIES_OF(map)[DT_INIT] = &pending[slot].our_entry;
    }
}

static int mark_present(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    FOR_EACH_LOADED(module) module->is_present |= module->headers == info->dlpi_phdr;
    return 0;
}

static void forget_unloaded(void) {
    FOR_EACH_LOADED(module) module->is_present = false;
    dl_iterate_phdr(mark_present, NULL);
    FOR_EACH_LOADED(module) {
        if (!module->headers || module->is_present) continue;
        coretrace_forget_patches(module);
        coretrace_mark_unloaded(module->listed);
        module->headers = NULL;
    }
}

static const volatile struct r_debug *debugger_state;

static void set_unloading(bool is_unloading) {
    uint64_t mask;
    coretrace_process->owner->lock(&mask);
    coretrace_is_unloading = is_unloading;
    coretrace_process->owner->unlock(&mask);
}

__attribute__((force_align_arg_pointer)) static void on_change_of_modules(void) {
    int saved = errno;
    if (debugger_state->r_state == RT_DELETE) set_unloading(true);
    if (debugger_state->r_state == RT_CONSISTENT) {
        forget_unloaded();
        if (coretrace_is_unloading)
            set_unloading(false);
        else
            lend_initializers();
    }
    errno = saved;
}

/* The function for debuggers is a `ret`, perhaps after endbr64 or rep, with padding up to a multiple of 16. */
static bool watch_loader(void) {
    enum { ENDBR = 0xfa1e0ff3, REP = 0xf3, RET = 0xc3, JUMP = 0xe9, JUMP_SIZE = 5 };
    /* A program that uses `_r_debug` has a stale copy of it. The true one is in its dynamic section. */
    first_map = _r_debug.r_map;
    for (const Elf64_Dyn *entry = first_map ? first_map->l_ld : NULL; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_DEBUG) debugger_state = (const struct r_debug *)entry->d_un.d_ptr;
    }
    if (!first_map || !debugger_state || debugger_state->r_brk % 16 != 0 || !has_known_layout(first_map)) return false;
    uint8_t *code = (uint8_t *)debugger_state->r_brk;
    if (*(const uint32_t *)code == ENDBR) code += 4;
    const uint8_t *ret = code + (code[0] == REP);
    bool is_padded = ret[1] == 0x66 || ret[1] == 0x0f || ret[1] == 0x90 || ret[1] == 0xcc;
    int64_t distance = (int64_t)((uintptr_t)on_change_of_modules - (uintptr_t)(code + JUMP_SIZE));
    uint64_t page = (uintptr_t)code & ~4095ULL;
    if (ret[0] != RET || !is_padded || distance != (int32_t)distance ||
        SYSTEM_CALL(SYS_mprotect, page, 4096, PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
        return false;
    memcpy(code + 1, &distance, 4);
    code[0] = JUMP;
    SYSTEM_CALL(SYS_mprotect, page, 4096, PROT_READ | PROT_EXEC);
    return true;
}
#else
static bool watch_loader(void) { return false; }
#endif

void coretrace_prepare_modules(void) {
    prepare_new_modules();
    has_started = true;
    coretrace_process->patching.misses_later_modules = !watch_loader() && !coretrace_settings.only_watches;
}
