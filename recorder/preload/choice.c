/* Chooses the modules to patch.

   Patching costs more than a short process takes, and most of what a test run starts is tools that nobody is debugging.
   So by default the command itself and the user's own code are patched. An installed module is patched only if it is
   small, and a tool's only if it is a plug-in. */
#include "preload.h"

#include "../runtime/base/symbols.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/stat.h>

/* Patching this much code takes about 10 ms, and its private pages then slow each fork by about half a millisecond. */
#define MOST_CHEAP_CODE (4 * MIB)
#define MOST_CHEAP_PLUG_IN MIB

static char patterns[PATH_ROOM];
static enum {
    IS_COMMAND,
    IS_OF_INTEREST,
    IS_TOOL,
    IS_PLAIN_TOOL, /* A tool in which nothing will ever be patched, so that it needs no plan and no sketch. */
} process_kind;
static bool is_program_installed;
static uint64_t installed_code_patched; /* In the libraries that were loaded at start-up. */

const char *coretrace_name_of(const struct dl_phdr_info *module) {
    const char *path = module->dlpi_name[0] ? module->dlpi_name : (const char *)getauxval(AT_EXECFN),
               *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* Matches a name against a pattern with `*` and `?`, which ends at a slash or a NUL. fnmatch would read the environment
   and the locale before the C library has them. */
static bool matches(const char *pattern, const char *name) {
    const char *after_star = NULL, *star_reaches = NULL;
    while (*name) {
        if (*pattern == '*') {
            after_star = ++pattern;
            star_reaches = name;
        } else if (*pattern == '?' || *pattern == *name) {
            pattern++, name++;
        } else if (after_star) {
            pattern = after_star;
            name = ++star_reaches;
        } else {
            return false;
        }
    }
    while (*pattern == '*') pattern++;
    return !*pattern || *pattern == '/';
}

static bool is_in_search_path(const char *path, const char *search_path) {
    const char *slash = strrchr(path, '/');
    size_t length = slash ? (size_t)(slash - path) : 0;
    for (const char *folder = search_path; length && *folder; folder += *folder == ':') {
        const char *end = strchrnul(folder, ':');
        if ((size_t)(end - folder) == length && memcmp(folder, path, length) == 0) return true;
        folder = end;
    }
    return false;
}

/* Whether the path leads through the `bin` or `lib` of a prefix such as /usr, which has a `share` beside them. A build
   tree has none as a rule. */
static bool is_in_prefix(const char *path) {
    static const char *const folders[] = {"bin/", "sbin/", "lib/", "lib64/", "libexec/"};
    char share[PATH_ROOM + sizeof "share"];
    for (const char *slash = strchr(path, '/'); slash && slash - path < PATH_ROOM - 1; slash = strchr(slash + 1, '/')) {
        for (size_t i = 0; i < sizeof folders / sizeof *folders; i++) {
            if (strncmp(slash + 1, folders[i], strlen(folders[i])) != 0) continue;
            stpcpy(mempcpy(share, path, (size_t)(slash + 1 - path)), "share");
            if (slash == path || SYSTEM_CALL(SYS_faccessat, AT_FDCWD, share, F_OK) == 0) return true;
        }
    }
    return false;
}

static bool is_installed(const char *path) { return path[0] == '/' && is_in_prefix(path); }

static bool is_program(const struct dl_phdr_info *module) {
    return module->dlpi_phdr == (const Elf64_Phdr *)getauxval(AT_PHDR);
}

bool coretrace_is_beneath_program(const struct dl_phdr_info *module) {
    return coretrace_is_own_module(module) || coretrace_segment_at(module, getauxval(AT_SYSINFO_EHDR)) ||
           coretrace_segment_at(module, _r_debug.r_brk);
}

static uint64_t code_size_of(const struct dl_phdr_info *module) {
    uint64_t size = 0;
    for (const Elf64_Phdr *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
        size += segment->p_type == PT_LOAD && segment->p_flags & PF_X ? segment->p_memsz : 0;
    return size;
}

static const char *take_number(const char *text, uint64_t *number) {
    for (*number = 0; *text >= '0' && *text <= '9'; text++) *number = *number * 10 + (uint64_t)(*text - '0');
    return text + (*text == ':');
}

/* CORETRACE_COMMAND has the pid of the command's parent, and the device and inode of the command's file. Its process
   stays of interest when it becomes another program, as `env` and a script's interpreter do. */
static int judge_process(struct dl_phdr_info *program, size_t size, void *environment) {
    (void)size;
    const char *command = coretrace_value_of(environment, "CORETRACE_COMMAND");
    uint64_t parent = 0, device = 0, inode = 0;
    take_number(take_number(take_number(command, &parent), &device), &inode);
    const char *file = coretrace_file_of(program);
    char path[PATH_ROOM] = "";
    struct stat status = {0};
    SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, file, &status, 0);
    if (SYSTEM_CALL(SYS_readlinkat, AT_FDCWD, file, path, sizeof path - 1) < 0) strncpy(path, file, sizeof path - 1);
    is_program_installed = is_installed(path) || is_in_search_path(path, coretrace_value_of(environment, "PATH"));
    if (!*command || (status.st_dev == device && status.st_ino == inode))
        process_kind = IS_COMMAND;
    else if (!is_program_installed || SYSTEM_CALL(SYS_getppid) == (long)parent)
        process_kind = IS_OF_INTEREST;
    else
        process_kind = IS_TOOL;
    return 1;
}

/* Whether a tool's module is to be patched or may load one that is. A program that starts threads may be written in Go,
   which its sketch tells. */
static int needs_plans(struct dl_phdr_info *module, size_t size, void *unused) {
    (void)size, (void)unused;
    if (coretrace_is_beneath_program(module)) return false;
    struct coretrace_dynamic dynamic;
    coretrace_read_dynamic(module, &dynamic);
    if (coretrace_imports(&dynamic, "dlopen")) return true;
    if (is_program(module) && coretrace_imports(&dynamic, "pthread_create")) return true;
    return coretrace_allot_treatment(module, false) == CORETRACE_CHOSEN;
}

void coretrace_judge_process(char **environment) {
    const char *given = coretrace_value_of(environment, "CORETRACE_MODULES");
    if (strlen(given) < sizeof patterns) stpcpy(patterns, given);
    dl_iterate_phdr(judge_process, (void *)environment);
    if (process_kind == IS_TOOL && !patterns[0] && !dl_iterate_phdr(needs_plans, NULL)) process_kind = IS_PLAIN_TOOL;
}

bool coretrace_needs_plans(void) { return process_kind != IS_PLAIN_TOOL; }

bool coretrace_is_command(void) { return process_kind == IS_COMMAND; }

bool coretrace_is_program_installed(void) { return is_program_installed; }

void coretrace_choose_none(void) { stpcpy(patterns, "!*"); }

static enum coretrace_treatment by_default(const struct dl_phdr_info *module, bool is_plug_in) {
    static const char *const runtime[] = {"libm.so*",   "libmvec.so*",   "libgcc_s.so*", "libstdc++.so*",
                                          "libc++.so*", "libc++abi.so*", "libunwind*"};
    for (size_t i = 0; i < sizeof runtime / sizeof *runtime; i++) {
        if (matches(runtime[i], coretrace_name_of(module))) return CORETRACE_UNWANTED;
    }
    if (process_kind == IS_PLAIN_TOOL) return CORETRACE_TOO_COSTLY;
    if (is_program(module) && (process_kind == IS_COMMAND || !is_program_installed)) return CORETRACE_CHOSEN;
    /* An allocator's functions are the hottest of all, and the history tells more of them. */
    if (!is_program(module) && coretrace_find_definition("malloc", 0).module == module->dlpi_phdr)
        return CORETRACE_SKETCHED;
    if (!is_program(module) && !is_installed(module->dlpi_name)) return CORETRACE_CHOSEN;
    uint64_t size = code_size_of(module);
    if (process_kind == IS_TOOL)
        return is_plug_in && size <= MOST_CHEAP_PLUG_IN ? CORETRACE_CHOSEN : CORETRACE_TOO_COSTLY;
    if (is_plug_in || is_program(module)) return size <= MOST_CHEAP_CODE ? CORETRACE_CHOSEN : CORETRACE_TOO_COSTLY;
    /* The loader lists the program's own dependencies first, and those matter most. */
    if (installed_code_patched + size > MOST_CHEAP_CODE) return CORETRACE_TOO_COSTLY;
    installed_code_patched += size;
    return CORETRACE_CHOSEN;
}

/* The user's patterns are separated by slashes, which no file name holds, and a later pattern overrules an earlier one.
 */
enum coretrace_treatment coretrace_allot_treatment(const struct dl_phdr_info *module, bool is_plug_in) {
    /* The C library is never patched: the hooks call it themselves, and it runs code in threads that are half started
       or half ended. */
    static const char *const never[] = {"libc.so*", "libpthread.so*", "libdl.so*", "librt.so*"};
    const char *name = coretrace_name_of(module);
    for (size_t i = 0; i < sizeof never / sizeof *never; i++) {
        if (matches(never[i], name)) return CORETRACE_UNWANTED;
    }
    enum coretrace_treatment treatment =
        !patterns[0] || patterns[0] == '!' ? by_default(module, is_plug_in) : CORETRACE_SKETCHED;
    for (const char *pattern = patterns; *pattern; pattern += *pattern == '/') {
        if (matches(pattern + (*pattern == '!'), name))
            treatment = *pattern == '!' ? CORETRACE_SKETCHED : CORETRACE_CHOSEN;
        pattern = strchrnul(pattern, '/');
    }
    return treatment;
}
