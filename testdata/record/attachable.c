/* Lets a debugger that is not the program's parent attach to it. */
#include <sys/prctl.h>

__attribute__((constructor)) static void allow_debuggers(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }
