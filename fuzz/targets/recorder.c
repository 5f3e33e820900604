/* The recorder's parsers of what a user or a program hands it: settings, skip files, the choice of modules, LD_PRELOAD,
   the guard's settings and seccomp filters. Most are static functions, so their files are included whole. The first
   byte picks the parser. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "../../recorder/preload/choice.c"

#include "../../recorder/intercept/skip_list.c"
#include "../../recorder/preload/children.c"
#include "../../recorder/preload/guard/guard_start.c"
/* NOLINTEND(bugprone-suspicious-include) */

#include <stdlib.h>

char coretrace_own_path[PATH_ROOM] = "/cache/libcoretrace-record.so";
__typeof__(coretrace_guard_settings) coretrace_guard_settings;

/* There is no supervisor to tell. */
void coretrace_note_child(char *const *variables, enum coretrace_preloading preloading) { (void)variables,(void)preloading; }

/* `text` is variables with a NUL after each. */
static void environment(char *text, size_t size) {
    enum { MOST = 16 };
    char *variables[MOST + 1] = {0}, *copy[MOST + 1], variable[LONGEST_VARIABLE_COPIED];
    for (size_t count = 0, at = 0; count < MOST && at < size; at += strlen(text + at) + 1) variables[count++] = text + at;
    coretrace_read_settings(variables);
    struct copying copying = plan_copy(variables);
    copying.drops_library = size % 2;
    if (copying.count) make_copy(variables, copying, copy, variable);
    coretrace_drop_from_environment(variables);
}

/* A skip file is mapped, so nothing ends it but its size. */
static void skip_file(const char *bytes, size_t size) {
    static struct list list;
    list.file = (struct file){bytes, size};
    memset(list.filter, 0xff, sizeof list.filter);
    is_listed(&list, "parse", strlen("parse"));
}

/* `text` is a module's path, a NUL, and what serves as a pattern, as PATH and as the other variables. */
static void choice(const char *text, size_t size) {
    const char *given = strlen(text) < size ? text + strlen(text) + 1 : "";
    uint64_t number = 0;
    matches(given, text);
    strncpy(search_path, given, sizeof search_path - 1);
    is_in_search_path(text);
    is_installed(text);
    take_number(given, &number);
    read_guard_settings(given);
}

static void filter(const void *code, size_t size) {
    coretrace_filter_allows(code, size / sizeof(struct coretrace_instruction), SYS_futex, (const long[]){1, -1, 0, 1L << 40, 5, 6});
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size-- == 0) return 0;
    /* A block of the exact size lets the sanitizer see a read of one byte too many. */
    bool is_text = bytes[0] % 2 == 0;
    char *copy = calloc(size + is_text, 1);
    memcpy(copy, bytes + 1, size);
    switch (bytes[0] % 4) {
    case 0: environment(copy, size); break;
    case 1: skip_file(copy, size); break;
    case 2: choice(copy, size); break;
    default: filter(copy, size);
    }
    free(copy);
    return 0;
}
