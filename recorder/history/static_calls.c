/* A static program has no PLT, so `coretrace cc` gives it one for the commonest calls, through the linker's --wrap.
   With one module, a function still has one address. Each entry leads to the real function until history starts. */
#include "history.h"

#ifdef CORETRACE_STATIC
/* Only names that the standards reserve, and that a static C library links anyway or can link without a clash. */
/* clang-format off */
#define EACH_C_CALL(DO)                                                                                              \
    DO(malloc) DO(calloc) DO(realloc) DO(free) DO(fopen) DO(getenv) DO(pthread_mutex_lock) DO(pthread_mutex_trylock) \
    DO(pthread_mutex_unlock)
/* clang-format on */

/* clang-format off */
#define DEFINE_ENTRY(name)                                                                                  \
    void __real_##name(void);                                                                               \
    __attribute__((used, visibility("hidden"))) void (*coretrace_slot_##name)(void) = __real_##name;        \
    __asm__(".pushsection .text\n.balign 16\n.weak __wrap_" #name "\n.hidden __wrap_" #name "\n__wrap_" #name ":\n" \
            ".cfi_startproc\n" JUMP_THROUGH("coretrace_slot_" #name) ".cfi_endproc\n.popsection");
/* clang-format on */
#define LIST_ENTRY(name) {#name, &coretrace_slot_##name},

EACH_C_CALL(DEFINE_ENTRY)

const struct coretrace_static_call coretrace_static_calls[] = {EACH_C_CALL(LIST_ENTRY){0}};

/* glibc's allocator has this function, and none of those that imitate its other names do. */
__attribute__((weak)) void __malloc_fork_lock_parent(void);

bool coretrace_has_static_glibc_allocator(void) { return __malloc_fork_lock_parent; }
#else
const struct coretrace_static_call coretrace_static_calls[] = {{0}};

bool coretrace_has_static_glibc_allocator(void) { return false; }
#endif
