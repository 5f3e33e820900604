/* The CORETRACE_* environment variables. A bad value keeps the default, and the report says so. */
#include "base.h"

#include <sys/auxv.h>

#define KIB 1024ULL
#define MIN_RING_SIZE (4 * KIB)
#define MAX_RING_SIZE (KIB * KIB * KIB)

struct coretrace_settings coretrace_settings = {
    .ring_size = KIB * KIB, .exited_threads = 16, .slow_us = 20, .keeps_history = true};

/* getenv does not work yet when an executable's recorder starts. */
const char *coretrace_value_of(char **environment, const char *name) {
    size_t length = strlen(name);
    for (char **entry = environment; entry && *entry; entry++) {
        if (**entry == *name && strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return *entry + length + 1;
    }
    return "";
}

/* Returns what follows the number, or null if there is no number. */
static const char *parse_number(const char *text, uint64_t *number) {
    const char *at = text;
    for (*number = 0; *at >= '0' && *at <= '9' && *number <= MAX_RING_SIZE; at++)
        *number = *number * 10 + (uint64_t)(*at - '0');
    return at == text ? NULL : at;
}

/* Rounds a ring's size up to a power of two. Returns 0 if the size is out of range. */
uint64_t coretrace_ring_size_for(uint64_t bytes) {
    return bytes < MIN_RING_SIZE || bytes > MAX_RING_SIZE ? 0 : 1ULL << (64 - __builtin_clzll(bytes - 1));
}

static bool set_ring_size(const char *text) {
    uint64_t size = 0;
    const char *unit = parse_number(text, &size);
    if (!unit) return false;
    static const char prefixes[] = "kmg";
    const char *prefix = *unit ? strchr(prefixes, *unit | ' ') : NULL;
    if (prefix) {
        if (size > MAX_RING_SIZE) return false;
        size <<= 10 * (prefix - prefixes + 1);
        unit += (unit[1] | ' ') == 'i' ? 2 : 1;
    }
    if ((*unit | ' ') == 'b') unit++;
    if (*unit || !coretrace_ring_size_for(size)) return false;
    coretrace_settings.ring_size = coretrace_ring_size_for(size);
    return true;
}

static bool set_number(uint64_t *setting, const char *text) {
    uint64_t count = 0;
    const char *rest = parse_number(text, &count);
    if (!rest || *rest || count > MAX_RING_SIZE) return false;
    *setting = count;
    return true;
}

/* A percentage such as `3%`, `0.5%` or `3`, or `none`. */
static bool set_budget(const char *text) {
    enum { PPM_PER_PERCENT = 10000, MOST_PERCENT = 1000 };
    if (strcmp(text, "none") == 0) return true;
    uint64_t percent = 0;
    const char *rest = parse_number(text, &percent);
    if (!rest || percent > MOST_PERCENT) return false;
    uint64_t ppm = percent * PPM_PER_PERCENT;
    if (*rest == '.') {
        for (uint64_t unit = PPM_PER_PERCENT / 10; *++rest >= '0' && *rest <= '9'; unit /= 10)
            ppm += unit * (uint64_t)(*rest - '0');
    }
    if (rest[*rest == '%'] || !ppm) return false;
    coretrace_settings.budget_ppm = (uint32_t)ppm;
    return true;
}

/* Stores the path as an absolute one, since the program may change its working folder. */
static bool set_path(char *path, const char *text) {
    path[0] = 0; /* The preloaded library reads the settings twice. */
    if (text[0] != '/' && SYSTEM_CALL(SYS_getcwd, path, PATH_ROOM) < 0) return false;
    size_t used = strlen(path);
    if (used + strlen(text) + 2 > PATH_ROOM) {
        path[0] = 0;
        return false;
    }
    if (used) path[used++] = '/';
    memcpy(path + used, text, strlen(text) + 1);
    return true;
}

uint32_t coretrace_read_settings(char **environment) {
    if (getauxval(AT_SECURE)) return 0;
    uint32_t problems = 0;
    const char *text = coretrace_value_of(environment, "CORETRACE_RING_SIZE");
    if (*text && !set_ring_size(text)) problems |= CORETRACE_BAD_RING_SIZE;
    text = coretrace_value_of(environment, "CORETRACE_EXITED_THREADS");
    if (*text && !set_number(&coretrace_settings.exited_threads, text)) problems |= CORETRACE_BAD_EXITED_THREADS;
    text = coretrace_value_of(environment, "CORETRACE_DIR");
    if (*text && !set_path(coretrace_settings.folder, text)) problems |= CORETRACE_BAD_DIR;
    text = coretrace_value_of(environment, "CORETRACE_SLOW_US");
    if (*text && !set_number(&coretrace_settings.slow_us, text)) problems |= CORETRACE_BAD_SLOW_US;
    text = coretrace_value_of(environment, "CORETRACE_SKIP");
    if (*text && !set_path(coretrace_settings.skip, text)) problems |= CORETRACE_BAD_SKIP;
    /* `coretrace tune` sets this, and reads the files of processes that have exited. */
    coretrace_settings.keeps_file = *coretrace_value_of(environment, "CORETRACE_KEEP_FILE");
    text = coretrace_value_of(environment, "CORETRACE_CLOCK");
    coretrace_settings.is_sampled = strcmp(text, "sampled") == 0;
    if (*text && !coretrace_settings.is_sampled && strcmp(text, "exact") != 0) problems |= CORETRACE_BAD_CLOCK;
    text = coretrace_value_of(environment, "CORETRACE_PERF");
    coretrace_settings.uses_perf = strcmp(text, "1") == 0;
    if (*text && !coretrace_settings.uses_perf && strcmp(text, "0") != 0) problems |= CORETRACE_BAD_PERF;
    text = coretrace_value_of(environment, "CORETRACE_HISTORY");
    coretrace_settings.keeps_history = strcmp(text, "0") != 0;
    if (*text && coretrace_settings.keeps_history && strcmp(text, "1") != 0) problems |= CORETRACE_BAD_HISTORY;
    text = coretrace_value_of(environment, "CORETRACE_BUDGET");
    if (*text && !set_budget(text)) problems |= CORETRACE_BAD_BUDGET;
    /* `coretrace run` sets these two. */
    if (*coretrace_value_of(environment, "CORETRACE_ONLY_WATCH")) coretrace_settings.only_watches = true;
    text = coretrace_value_of(environment, "CORETRACE_SUPERVISOR");
    if (strlen(text) < sizeof coretrace_settings.supervisor)
        memcpy(coretrace_settings.supervisor, text, strlen(text) + 1);
    return problems;
}
