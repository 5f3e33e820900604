/* The recorder's parsers of what a user or a program hands it: settings, skip files, the choice of modules, LD_PRELOAD,
   the guard's settings, seccomp filters, the command line, a module's file and the names of ring files. Most are static
   functions, so their files are included whole. The first byte picks the parser. */
/* NOLINTBEGIN(bugprone-suspicious-include) */
#include "../../recorder/preload/choice.c"

#include "../../recorder/intercept/skip_list.c"
#include "../../recorder/preload/children.c"
#include "../../recorder/preload/guard/guard_start.c"
#include "../../recorder/runtime/owner/command.c"
#include "../../recorder/runtime/owner/leftovers.c"
/* NOLINTEND(bugprone-suspicious-include) */

#include <stdlib.h>

char coretrace_own_path[OWN_PATH_ROOM] = "/cache/libcoretrace-record.so";
__typeof__(coretrace_guard_settings) coretrace_guard_settings;
struct coretrace_process *coretrace_process = &(struct coretrace_process){0};

/* There is no supervisor to tell. */
void coretrace_note_child(char *const *variables, enum coretrace_preloading preloading) { (void)variables,(void)preloading; }

enum { MOST = 16 };

/* `text` is words with a NUL after each. `words` must hold only nulls. */
static void split(char *text, size_t size, char *words[MOST + 1]) {
    for (size_t count = 0, at = 0; count < MOST && at < size; at += strlen(text + at) + 1) words[count++] = text + at;
}

static void environment(char *text, size_t size) {
    char *variables[MOST + 1] = {0}, *copy[MOST + 1], variable[LONGEST_VARIABLE_COPIED];
    split(text, size, variables);
    coretrace_read_settings(variables);
    struct copying copying = plan_copy(variables);
    copying.drops_library = size % 2;
    if (copying.count) make_copy(variables, copying, copy, variable);
    coretrace_drop_from_environment(variables);
}

/* The words serve both as the arguments and as the environment whose values are masked in them. */
static void command_line(char *text, size_t size) {
    char *words[MOST + 1] = {0}, *kept = coretrace_process->command;
    split(text, size, words);
    memset(kept, 0, sizeof coretrace_process->command);
    coretrace_keep_command(words, words);
    if (kept[sizeof coretrace_process->command - 1]) abort();
}

static bool open_code(struct coretrace_skipper *skipper) { return (void)skipper, true; }
static bool skip_code(struct coretrace_skipper *skipper, uint64_t address, uint64_t size) { return (void)skipper, address && size; }
static void close_code(struct coretrace_skipper *skipper) { (void)skipper; }

/* The loader never reads a file's sections, so a module that runs may have any. */
static void module_file(const char *bytes, size_t size) {
    static struct list list = {.file = {"main\n", 5}};
    memset(list.filter, 0xff, sizeof list.filter);
    struct coretrace_module module = {.start = (uintptr_t)bytes};
    skip_listed(&list, (struct file){bytes, size}, &module, &(struct coretrace_skipper){open_code, skip_code, close_code, NULL});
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
    is_in_search_path(text, given);
    is_installed(text);
    take_number(given, &number);
    read_guard_settings(given);
    is_ring_name(text, (uint32_t)number);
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
    switch (bytes[0] % 6) {
    case 0: environment(copy, size); break;
    case 1: skip_file(copy, size); break;
    case 2: choice(copy, size); break;
    case 3: filter(copy, size); break;
    case 4: command_line(copy, size); break;
    default: module_file(copy, size);
    }
    free(copy);
    return 0;
}
