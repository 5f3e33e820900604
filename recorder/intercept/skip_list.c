/* Finds the functions of a module that CORETRACE_SKIP lists. They are found by name in the module's symbol table, so
   the list outlives a rebuild. */
#include "intercept.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>

#define FILTER_BITS (1U << 15)

struct file {
    const char *bytes;
    size_t size;
};

struct list {
    struct file file;
    uint8_t filter[FILTER_BITS / 8]; /* Hashes of the names, which spare most symbols a search of the file. */
};

static struct file map_file(const char *path) {
    long descriptor = coretrace_open(path, O_RDONLY | O_NONBLOCK);
    if (descriptor < 0) return (struct file){NULL, 0};
    long size = SYSTEM_CALL(SYS_lseek, descriptor, 0L, SEEK_END);
    const char *bytes = size == 0  ? ""
                        : size < 0 ? NULL
                                   : coretrace_map(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    SYSTEM_CALL(SYS_close, descriptor);
    return (struct file){bytes, bytes ? (size_t)size : 0};
}

static void unmap_file(struct file file) {
    if (file.size) SYSTEM_CALL(SYS_munmap, file.bytes, file.size);
}

/* A name ends at a dot, so that it stands for the clones and cold parts of its function too. */
static size_t name_length(const char *name, const char *end) {
    const char *at = name;
    while (at < end && (unsigned char)*at > ' ' && *at != '.' && *at != '#') at++;
    return (size_t)(at - name);
}

static uint32_t hash_of(const char *name, size_t length) {
    uint32_t hash = 5381;
    for (size_t i = 0; i < length; i++) hash = hash * 33 + (unsigned char)name[i];
    return hash % FILTER_BITS;
}

/* The name on the line at `*at`, which then moves to the next line. */
static const char *next_name(struct file file, const char **at, size_t *length) {
    const char *end = file.bytes + file.size;
    const char *name = *at;
    if (end - name >= 3 && memcmp(name, "\xef\xbb\xbf", 3) == 0) name += 3;
    while (name < end && (*name == ' ' || *name == '\t')) name++;
    *length = name_length(name, end);
    for (*at = name; *at < end && **at != '\n' && **at != '\r';) ++*at;
    if (*at < end) ++*at;
    return name;
}

static bool is_listed(const struct list *list, const char *symbol, size_t length) {
    uint32_t hash = hash_of(symbol, length);
    if (length == 0 || !(list->filter[hash / 8] >> hash % 8 & 1)) return false;
    for (const char *at = list->file.bytes; at < list->file.bytes + list->file.size;) {
        size_t listed_length = 0;
        const char *name = next_name(list->file, &at, &listed_length);
        if (listed_length == length && memcmp(name, symbol, length) == 0) return true;
    }
    return false;
}

static bool file_holds(struct file file, uint64_t offset, uint64_t size) {
    return offset <= file.size && size <= file.size - offset;
}

/* Null if the file has no symbol table, or has been replaced since the module was loaded. A replacement shows in the
   first KiB, which has the headers and the build id. */
static const Elf64_Shdr *symbol_table(struct file file, const struct coretrace_module *module) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)file.bytes;
    if (file.size < 1024 || memcmp(file.bytes, (const void *)module->start, 1024) != 0) return NULL;
    if (!file_holds(file, header->e_shoff, (uint64_t)header->e_shnum * sizeof(Elf64_Shdr))) return NULL;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(file.bytes + header->e_shoff);
    for (const Elf64_Shdr *table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB || table->sh_link >= header->e_shnum) continue;
        const Elf64_Shdr *names = &sections[table->sh_link];
        if (file_holds(file, table->sh_offset, table->sh_size) && file_holds(file, names->sh_offset, names->sh_size))
            return table;
    }
    return NULL;
}

static uint32_t skip_listed(const struct list *list, struct file file, const struct coretrace_module *module,
                            struct coretrace_skipper *skipper) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)file.bytes;
    const Elf64_Shdr *table = symbol_table(file, module);
    if (!table) return CORETRACE_SKIP_NO_SYMBOLS;
    const Elf64_Shdr *names = (const Elf64_Shdr *)(file.bytes + header->e_shoff) + table->sh_link;
    const Elf64_Sym *symbols = (const Elf64_Sym *)(file.bytes + table->sh_offset);
    bool is_writable = skipper->open(skipper);
    for (const Elf64_Sym *symbol = symbols; is_writable && symbol < symbols + table->sh_size / sizeof *symbol;
         symbol++) {
        if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || !symbol->st_size || symbol->st_name >= names->sh_size)
            continue;
        const char *name = file.bytes + names->sh_offset + symbol->st_name;
        if (symbol->st_shndx == SHN_UNDEF || !is_listed(list, name, name_length(name, file.bytes + file.size)))
            continue;
        if (skipper->skip(skipper, module->bias + symbol->st_value, symbol->st_size))
            __atomic_fetch_add(&coretrace_process->functions_skipped, 1, __ATOMIC_RELAXED);
    }
    skipper->close(skipper);
    return is_writable ? 0 : CORETRACE_SKIP_REFUSED;
}

void coretrace_apply_skip_list(const struct coretrace_module *module, struct coretrace_skipper *skipper) {
    if (!coretrace_process->settings->skip[0]) return;
    struct list list = {map_file(coretrace_process->settings->skip), {0}};
    uint32_t problem = CORETRACE_BAD_SKIP;
    /* A NUL means UTF-16, or no text at all. */
    if (list.file.bytes && !memchr(list.file.bytes, 0, list.file.size)) {
        for (const char *at = list.file.bytes; at < list.file.bytes + list.file.size;) {
            size_t length = 0;
            const char *name = next_name(list.file, &at, &length);
            list.filter[hash_of(name, length) / 8] |= 1U << hash_of(name, length) % 8;
        }
        struct file own = map_file(module->path);
        problem = skip_listed(&list, own, module, skipper);
        unmap_file(own);
    }
    unmap_file(list.file);
    __atomic_fetch_or(&coretrace_process->problems, problem | CORETRACE_SKIP_TRIED, __ATOMIC_RELAXED);
}
