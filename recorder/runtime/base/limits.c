/* The limits on the process's resources. */
#include "base.h"

#include <sys/resource.h>

/* A write past the limit would kill the program. */
bool coretrace_file_may_grow_to(uint64_t size) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
}
