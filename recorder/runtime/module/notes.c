/* How the copies of the recorder find each other. Each module has a note with the distance to its pointer to the
   registry. Unlike a symbol, a note survives version scripts and RTLD_LOCAL. But patchelf moves notes and leaves
   what they hold, so the distance is only a first guess.

   The note's type is a hash of the recorder's sources, so copies of different versions share nothing. Each takes the
   other's module for an untraced one. */
#include "module.h"

#include <sys/auxv.h>

#define NOTE_NAME "coretrace"
#define ANY_TYPE 0

/* clang-format off */
__asm__(".pushsection .note.coretrace, \"a\", %note\n"
        ".balign 4\n"
        ".long 10, 4, " EXPANDED_STRING(CORETRACE_SOURCES_HASH) "\n"
        ".asciz \"" NOTE_NAME "\"\n"
        ".balign 4\n"
        ".long coretrace_process - .\n"
        ".popsection");
/* clang-format on */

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
            bool has_type = note->n_type == type || type == ANY_TYPE;
            if (!has_type || note->n_namesz <= strlen(name) || memcmp(note + 1, name, strlen(name) + 1) != 0) continue;
            *size = note->n_descsz;
            return notes + contents;
        }
    }
    return NULL;
}

static int32_t *distance_in(const struct dl_phdr_info *module) {
    size_t size = 0;
    const char *contents = coretrace_find_note(module, NOTE_NAME, CORETRACE_SOURCES_HASH, &size);
    return size == sizeof(int32_t) ? (int32_t *)contents : NULL;
}

bool coretrace_has_recorder(const struct dl_phdr_info *module) { return distance_in(module); }

bool coretrace_has_recorder_of_any_version(const struct dl_phdr_info *module) {
    size_t size = 0;
    return coretrace_find_note(module, NOTE_NAME, ANY_TYPE, &size);
}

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

/* Null unless the module has a copy of the recorder that has started. */
static struct coretrace_process *process_of(const struct dl_phdr_info *module) {
    const int32_t *distance = distance_in(module);
    if (!distance) return NULL;
    uintptr_t guess = (uintptr_t)distance + (uintptr_t)(intptr_t)*distance;
    const struct anchor *anchor = (const struct anchor *)guess;
    bool is_right = guess % ANCHOR_SIZE == 0 && is_loaded(module, guess, ANCHOR_SIZE, PF_W) &&
                    coretrace_is_readable(anchor) && anchor->magic == ANCHOR_MAGIC;
    if (!is_right) anchor = search_for_anchor(module);
    return anchor && coretrace_is_block(anchor->process, CORETRACE_PROCESS_MAGIC) ? anchor->process : NULL;
}

struct search {
    struct coretrace_process *found;
    bool has_seen_program;
};

static int look_in(struct dl_phdr_info *module, size_t size, void *context) {
    (void)size;
    struct search *search = context;
    search->has_seen_program |= module->dlpi_phdr == (const Elf64_Phdr *)getauxval(AT_PHDR) || !module->dlpi_name[0];
    if (!search->found && !coretrace_is_own_module(module)) search->found = process_of(module);
    return 0;
}

static int holds_other_version(struct dl_phdr_info *module, size_t size, void *code) {
    (void)size;
    return is_loaded(module, (uintptr_t)code, 1, PF_X) && coretrace_has_recorder_of_any_version(module) &&
           !coretrace_has_recorder(module);
}

/* Whether the code lies in a module with a recorder of another version. */
bool coretrace_is_beside_other_version(const void *code) { return dl_iterate_phdr(holds_other_version, (void *)code); }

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
    struct search search = {0};
    dl_iterate_phdr(look_in, &search);
    *may_become_owner = search.has_seen_program;
    return search.found || search.has_seen_program ? search.found : process_of_program();
}
