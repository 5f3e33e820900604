/* For `coretrace tune`: counts every call of this module, in a file that all processes of the command share. */
#include "intercept.h"

#include <fcntl.h>
#include <sys/mman.h>

#define SLOT_BITS 18
#define SLOTS (1U << SLOT_BITS)

struct counter {
    uint64_t offset; /* The address of the hook's call, less the module's load bias. */
    uint64_t calls;
};

struct table {
    struct coretrace_module module;
    struct counter counters[SLOTS];
};

static struct table *table;
static uint64_t bias; /* This process's load bias. The one in the shared table may be another process's. */

/* The folder has a file for each build, named by its build id. */
void coretrace_start_counting(const struct coretrace_module *module) {
    if (!coretrace_process->settings->counts[0] || !coretrace_file_may_grow_to(sizeof *table)) return;
    char path[sizeof coretrace_settings.counts + 2 * sizeof module->build_id + 2];
    char *end = stpcpy(path, coretrace_process->settings->counts);
    *end++ = '/';
    coretrace_put_hex(end, module->build_id, module->build_id_size);
    long file = coretrace_open(path, O_RDWR | O_CREAT);
    if (file < 0) return;
    bool has_room = SYSTEM_CALL(SYS_fallocate, file, 0, 0, sizeof *table) == 0;
    void *mapping = has_room ? coretrace_map(NULL, sizeof *table, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0) : NULL;
    SYSTEM_CALL(SYS_close, file);
    if (!mapping) return;
    table = mapping;
    table->module = *module;
    bias = module->bias;
}

IN_HOOK void coretrace_count(uint64_t address) {
    if (!table) return;
    uint64_t offset = address - bias;
    uint64_t slot = coretrace_hash(offset, SLOT_BITS);
    for (uint32_t tries = 0; tries < SLOTS; tries++, slot = (slot + 1) % SLOTS) {
        struct counter *counter = &table->counters[slot];
        uint64_t found = __atomic_load_n(&counter->offset, __ATOMIC_RELAXED);
        if (!found &&
            __atomic_compare_exchange_n(&counter->offset, &found, offset, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
            found = offset;
        }
        if (found != offset) continue;
        __atomic_fetch_add(&counter->calls, 1, __ATOMIC_RELAXED);
        return;
    }
}
