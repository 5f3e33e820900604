/* What this copy of the recorder learns of its process when it starts. */
#include "base.h"

/* `coretrace_registry` is the symbol by which coretrace finds the rings. The magic number after the pointer lets
   the other copies find it where the module's note no longer leads to it. */
/* clang-format off */
__asm__(".pushsection .data\n"
        ".balign " EXPANDED_STRING(ANCHOR_SIZE) "\n"
        ".globl coretrace_process, coretrace_registry\n"
        ".hidden coretrace_process\n"
        ".type coretrace_registry, %object\n"
        ".size coretrace_registry, 8\n"
        "coretrace_process:\n"
        "coretrace_registry:\n"
        ".quad 0, " EXPANDED_STRING(ANCHOR_MAGIC) "\n"
        ".popsection");
/* clang-format on */

/* libc's own sigaction. A call by name would go through the recorder's wrapper. */
coretrace_sigaction_function *coretrace_libc_sigaction;

#ifdef __x86_64__
bool coretrace_has_xsave;
#endif

struct coretrace_budget *coretrace_budget;

/* The signal handler of another version's recorder, which the program must not see either. Usually null. */
sighandler_t coretrace_other_stand_in;
