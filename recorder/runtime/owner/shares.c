/* How much of the process's address space and mappings the recorder may take. */
#include "owner.h"

#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

#define SHARE_OF_BYTES 16
#define SHARE_OF_MAPPINGS 8

/* What the threads' blocks and signal stacks take at present. The lock guards it. */
struct coretrace_room coretrace_room_taken;

static uint64_t most_mappings = 65530; /* The kernel's default. */
static uint64_t most_committed = UINT64_MAX, most_address_space = UINT64_MAX, most_data = UINT64_MAX;

/* One of the kernel's settings. `coretrace record` hands it down in a variable, since opening a file of /proc is a
   noticeable part of a short process's life. */
static uint64_t kernel_setting(char **environment, const char *variable, const char *path, uint64_t if_unknown) {
    char file[24];
    const char *text = getauxval(AT_SECURE) ? "" : coretrace_value_of(environment, variable);
    if (!*text && coretrace_read_file(path, file, sizeof file)) text = file;
    if (*text < '0' || *text > '9') return if_unknown;
    uint64_t number = 0;
    for (const char *digit = text; *digit >= '0' && *digit <= '9'; digit++)
        number = number * 10 + (uint64_t)(*digit - '0');
    return number;
}

void coretrace_read_system_limits(char **environment) {
    most_mappings = kernel_setting(environment, "CORETRACE_MAX_MAP_COUNT", "/proc/sys/vm/max_map_count", most_mappings);
    /* In mode 2, even pages that are never touched count against a limit, by default the swap and half the memory. */
    struct sysinfo machine = {0};
    uint64_t mode = kernel_setting(environment, "CORETRACE_OVERCOMMIT_MEMORY", "/proc/sys/vm/overcommit_memory", 0);
    if (mode == 2 && SYSTEM_CALL(SYS_sysinfo, &machine) == 0) {
        most_committed = (machine.totalram / 2 + machine.totalswap) * machine.mem_unit;
    }
}

/* The recorder's share. The limits are read anew each time, since the program may change them. */
struct coretrace_room coretrace_share(void) {
    most_address_space = coretrace_limit(RLIMIT_AS, most_address_space);
    most_data = coretrace_limit(RLIMIT_DATA, most_data);
    uint64_t most_bytes = coretrace_least(most_committed, coretrace_least(most_address_space, most_data));
    return (struct coretrace_room){most_bytes / SHARE_OF_BYTES, most_mappings / SHARE_OF_MAPPINGS};
}
