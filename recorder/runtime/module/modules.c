/* The executables and libraries that link the recorder: how they find each other, and when each was loaded. */
#include "module.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/auxv.h>

#define OWN_PROGRAM "/proc/self/exe"
#define NOTE_NAME "coretrace"
#define STRING(value) #value
#define EXPANDED_STRING(value) STRING(value)

/* A note leads to this copy's pointer. Unlike a symbol, it survives version scripts and RTLD_LOCAL. */
__asm__(".pushsection .note.coretrace, \"a\", %note\n"
        ".balign 4\n"
        ".long 10, 4, " EXPANDED_STRING(CORETRACE_FORMAT_VERSION) "\n"
        ".asciz \"" NOTE_NAME "\"\n"
        ".balign 4\n"
        ".long coretrace_process - .\n"
        ".popsection");

static struct coretrace_module *own_module;

static size_t padded(size_t size, size_t alignment) { return (size + alignment - 1) & ~(alignment - 1); }

static const char *find_note(const struct dl_phdr_info *module, const char *name, uint32_t type, size_t *size) {
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &module->dlpi_phdr[i];
        if (segment->p_type != PT_NOTE) continue;
        size_t alignment = segment->p_align == 8 ? 8 : 4;
        const char *notes = (const char *)(module->dlpi_addr + segment->p_vaddr);
        for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= segment->p_memsz;) {
            const Elf64_Nhdr *note = (const Elf64_Nhdr *)(notes + at);
            size_t contents = padded(at + sizeof *note + note->n_namesz, alignment);
            at = padded(contents + note->n_descsz, alignment);
            if (note->n_type != type || note->n_namesz != strlen(name) + 1) continue;
            if (memcmp(note + 1, name, note->n_namesz) != 0) continue;
            *size = note->n_descsz;
            return notes + contents;
        }
    }
    return NULL;
}

static struct coretrace_process *const *pointer_of(const struct dl_phdr_info *module) {
    size_t size = 0;
    const char *note = find_note(module, NOTE_NAME, CORETRACE_FORMAT_VERSION, &size);
    return note ? (struct coretrace_process *const *)(note + *(const int32_t *)note) : NULL;
}

static int take_started_process(struct dl_phdr_info *module, size_t size, void *found) {
    (void)size;
    struct coretrace_process *const *pointer = pointer_of(module);
    if (!pointer || !*pointer) return 0;
    *(struct coretrace_process **)found = *pointer;
    return 1;
}

struct coretrace_process *coretrace_find_process(void) {
    struct coretrace_process *found = NULL;
    dl_iterate_phdr(take_started_process, &found);
    return found;
}

static int describe_if_own(struct dl_phdr_info *module, size_t size, void *description) {
    if (pointer_of(module) != &coretrace_process) return 0;
    struct coretrace_module *own = description;
    own->bias = module->dlpi_addr;
    own->start = UINT64_MAX;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &module->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD) continue;
        uint64_t start = own->bias + segment->p_vaddr;
        if (start < own->start) own->start = start;
        if (start + segment->p_memsz > own->end) own->end = start + segment->p_memsz;
    }
    const char *build_id = find_note(module, "GNU", NT_GNU_BUILD_ID, &size);
    if (build_id && size <= sizeof own->build_id) {
        own->build_id_size = (uint8_t)size;
        memcpy(own->build_id, build_id, size);
    }
    own->is_program = module->dlpi_phdr == (const Elf64_Phdr *)getauxval(AT_PHDR);
    if (!module->dlpi_name[0] || (own->is_program && module->dlpi_name[0] != '/') || !strcmp(module->dlpi_name, OWN_PROGRAM)) {
        syscall(SYS_readlinkat, AT_FDCWD, OWN_PROGRAM, own->path, sizeof own->path - 1);
        return 1;
    }
    size_t used = 0;
    if (module->dlpi_name[0] != '/' && syscall(SYS_getcwd, own->path, sizeof own->path - 1) > 0) {
        used = strlen(own->path);
        own->path[used++] = '/';
    }
    strncpy(own->path + used, module->dlpi_name, sizeof own->path - 1 - used);
    return 1;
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

/* Describes this copy's module in `own`, and lists it in the registry. */
bool coretrace_add_module(struct coretrace_module *own) {
    *own = (struct coretrace_module){.loaded_ticks = coretrace_ticks()};
    if (!dl_iterate_phdr(describe_if_own, own)) return false;
    sigset_t saved;
    coretrace_process->owner->lock(&saved);
    own_module = free_slot();
    if (own_module) *own_module = *own;
    coretrace_process->owner->unlock(&saved);
    return true;
}

void coretrace_retire_module(void) {
    if (own_module) own_module->unloaded_ticks = coretrace_ticks();
}

/* The owner's code serves signals and thread exits for the rest of the process's life. */
void coretrace_pin_module(void) {
#ifdef IN_SHARED_LIBRARY
    Dl_info own;
    if (dladdr(&own_module, &own)) dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
#endif
}
