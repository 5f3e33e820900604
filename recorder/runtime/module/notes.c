/* How the copies of the recorder find each other. Each module has a note with the distance to its pointer to the
   registry. Unlike a symbol, a note survives version scripts and RTLD_LOCAL. But patchelf moves notes and leaves
   what they hold, so the distance is only a first guess. */
#include "module.h"

#include <sys/auxv.h>

#define NOTE_NAME "coretrace"

/* clang-format off */
__asm__(".pushsection .note.coretrace, \"a\", %note\n"
        ".balign 4\n"
        ".long 10, 4, " EXPANDED_STRING(CORETRACE_FORMAT_VERSION) "\n"
        ".asciz \"" NOTE_NAME "\"\n"
        ".balign 4\n"
        ".long coretrace_process - .\n"
        ".popsection");
/* clang-format on */

/* The first release's modules have the pointer without the magic number. */
struct anchor {
    struct coretrace_process *process;
    uint64_t magic;
};

#define FOR_EACH_SEGMENT(segment, module)                                                                           \
    for (const Elf64_Phdr *(segment) = (module)->dlpi_phdr; (segment) < (module)->dlpi_phdr + (module)->dlpi_phnum; \
         (segment)++)

static bool is_loaded(const struct dl_phdr_info *module, uintptr_t address, size_t size, uint32_t rights) {
    FOR_EACH_SEGMENT(segment, module) {
        uint64_t offset = address - module->dlpi_addr - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && offset < segment->p_memsz && size <= segment->p_memsz - offset)
            return (segment->p_flags & rights) == rights;
    }
    return false;
}

bool coretrace_is_own_module(const struct dl_phdr_info *module) {
    return is_loaded(module, (uintptr_t)&coretrace_process, 1, PF_W);
}

static size_t padded(size_t size, size_t alignment) { return (size + alignment - 1) & ~(alignment - 1); }

/* Where a segment's contents lie in memory, or null if they are not loaded. They are found by their offset in the file,
   since objcopy can leave the segment with an address of 0. */
static const char *contents_of(const struct dl_phdr_info *module, const Elf64_Phdr *part) {
    FOR_EACH_SEGMENT(segment, module) {
        uint64_t offset = part->p_offset - segment->p_offset;
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_R) || offset >= segment->p_filesz) continue;
        if (part->p_memsz <= segment->p_filesz - offset)
            return (const char *)(module->dlpi_addr + segment->p_vaddr + offset);
    }
    return NULL;
}

/* A note's contents, or null. Every size is checked, since tools that move or remove notes can leave a note segment
   that holds something else. */
const char *coretrace_find_note(const struct dl_phdr_info *module, const char *name, uint32_t type, size_t *size) {
    FOR_EACH_SEGMENT(segment, module) {
        const char *notes = segment->p_type == PT_NOTE ? contents_of(module, segment) : NULL;
        if (!notes || (uintptr_t)notes % 4 != 0) continue;
        size_t alignment = segment->p_align == 8 ? 8 : 4;
        for (size_t at = 0; at + sizeof(Elf64_Nhdr) <= segment->p_memsz;) {
            const Elf64_Nhdr *note = (const Elf64_Nhdr *)(notes + at);
            if (note->n_namesz == 0) { /* objcopy leaves zeros where it has removed a note. */
                at += sizeof note->n_namesz;
                continue;
            }
            size_t contents = padded(at + sizeof *note + note->n_namesz, alignment);
            if (contents + note->n_descsz > segment->p_memsz) break;
            at = padded(contents + note->n_descsz, alignment);
            if (note->n_type != type || note->n_namesz <= strlen(name) || memcmp(note + 1, name, strlen(name) + 1) != 0)
                continue;
            *size = note->n_descsz;
            return notes + contents;
        }
    }
    return NULL;
}

static int32_t *distance_in(const struct dl_phdr_info *module) {
    size_t size = 0;
    const char *contents = coretrace_find_note(module, NOTE_NAME, CORETRACE_FORMAT_VERSION, &size);
    return size == sizeof(int32_t) ? (int32_t *)contents : NULL;
}

