/* Starts the guard if CORETRACE_GUARD asks for it, and stops it for a library that it would break. */
#include "guard.h"

#include <fcntl.h>
#include <sys/auxv.h>

int __cxa_atexit(void (*function)(void *), void *argument, void *module);

static bool is_started;

static bool read_guard_settings(const char *text) {
    static const char digits[] = "0123456789abcdef";
    uint64_t *word = (uint64_t *)&coretrace_guard_settings,
             *end = word + sizeof coretrace_guard_settings / sizeof *word;
    for (const char *at = text; *at && word < end; at++) {
        const char *digit = strchr(digits, *at);
        if (digit)
            *word = *word << 4 | (uint64_t)(digit - digits);
        else
            word++;
    }
    return *text && coretrace_guard_settings.reach <= CORETRACE_GUARD_ALL &&
           coretrace_guard_settings.rule_count <= CORETRACE_MAX_SITE_RULES;
}

static bool is_for_this_program(void) {
    if (!coretrace_guard_settings.program) return true;
    char path[PATH_ROOM];
    long length = SYSTEM_CALL(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", path, sizeof path);
    return length > 0 && coretrace_checksum((const uint8_t *)path, (size_t)length) == coretrace_guard_settings.program;
}

static enum coretrace_guard_refusal begin(void) {
    /* Before glibc 2.34, libpthread starts first. A constructor that has run may have copied the address of `free`. */
    if (environ) return CORETRACE_STARTED_LATE;
    if (!coretrace_start_slots()) return CORETRACE_SYSTEM_FORBIDS;
    return coretrace_interpose_guard();
}

/* Call before the history's watchers are put in place, so that they forward to the guard. */
void coretrace_start_guard(char **environment) {
    if (getauxval(AT_SECURE) || !read_guard_settings(coretrace_value_of(environment, "CORETRACE_GUARD"))) return;
    if (!is_for_this_program()) return;
    coretrace_process->guard_offset = offsetof(struct coretrace_process, guard);
    coretrace_process->guard.refusal = begin();
    if (coretrace_process->guard.refusal) return;
    coretrace_process->guard.table = (uintptr_t)&coretrace_guard_table;
    coretrace_at_fault = coretrace_guard_note_fault;
    __cxa_atexit(coretrace_guard_check_all, NULL, NULL);
    coretrace_start_choosing();
    is_started = true;
}

/* Call before the constructors of a library that dlopen has loaded. If the library uses the allocator's own interface,
   none of its blocks may be guarded, so the guard takes no more. */
void coretrace_fit_guard_to(const struct dl_phdr_info *opened) {
    if (!is_started || !coretrace_uses_allocators_own_names(opened)) return;
    coretrace_stop_choosing();
    if (!coretrace_is_cut_off) coretrace_process->guard.refusal = CORETRACE_ALLOCATOR_IS_USED_BY_NAME;
}
