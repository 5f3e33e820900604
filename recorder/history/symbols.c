/* Finds the function that the loader would bind a name to. dlsym will not do: it may allocate before the program's
   allocator is ready, it resets dlerror, and it knows nothing of the version that a module was linked against. */
#include "symbols.h"

#define VERSION_INDEX 0x7fff
#define FIRST_NAMED_VERSION 2

/* Compares names without strcmp, which the program may have replaced with code that is not ready to run. */
bool coretrace_same_name(const char *one, const char *other) {
    while (*one && *one == *other) one++, other++;
    return *one == *other;
}

void coretrace_read_dynamic(const struct dl_phdr_info *module, struct coretrace_dynamic *dynamic) {
    *dynamic = (struct coretrace_dynamic){0};
    const Elf64_Dyn *entry = NULL;
    for (const Elf64_Phdr *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        if (segment->p_type == PT_DYNAMIC) entry = (const Elf64_Dyn *)(module->dlpi_addr + segment->p_vaddr);
    }
    size_t relative_count = 0;
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        uint64_t value = entry->d_un.d_val;
        /* glibc relocates some of these entries in place, and musl none. */
        const void *table = (const void *)(value < module->dlpi_addr ? module->dlpi_addr + value : value);
        switch (entry->d_tag) {
        case DT_SYMTAB: dynamic->symbols = table; break;
        case DT_STRTAB: dynamic->names = table; break;
        case DT_GNU_HASH: dynamic->gnu_hash = table; break;
        case DT_HASH: dynamic->hash = table; break;
        case DT_VERSYM: dynamic->versions = table; break;
        case DT_VERDEF: dynamic->defined_versions = table; break;
        case DT_VERNEED: dynamic->needed_versions = table; break;
        case DT_JMPREL: dynamic->calls.first = table; break;
        case DT_PLTRELSZ: dynamic->calls.count = value / sizeof(Elf64_Rela); break;
        case DT_RELA: dynamic->data.first = table; break;
        case DT_RELASZ: dynamic->data.count = value / sizeof(Elf64_Rela); break;
        case DT_RELACOUNT: relative_count = value; break;
        default: break;
        }
    }
    if (relative_count && relative_count <= dynamic->data.count) {
        dynamic->data.first += relative_count;
        dynamic->data.count -= relative_count;
    }
}

static const void *following(const void *record, uint32_t offset) {
    return offset ? (const char *)record + offset : NULL;
}

/* The hash of the version's name, or 0 if the symbol has none. */
uint32_t coretrace_version_of(const struct coretrace_dynamic *dynamic, size_t symbol) {
    unsigned index = dynamic->versions ? dynamic->versions[symbol] & VERSION_INDEX : 0;
    if (index < FIRST_NAMED_VERSION) return 0;
    for (const Elf64_Verdef *version = dynamic->defined_versions; version;
         version = following(version, version->vd_next)) {
        if (version->vd_ndx == index) return version->vd_hash;
    }
    for (const Elf64_Verneed *file = dynamic->needed_versions; file; file = following(file, file->vn_next)) {
        for (const Elf64_Vernaux *version = following(file, file->vn_aux); version;
             version = following(version, version->vna_next)) {
            if ((version->vna_other & VERSION_INDEX) == index) return version->vna_hash;
        }
    }
    return 0;
}

struct search {
    const char *name;
    uint32_t version;
    struct coretrace_definition found;
};

static void consider(struct search *search, const struct dl_phdr_info *module, const struct coretrace_dynamic *dynamic,
                     size_t index) {
    const Elf64_Sym *symbol = &dynamic->symbols[index];
    if (symbol->st_shndx == SHN_UNDEF || !coretrace_same_name(dynamic->names + symbol->st_name, search->name)) return;
    uint32_t version = coretrace_version_of(dynamic, index);
    if (search->version && version && version != search->version) return;
    bool is_plain = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && ELF64_ST_BIND(symbol->st_info) != STB_LOCAL;
    uint64_t address = is_plain ? module->dlpi_addr + symbol->st_value : 0;
    struct coretrace_definition *found = &search->found;
    if (!found->module)
        *found = (struct coretrace_definition){address, module->dlpi_phdr, false};
    else if (found->module != module->dlpi_phdr)
        found->has_rival = true;
    else if (found->address != address)
        found->address = 0; /* Several versions, and the caller asked for none. */
}

static void search_gnu_table(struct search *search, const struct dl_phdr_info *module,
                             const struct coretrace_dynamic *dynamic) {
    const struct {
        uint32_t bucket_count, first_symbol, filter_words, filter_shift;
    } *header = (const void *)dynamic->gnu_hash;
    uint32_t hash = 5381;
    for (const char *at = search->name; *at; at++) hash = hash * 33 + (uint8_t)*at;
    const uint32_t *buckets = (const uint32_t *)((const uint64_t *)(header + 1) + header->filter_words);
    const uint32_t *chains = buckets + header->bucket_count;
    for (uint32_t index = header->bucket_count ? buckets[hash % header->bucket_count] : 0; index; index++) {
        uint32_t link = chains[index - header->first_symbol];
        if ((link | 1) == (hash | 1)) consider(search, module, dynamic, index);
        if (link & 1) break;
    }
}

static int search_module(struct dl_phdr_info *module, size_t size, void *search) {
    (void)size;
    struct coretrace_dynamic dynamic;
    coretrace_read_dynamic(module, &dynamic);
    if (!dynamic.symbols) return 0;
    if (dynamic.gnu_hash) {
        search_gnu_table(search, module, &dynamic);
        return 0;
    }
    /* The old table's second word is the number of symbols. */
    for (uint32_t index = 1; dynamic.hash && index < dynamic.hash[1]; index++)
        consider(search, module, &dynamic, index);
    return 0;
}

/* Finds the first definition in the order of loading, which is the loader's choice for every module that was loaded at
   start-up. */
struct coretrace_definition coretrace_find_definition(const char *name, uint32_t version) {
    struct search search = {name, version, {0}};
    dl_iterate_phdr(search_module, &search);
    return search.found;
}