bool coretrace_has_recorder(const struct dl_phdr_info *module) { return distance_in(module); }

/* Searches the module's writable data for the anchor's magic number. It goes backwards, since the recorder is linked
   after the module's own objects. */
static const struct anchor *search_for_anchor(const struct dl_phdr_info *module) {
    FOR_EACH_SEGMENT(segment, module) {
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_W)) continue;
        uintptr_t start = module->dlpi_addr + segment->p_vaddr,
                  end = (start + segment->p_filesz) & ~(uintptr_t)(ANCHOR_SIZE - 1);
        bool is_readable = false;
        for (uintptr_t after = end; after >= start + ANCHOR_SIZE; after -= ANCHOR_SIZE) {
            const struct anchor *anchor = (const struct anchor *)after - 1;
            if (after == end || after % 4096 == 0) is_readable = coretrace_is_readable(anchor);
            if (is_readable && anchor->magic == ANCHOR_MAGIC) return anchor;
        }
    }
    return NULL;
}

static struct coretrace_process *if_registry(struct coretrace_process *process) {
    return coretrace_is_block(process, CORETRACE_PROCESS_MAGIC) ? process : NULL;
}

/* Null unless the module has a copy of the recorder that has started. */
static struct coretrace_process *process_of(const struct dl_phdr_info *module) {
    const int32_t *distance = distance_in(module);
    if (!distance) return NULL;
    uintptr_t guess = (uintptr_t)distance + (uintptr_t)(intptr_t)*distance;
    const struct anchor *anchor = (const struct anchor *)guess;
    if (guess % sizeof(void *) == 0 && is_loaded(module, guess, sizeof(void *), PF_W) &&
        coretrace_is_readable(anchor)) {
        if (if_registry(anchor->process)) return anchor->process;
        if (guess % ANCHOR_SIZE == 0 && anchor->magic == ANCHOR_MAGIC) return NULL;
    }
    anchor = search_for_anchor(module);
    return anchor ? if_registry(anchor->process) : NULL;
}

/* Corrects the distance in this module's note, which copies of the first release follow without a check. A note that
   patchelf has moved lies in a writable segment, so it can be corrected. */
static void mend_own_note(const struct dl_phdr_info *module) {
    int32_t *distance = distance_in(module);
    if (distance && is_loaded(module, (uintptr_t)distance, sizeof *distance, PF_W))
        *distance = (int32_t)((uintptr_t)&coretrace_process - (uintptr_t)distance);
}

struct search {
    struct coretrace_process *found;
    bool has_seen_program;
};

static int look_in(struct dl_phdr_info *module, size_t size, void *context) {
    (void)size;
    struct search *search = context;
    search->has_seen_program |= module->dlpi_phdr == (const Elf64_Phdr *)getauxval(AT_PHDR) || !module->dlpi_name[0];
    if (coretrace_is_own_module(module))
        mend_own_note(module);
    else if (!search->found)
        search->found = process_of(module);
    return 0;
}

/* Finds the registry through the executable, without the loader's list. AT_PHDR says where the program headers are and
   PT_PHDR where they were linked to be, and the difference is the load bias. */
static struct coretrace_process *process_of_program(void) {
    struct dl_phdr_info program = {.dlpi_phdr = (const Elf64_Phdr *)getauxval(AT_PHDR),
                                   .dlpi_phnum = (uint16_t)getauxval(AT_PHNUM)};
    FOR_EACH_SEGMENT(segment, &program) {
        if (segment->p_type != PT_PHDR) continue;
        program.dlpi_addr = (uintptr_t)program.dlpi_phdr - segment->p_vaddr;
        return process_of(&program);
    }
    return NULL;
}

/* A library that dlmopen has loaded sees only its own namespace. It may join the program's recorder, but not become
   an owner: it could then never be unloaded, and its libc's thread keys would overwrite the program's. */
struct coretrace_process *coretrace_find_process(bool *may_become_owner) {
    struct search search = {NULL, false};
    dl_iterate_phdr(look_in, &search);
    *may_become_owner = search.has_seen_program;
    return search.found || search.has_seen_program ? search.found : process_of_program();
}
