/* The executables and libraries that link the recorder: what and where each is, and when it was loaded. */
#include "module.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/auxv.h>

#define OWN_PROGRAM "/proc/self/exe"

static struct coretrace_module *own_module;

/* The time of a module's loading or unloading. It is never 0, which marks a free slot. Where the CPU's counter is
   forbidden, it is the time of the clock's last reading. */
static uint64_t ticks_for_module(void) {
    return coretrace_may_read_counter() ? coretrace_ticks()
                                        : coretrace_process->clocks[coretrace_process->current_clock & 1].ticks;
}

/* The path by which the module's file can be opened. After `ld.so ./app`, the kernel takes the loader for the program,
   and the loader has put the true one in AT_EXECFN. */
const char *coretrace_file_of(const struct dl_phdr_info *module) {
    bool is_program = module->dlpi_phdr == (const Elf64_Phdr *)getauxval(AT_PHDR);
    if (module->dlpi_name[0] == '/' || (module->dlpi_name[0] && !is_program)) return module->dlpi_name;
    bool wants_loader = false;
    for (int i = 0; i < module->dlpi_phnum; i++) wants_loader |= module->dlpi_phdr[i].p_type == PT_INTERP;
    const char *given = (const char *)getauxval(AT_EXECFN);
    return wants_loader && !getauxval(AT_BASE) && given ? given : OWN_PROGRAM;
}

static void describe(const struct dl_phdr_info *module, struct coretrace_module *own) {
    size_t size = 0;
    *own =
        (struct coretrace_module){.loaded_ticks = ticks_for_module(), .bias = module->dlpi_addr, .start = UINT64_MAX};
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &module->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD) continue;
        uint64_t start = own->bias + segment->p_vaddr;
        if (start < own->start) own->start = start;
        if (start + segment->p_memsz > own->end) own->end = start + segment->p_memsz;
    }
    const char *build_id = coretrace_find_note(module, "GNU", NT_GNU_BUILD_ID, &size);
    if (build_id && size <= sizeof own->build_id) {
        own->build_id_size = (uint8_t)size;
        memcpy(own->build_id, build_id, size);
    }
    own->is_program = module->dlpi_phdr == (const Elf64_Phdr *)getauxval(AT_PHDR);
    const char *path = coretrace_file_of(module);
    if (!strcmp(path, OWN_PROGRAM)) {
        SYSTEM_CALL(SYS_readlinkat, AT_FDCWD, OWN_PROGRAM, own->path, sizeof own->path - 1);
        return;
    }
    size_t used = 0;
    if (path[0] != '/' && SYSTEM_CALL(SYS_getcwd, own->path, sizeof own->path - 1) > 0) {
        used = strlen(own->path);
        own->path[used++] = '/';
    }
    strncpy(own->path + used, path, sizeof own->path - 1 - used);
}

static int describe_if_own(struct dl_phdr_info *module, size_t size, void *description) {
    (void)size;
    if (coretrace_is_own_module(module)) describe(module, description);
    return coretrace_is_own_module(module);
}

/* A new slot, or else that of the library unloaded longest ago. */
static struct coretrace_module *free_slot(void) {
    struct coretrace_module *modules = coretrace_process->modules;
    if (coretrace_process->module_count < CORETRACE_MAX_MODULES) return &modules[coretrace_process->module_count++];
    struct coretrace_module *oldest = NULL;
    for (struct coretrace_module *each = modules; each < modules + CORETRACE_MAX_MODULES; each++) {
        if (each->unloaded_ticks && (!oldest || each->unloaded_ticks < oldest->unloaded_ticks)) oldest = each;
    }
    return oldest;
}

static struct coretrace_module *list(const struct coretrace_module *description) {
    uint64_t saved;
    coretrace_process->owner->lock(&saved);
    struct coretrace_module *slot = free_slot();
    if (slot) *slot = *description;
    coretrace_process->owner->unlock(&saved);
    return slot;
}

/* Describes this copy's module in `own`, and lists it in the registry. */
bool coretrace_add_module(struct coretrace_module *own) {
    if (!dl_iterate_phdr(describe_if_own, own)) return false;
    own_module = list(own);
    return true;
}

/* Lists in the registry a module that has no copy of the recorder. Null if the registry is full. */
struct coretrace_module *coretrace_list_module(const struct dl_phdr_info *module) {
    struct coretrace_module description;
    describe(module, &description);
    return list(&description);
}

void coretrace_mark_unloaded(struct coretrace_module *listed) {
    if (listed) listed->unloaded_ticks = ticks_for_module();
}

void coretrace_retire_module(void) { coretrace_mark_unloaded(own_module); }

/* Keeps dlclose from unloading the owner's module, whose code handles signals and thread exits for the rest of the
   process's life. */
void coretrace_pin_module(void) {
#if defined(IN_SHARED_LIBRARY) && !defined(CORETRACE_PRELOAD)
    Dl_info own;
    if (dladdr(&own_module, &own)) dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}
