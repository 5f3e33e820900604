/* Points a module's import slots at the history's watchers, and at the wrappers that `coretrace cc` would have
   linked. */
#include "preload.h"

#include "../runtime/base/symbols.h"

#include <dlfcn.h>
#include <sched.h>

/* clang-format off */
#define WRAPPERS(each)                                                                                    \
    each(longjmp) each(_longjmp) each(siglongjmp) each(__longjmp_chk) each(swapcontext) each(sigaltstack) \
    each(_exit) each(_Exit)
/* clang-format on */

/* The wrappers are declared without their true types, since only their addresses are needed here. */
#define DECLARE(name)         \
    void __wrap_##name(void); \
    static void (*real_##name)(void);
#define LIST(name) {#name, __wrap_##name, &real_##name, CORETRACE_MUST_BE_SEEN},
#pragma GCC visibility push(hidden)
WRAPPERS(DECLARE)
sighandler_t __wrap_signal(int signo, sighandler_t handler);
sighandler_t __wrap___sysv_signal(int signo, sighandler_t handler);
#pragma GCC visibility pop

WATCH(int, sigaction, (int signo, const struct sigaction *action, struct sigaction *old)) {
    return coretrace_shimmed_sigaction(signo, action, old);
}

WATCH(sighandler_t, signal, (int signo, sighandler_t handler)) {
    return coretrace_shimmed_signal(signo, handler, __wrap_signal);
}

WATCH(sighandler_t, __sysv_signal, (int signo, sighandler_t handler)) {
    return coretrace_shimmed_signal(signo, handler, __wrap___sysv_signal);
}

#define WATCH_SETTER(name, hiding_stand_in)                                                       \
    static void (*real_##name)(void);                                                             \
    static sighandler_t set_by_##name(int signo, sighandler_t handler) {                          \
        return hiding_stand_in(signo, handler, (sighandler_t (*)(int, sighandler_t))real_##name); \
    }                                                                                             \
    static sighandler_t WATCHER(name)(int signo, sighandler_t handler) {                          \
        return coretrace_shimmed_signal(signo, handler, set_by_##name);                           \
    }
#define OLDER_SETTERS(each) each(sysv_signal) each(bsd_signal) each(ssignal) each(sigset)
#define LIST_SETTER(name) IMPORT(name, CORETRACE_MUST_BE_SEEN),

WATCH_SETTER(sysv_signal, coretrace_signal)
WATCH_SETTER(bsd_signal, coretrace_signal)
WATCH_SETTER(ssignal, coretrace_signal)
WATCH_SETTER(sigset, coretrace_sigset)

/* A program that looks `sigaction` up by name, as the JVM does to check its handlers, must not see the shims either.
   Any other lookup jumps on, since dlsym's answer depends on the module that calls it. */
#ifdef __x86_64__
#pragma GCC visibility push(hidden)
__attribute__((used)) void (*coretrace_real_dlsym)(void);
void WATCHER(dlsym)(void);

__attribute__((used)) bool coretrace_seeks_sigaction(void *handle, const char *name) {
    return handle == RTLD_DEFAULT && coretrace_same_name(name, "sigaction");
}

__attribute__((used)) void *coretrace_find_sigaction(void *handle, const char *name) {
    void *found = ((void *(*)(void *, const char *))coretrace_real_dlsym)(handle, name);
    return found == (void *)coretrace_libcs_sigaction ? (void *)WATCHER(sigaction) : found;
}
#pragma GCC visibility pop

__asm__(".pushsection .text\n"
        ".globl coretrace_watch_dlsym\n .hidden coretrace_watch_dlsym\n .type coretrace_watch_dlsym, @function\n"
        "coretrace_watch_dlsym:\n"
        ".cfi_startproc\n"
        "endbr64\n"
        ".irp register, rdi, rsi, rsi\n push %\\register\n .cfi_adjust_cfa_offset 8\n .endr\n"
        "call coretrace_seeks_sigaction\n"
        ".irp register, rsi, rsi, rdi\n pop %\\register\n .cfi_adjust_cfa_offset -8\n .endr\n"
        "test %al, %al\n"
        "jnz coretrace_find_sigaction\n"
        "jmp *coretrace_real_dlsym(%rip)\n"
        ".cfi_endproc\n"
        ".size coretrace_watch_dlsym, . - coretrace_watch_dlsym\n"
        ".popsection");
#endif

WATCH(pid_t, _Fork, (void)) { return coretrace_process->owner->fork_with(REAL(_Fork)); }

WATCH(int, daemon, (int keep_folder, int keep_files)) { return coretrace_become_daemon(keep_folder, keep_files); }

WATCH(void *, __cxa_begin_catch, (void *exception)) {
    coretrace_catch_in_caller_of(__builtin_frame_address(0));
    return REAL(__cxa_begin_catch)(exception);
}

WATCH(int, pthread_create,
      (pthread_t * thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument)) {
    coretrace_expect_threads();
    coretrace_make_wanted_file();
    return REAL(pthread_create)(thread, attributes, start, argument);
}

WATCH(int, thrd_create, (void *thread, int (*start)(void *), void *argument)) {
    coretrace_expect_threads();
    return REAL(thrd_create)(thread, start, argument);
}

/* Its last three arguments are optional, and passing on whatever is in their places does no harm. */
WATCH(int, clone,
      (int (*start)(void *), void *stack, int flags, void *argument, void *parent_tid, void *tls, void *child_tid)) {
    if ((flags & (CLONE_VM | CLONE_VFORK)) == CLONE_VM) coretrace_expect_threads();
    return REAL(clone)(start, stack, flags, argument, parent_tid, tls, child_tid);
}

static const struct coretrace_import wrapper_imports[] = {
    WRAPPERS(LIST) OLDER_SETTERS(LIST_SETTER) IMPORT(sigaction, CORETRACE_MUST_BE_SEEN),
    IMPORT(signal, CORETRACE_MUST_BE_SEEN),
    IMPORT(__sysv_signal, CORETRACE_MUST_BE_SEEN),
#ifdef __x86_64__
    {"dlsym", WATCHER(dlsym), &coretrace_real_dlsym, CORETRACE_LIBC_ONLY},
#endif
    IMPORT(_Fork, CORETRACE_LIBC_ONLY),
    IMPORT(daemon, CORETRACE_LIBC_ONLY),
    IMPORT(__cxa_begin_catch, CORETRACE_ANY_DEFINITION),
    IMPORT(pthread_create, CORETRACE_ANY_DEFINITION),
    IMPORT(thrd_create, CORETRACE_LIBC_ONLY),
    IMPORT(clone, CORETRACE_LIBC_ONLY),
    {0},
};

/* What a process that is only watched needs besides the calls that history/untraced.c lists. */
static const struct coretrace_import watching_imports[] = {LIST(sigaltstack){0}};
static const struct coretrace_import no_imports[] = {{0}};

static void reroute_calls(const void *module, const uint64_t *slot, uint64_t watcher) {
    coretrace_reroute_calls(module, slot, watcher);
}

void coretrace_redirect_imports(const struct coretrace_loaded *module, const struct dl_phdr_info *info,
                                bool is_from_start_up) {
    bool only_watches = coretrace_settings.only_watches;
    struct coretrace_redirection how = {
        .more_imports = {coretrace_child_imports,
                         coretrace_settings.supervisor[0] ? coretrace_kill_imports : no_imports,
                         only_watches ? watching_imports : wrapper_imports,
                         only_watches ? no_imports : coretrace_panic_imports,
                         only_watches ? coretrace_watched_thread_imports : coretrace_cancellation_imports},
        .only_first_imports = coretrace_has_recorder(info),
        .is_from_start_up = is_from_start_up,
        .reroute_calls = reroute_calls,
        .context = module,
    };
    if (module->plan) {
        how.called_slots = PLAN_TABLE(module->plan, slots, uint32_t);
        how.called_slot_count = module->plan->slots.count;
    }
    coretrace_redirect_module(info, &how);
}
