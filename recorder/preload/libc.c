/* How the preloaded library reaches the program's C library, which may be any glibc from 2.17 on.

   The library is linked against nothing, so it asks for no symbol version that the program's glibc could lack. Each
   function that it needs is defined here, and jumps to glibc's own definition. A call that the loader had bound could
   reach another library's stand-in, before that library's constructor has run. */
#include "preload.h"

#include "../runtime/base/symbols.h"

#ifdef CORETRACE_PRELOAD
/* Those that an old glibc lacks, such as `_Fork`, are called only on behalf of a program that imports them. */
/* clang-format off */
#define EACH_FUNCTION(DO)                                                                                              \
    DO(__cxa_atexit) DO(__errno_location) DO(__register_atfork) DO(_setjmp) DO(chdir) DO(dl_iterate_phdr) DO(fork)     \
    DO(getauxval) DO(on_exit) DO(pthread_self) DO(pthread_setspecific) DO(setsid) DO(sigfillset) DO(snprintf)          \
    DO(strtoll) DO(pthread_cancel) DO(pthread_create) DO(pthread_join) DO(pthread_setcancelstate) DO(abort)            \
    DO(_Exit) DO(_Fork) DO(__longjmp_chk) DO(__sysv_signal) DO(_exit) DO(_longjmp) DO(execv) DO(execve) DO(execveat)   \
    DO(execvp) DO(execvpe) DO(fexecve) DO(longjmp) DO(mlockall) DO(prctl) DO(pthread_setname_np) DO(quick_exit)        \
    DO(sigaction) DO(sigaltstack) DO(siglongjmp) DO(signal) DO(swapcontext) DO(syscall)
/* Before glibc 2.34 these are missing until libpthread is loaded, so they have fallbacks below. */
#define EACH_THREAD_FUNCTION(DO) DO(pthread_getcpuclockid) DO(pthread_key_create)

#define DEFINE_SLOT(name) __attribute__((used, visibility("hidden"))) void (*coretrace_libcs_##name)(void);
#define DEFINE_JUMP(name)                                                                                              \
    __asm__(".pushsection .text\n.balign 16\n.globl " #name "\n.hidden " #name "\n" #name ":\n"                        \
            ".cfi_startproc\n" JUMP_THROUGH("coretrace_libcs_" #name) ".cfi_endproc\n.popsection");
#define LIST_SLOT(name) {#name, &coretrace_libcs_##name},

EACH_FUNCTION(DEFINE_SLOT)
EACH_THREAD_FUNCTION(DEFINE_SLOT)
EACH_FUNCTION(DEFINE_JUMP)

static const struct {
    const char *name;
    void (**slot)(void);
} functions[] = {EACH_FUNCTION(LIST_SLOT) EACH_THREAD_FUNCTION(LIST_SLOT)};
/* clang-format on */

#define LIBCS(name) ((__typeof__(&(name)))coretrace_libcs_##name)

static bool take_functions_from(const char *soname) {
    for (const struct link_map *map = _r_debug.r_map; map; map = map->l_next) {
        struct coretrace_dynamic dynamic;
        coretrace_read_dynamic_at(map->l_addr, map->l_ld, &dynamic);
        if (!coretrace_same_name(dynamic.soname, soname)) continue;
        for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
            uint64_t address = coretrace_look_up(&dynamic, functions[i].name, CORETRACE_DEFAULT_VERSION).address;
            if (address) *functions[i].slot = (void (*)(void))address;
        }
        return true;
    }
    return false;
}

/* Call while the loader's list cannot change. */
void coretrace_find_thread_library(void) {
    if (!coretrace_libcs_pthread_key_create) take_functions_from("libpthread.so.0");
}

/* Call before anything else. Returns false if the program has no glibc that will do, as under musl. */
bool coretrace_find_libc(void) {
    if (!&_r_debug || !take_functions_from("libc.so.6")) return false;
    coretrace_find_thread_library();
    return coretrace_libcs_getauxval;
}

int __register_atfork(void (*prepare)(void), void (*in_parent)(void), void (*in_child)(void), void *module);

int coretrace_atfork(void (*prepare)(void), void (*in_parent)(void), void (*in_child)(void)) {
    return __register_atfork(prepare, in_parent, in_child, NULL);
}

int coretrace_key_create(pthread_key_t *key, void (*destructor)(void *)) {
    return LIBCS(pthread_key_create) ? LIBCS(pthread_key_create)(key, destructor) : ENOSYS;
}

int coretrace_getcpuclockid(pthread_t thread, clockid_t *clock) {
    return LIBCS(pthread_getcpuclockid) ? LIBCS(pthread_getcpuclockid)(thread, clock) : ENOSYS;
}

/* The aliases are made in assembly, since glibc's headers have declared these names as visible. */
__asm__(".hidden pthread_atfork, pthread_key_create, pthread_getcpuclockid\n"
        ".globl pthread_atfork, pthread_key_create, pthread_getcpuclockid\n"
        ".set pthread_atfork, coretrace_atfork\n"
        ".set pthread_key_create, coretrace_key_create\n"
        ".set pthread_getcpuclockid, coretrace_getcpuclockid");
#endif
