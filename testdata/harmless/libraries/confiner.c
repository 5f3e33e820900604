// Installs filters where the recorder's wrappers cannot see it.
#include "filter.h"
#include <errno.h>

void refuse_unseen(const int *calls) { install_filter(1, calls, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW); }
