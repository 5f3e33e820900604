/* Finds the function that the loader would bind a name to. dlsym will not do: it may allocate before the program's
   allocator is ready, it resets dlerror, and it knows nothing of the version that a module was linked against. */
#include "history.h"

#include "../runtime/base/symbols.h"

struct search {
    const char *name;
    uint32_t version;
    struct coretrace_definition found;
};

/* glibc before 2.34 is spread over several libraries, which define some functions twice. Its loader even
   has a `malloc`. */
static bool is_libc(const struct coretrace_dynamic *dynamic) {
    static const char *const parts[] = {"libc.so.6",  "libpthread.so.0",      "libdl.so.2",
                                        "librt.so.1", "ld-linux-x86-64.so.2", "ld-linux-aarch64.so.1"};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        if (coretrace_same_name(dynamic->soname, parts[i])) return true;
    }
    /* musl's name differs between distributions. */
    return coretrace_look_up(dynamic, "__libc_current_sigrtmax", 0).is_defined;
}

static int search_module(struct dl_phdr_info *module, size_t size, void *context) {
    (void)size;
    struct search *search = context;
    struct coretrace_dynamic dynamic;
    coretrace_read_dynamic(module, &dynamic);
    struct coretrace_symbol symbol = coretrace_look_up(&dynamic, search->name, search->version);
    if (!symbol.is_defined) return 0;
    if (!search->found.module)
        search->found = (struct coretrace_definition){symbol.address, module->dlpi_phdr, is_libc(&dynamic), false};
    else if (!search->found.is_in_libc || !is_libc(&dynamic))
        search->found.has_rival = true;
    return 0;
}

/* Finds the first definition in the order of loading, which is the loader's choice for every module that was loaded at
   start-up. */
struct coretrace_definition coretrace_find_definition(const char *name, uint32_t version) {
    struct search search = {name, version, {0}};
    dl_iterate_phdr(search_module, &search);
    return search.found;
}
