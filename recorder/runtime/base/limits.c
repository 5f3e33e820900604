/* The limits on the process's resources. */
#include "base.h"

#include <sys/resource.h>
#include <sys/vfs.h>

uint64_t coretrace_limit(int resource, uint64_t if_unknown) {
    uint64_t soft_and_hard[2] = {if_unknown, if_unknown};
    SYSTEM_CALL(SYS_prlimit64, 0, resource, NULL, soft_and_hard);
    return soft_and_hard[0];
}

/* A write past RLIMIT_FSIZE would kill the program with SIGXFSZ. */
bool coretrace_file_may_grow_to(uint64_t size) { return size <= coretrace_limit(RLIMIT_FSIZE, 0); }

/* Whether a file that has `taken` bytes may have `size` more. One file gets a quarter of the free space. The
   reserve keeps the files of many processes from filling the file system between them. */
bool coretrace_file_has_room(long file, uint64_t taken, uint64_t size) {
    struct statfs system = {0};
    if (SYSTEM_CALL(SYS_fstatfs, file, &system) < 0) return false;
    if (system.f_blocks == 0) return true; /* The file system reports no size, so it sets no limit. */
    uint64_t available = system.f_bavail * (uint64_t)system.f_bsize;
    uint64_t reserve = coretrace_least(system.f_blocks * (uint64_t)system.f_bsize / 4, 64 * MIB);
    return taken + size <= (available + taken) / 4 && size + reserve <= available;
}
