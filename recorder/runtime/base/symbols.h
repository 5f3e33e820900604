/* The dynamic symbols of loaded modules. */
#ifndef CORETRACE_SYMBOLS_H
#define CORETRACE_SYMBOLS_H

#include "base.h"

#include <link.h>

#pragma GCC visibility push(hidden)

struct coretrace_relocations {
    const Elf64_Rela *first;
    size_t count;
};

/* What a module's dynamic section leads to. `symbols` is null if it has none. */
struct coretrace_dynamic {
    uint64_t bias;
    const Elf64_Dyn *entries;
    const Elf64_Sym *symbols;
    const char *names;
    const char *soname; /* Empty if it has none. */
    const uint32_t *gnu_hash, *hash;
    const Elf64_Half *versions;
    const Elf64_Verdef *defined_versions;
    const Elf64_Verneed *needed_versions;
    struct coretrace_relocations calls, data; /* The PLT's relocations, and the other relocations that have a symbol. */
};

struct coretrace_symbol {
    bool is_defined;
    uint64_t address; /* 0 if only the loader can resolve it, as with an ifunc. */
};

/* In place of a version's hash, which has 28 bits: the version that a program would get if it were linked today. */
#define CORETRACE_DEFAULT_VERSION UINT32_MAX

/* symbols.c */
void coretrace_read_dynamic_at(uint64_t bias, const Elf64_Dyn *entry, struct coretrace_dynamic *dynamic);
void coretrace_read_dynamic(const struct dl_phdr_info *module, struct coretrace_dynamic *dynamic);
uint32_t coretrace_version_of(const struct coretrace_dynamic *dynamic, size_t symbol);
struct coretrace_symbol coretrace_look_up(const struct coretrace_dynamic *dynamic, const char *name, uint32_t version);
bool coretrace_imports(const struct coretrace_dynamic *dynamic, const char *name);
size_t coretrace_symbol_count(const struct coretrace_dynamic *dynamic);
bool coretrace_same_name(const char *one, const char *other);

#pragma GCC visibility pop

#endif
