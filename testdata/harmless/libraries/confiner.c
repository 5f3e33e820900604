// Installs filters from code that is not linked with the recorder's wrappers.
#include "filter.h"

void allow_only_untraced(int way, const int *calls) { install_filter(way, calls, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS); }
