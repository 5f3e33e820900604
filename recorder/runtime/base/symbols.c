/* Reads a loaded module's dynamic symbols. It calls nothing, so it works before the C library has been found. */
#include "symbols.h"

#define VERSION_INDEX 0x7fff
#define VERSION_IS_OLD 0x8000
#define FIRST_NAMED_VERSION 2

/* Compares names without strcmp, which the program may have replaced with code that is not ready to run. */
bool coretrace_same_name(const char *one, const char *other) {
    while (*one && *one == *other) one++, other++;
    return *one == *other;
}

void coretrace_read_dynamic_at(uint64_t bias, const Elf64_Dyn *entry, struct coretrace_dynamic *dynamic) {
    *dynamic = (struct coretrace_dynamic){.bias = bias, .entries = entry, .soname = ""};
    size_t relative_count = 0, soname = 0;
    for (; entry && entry->d_tag != DT_NULL; entry++) {
        uint64_t value = entry->d_un.d_val;
        /* glibc relocates some of these entries in place, and musl none. */
        const void *table = (const void *)(value < bias ? bias + value : value);
        switch (entry->d_tag) {
        case DT_SYMTAB: dynamic->symbols = table; break;
        case DT_STRTAB: dynamic->names = table; break;
        case DT_SONAME: soname = value; break;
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
    if (dynamic->names) dynamic->soname = dynamic->names + soname;
    if (relative_count && relative_count <= dynamic->data.count) {
        dynamic->data.first += relative_count;
        dynamic->data.count -= relative_count;
    }
}

void coretrace_read_dynamic(const struct dl_phdr_info *module, struct coretrace_dynamic *dynamic) {
    const Elf64_Dyn *entry = NULL;
    for (const Elf64_Phdr *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        if (segment->p_type == PT_DYNAMIC) entry = (const Elf64_Dyn *)(module->dlpi_addr + segment->p_vaddr);
    }
    coretrace_read_dynamic_at(module->dlpi_addr, entry, dynamic);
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
    const struct coretrace_dynamic *dynamic;
    const char *name;
    uint32_t version;
    struct coretrace_symbol found;
};

static bool has_wanted_version(const struct search *search, size_t index) {
    const struct coretrace_dynamic *dynamic = search->dynamic;
    if (!search->version || !dynamic->versions) return true;
    if (search->version == CORETRACE_DEFAULT_VERSION) return !(dynamic->versions[index] & VERSION_IS_OLD);
    uint32_t version = coretrace_version_of(dynamic, index);
    return !version || version == search->version;
}

static void consider(struct search *search, size_t index) {
    const Elf64_Sym *symbol = &search->dynamic->symbols[index];
    if (symbol->st_shndx == SHN_UNDEF) return;
    if (!coretrace_same_name(search->dynamic->names + symbol->st_name, search->name)) return;
    if (!has_wanted_version(search, index)) return;
    /* Functions that are written in assembly, as in aarch64's vDSO, may have no type. */
    unsigned type = ELF64_ST_TYPE(symbol->st_info);
    bool is_plain = (type == STT_FUNC || type == STT_NOTYPE) && ELF64_ST_BIND(symbol->st_info) != STB_LOCAL;
    uint64_t address = is_plain ? search->dynamic->bias + symbol->st_value : 0;
    /* With several versions, of which the caller asked for none, the choice is the loader's. */
    bool is_ambiguous = search->found.is_defined && search->found.address != address;
    search->found = (struct coretrace_symbol){true, is_ambiguous ? 0 : address};
}

struct gnu_table {
    uint32_t bucket_count, first_symbol, filter_words, filter_shift;
};

static const uint32_t *buckets_of(const struct gnu_table *table) {
    return (const uint32_t *)((const uint64_t *)(table + 1) + table->filter_words);
}

static void search_gnu_table(struct search *search) {
    const struct gnu_table *table = (const void *)search->dynamic->gnu_hash;
    uint32_t hash = 5381;
    for (const char *at = search->name; *at; at++) hash = hash * 33 + (uint8_t)*at;
    const uint32_t *buckets = buckets_of(table), *chains = buckets + table->bucket_count;
    for (uint32_t index = table->bucket_count ? buckets[hash % table->bucket_count] : 0; index; index++) {
        uint32_t link = chains[index - table->first_symbol];
        if ((link | 1) == (hash | 1)) consider(search, index);
        if (link & 1) break;
    }
}

/* The old table's second word is the number of symbols. In the new one, the last chain ends with the last symbol. */
size_t coretrace_symbol_count(const struct coretrace_dynamic *dynamic) {
    const struct gnu_table *table = (const void *)dynamic->gnu_hash;
    if (!table) return dynamic->hash ? dynamic->hash[1] : 0;
    const uint32_t *buckets = buckets_of(table), *chains = buckets + table->bucket_count;
    uint32_t last = 0;
    for (uint32_t i = 0; i < table->bucket_count; i++) last = buckets[i] > last ? buckets[i] : last;
    while (last && !(chains[last - table->first_symbol] & 1)) last++;
    return last + 1;
}

/* Whether the module asks for a definition of this name. It may miss a function whose address a program that is not
   position-independent takes, since such a symbol is listed among the definitions. */
bool coretrace_imports(const struct coretrace_dynamic *dynamic, const char *name) {
    const struct gnu_table *table = (const void *)dynamic->gnu_hash;
    size_t count = table ? table->first_symbol : coretrace_symbol_count(dynamic);
    for (size_t index = 1; dynamic->symbols && index < count; index++) {
        const Elf64_Sym *symbol = &dynamic->symbols[index];
        if (symbol->st_shndx == SHN_UNDEF && coretrace_same_name(dynamic->names + symbol->st_name, name)) return true;
    }
    return false;
}

/* `version` is the hash of a version's name, CORETRACE_DEFAULT_VERSION, or 0 for a reference that names none. */
struct coretrace_symbol coretrace_look_up(const struct coretrace_dynamic *dynamic, const char *name, uint32_t version) {
    struct search search = {dynamic, name, version, {false, 0}};
    if (!dynamic->symbols) return search.found;
    if (dynamic->gnu_hash) {
        search_gnu_table(&search);
        return search.found;
    }
    for (size_t index = 1, count = coretrace_symbol_count(dynamic); index < count; index++) consider(&search, index);
    return search.found;
}
