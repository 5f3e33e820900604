/* Starts the preloaded library. It is linked to be initialized first, before even the C library has its environment. */
#include "preload.h"

#include <sys/auxv.h>

/* Every sanitizer's runtime defines this function. Sanitizers intercept the same functions as the recorder, and take
   over the fatal signals. */
__attribute__((weak)) void __sanitizer_set_report_path(const char *path);

#ifdef CORETRACE_PRELOAD
/* gcc's AddressSanitizer refuses to start if another library is preloaded, although this one then does nothing. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
#endif

/* Asks the plan of the first module, which is the program, whether it is written in Go. Go is left alone, since it runs
   on stacks of its own and handles its own signals. */
static int judge_program(struct dl_phdr_info *program, size_t size, void *is_go) {
    (void)size;
    struct coretrace_plan header;
    long file = coretrace_open_plan(program, &header);
    *(bool *)is_go = file >= 0 && header.verdict == CORETRACE_GO;
    if (file >= 0) SYSTEM_CALL(SYS_close, file);
    return 1;
}

/* Recognizes a Go program without a plan, by the note in which Go's linker leaves its own build id. */
static int look_for_go(struct dl_phdr_info *program, size_t size, void *is_go) {
    enum { GO_BUILD_ID = 4 };
    *(bool *)is_go = coretrace_find_note(program, "Go", GO_BUILD_ID, &size);
    return 1;
}

static bool is_program(const char *start) {
    const char *path = (const char *)getauxval(AT_EXECFN), *slash = path ? strrchr(path, '/') : NULL;
    return slash && strncmp(slash + 1, start, strlen(start)) == 0;
}

/* qemu and valgrind hand their environment to a loader of their own, which would complain of this library. */
static bool is_emulator(void) {
    return is_program("qemu-") || (coretrace_settings.only_watches && is_program("valgrind"));
}

static int look_for_recorder(struct dl_phdr_info *module, size_t size, void *unused) {
    (void)size, (void)unused;
    return coretrace_has_recorder(module) && !coretrace_is_own_module(module);
}

/* Calls libc's sigaction. Its address is not used instead, since that may be a stub in the program's PLT, which is
   about to be redirected to this library. */
static int libc_sigaction(int signo, const struct sigaction *action, struct sigaction *old) {
    return __real_sigaction(signo, action, old);
}

static void start_watching(void) {
    coretrace_expect_unseen_filters();
    coretrace_prepare_modules("");
    if (!dl_iterate_phdr(look_for_recorder, NULL)) coretrace_offer_signal_stack_without_ring();
}

static void start_recording(char **environment) {
    struct coretrace_module own;
    if (!coretrace_add_module(&own)) return;
    coretrace_before_death = coretrace_fault_in_true_place;
    coretrace_prepare_for_tail_calls();
    coretrace_learn_jump_buffers();
    coretrace_expect_unseen_filters();
    coretrace_prepare_modules(coretrace_value_of(environment, "CORETRACE_MODULES"));
    if (!coretrace_process->patching.misses_later_modules) coretrace_watch_termination();
    /* Where no function is patched, nothing else would give the first thread its block. */
    coretrace_this_thread();
}

__attribute__((weak)) int __sigaction(int signo, const struct sigaction *action, struct sigaction *old);
__attribute__((weak)) void __asan_init(void);
__attribute__((weak)) void __tsan_init(void);
__attribute__((weak)) void __msan_init(void);
__attribute__((weak)) void __lsan_init(void);
__attribute__((weak)) void __ubsan_get_current_report_data(void);

/* A sanitizer stands in for libc's functions, and those crash until it has started, which would be just after this
   library. Returns false for a sanitizer that is not known. */
static bool start_sanitizer(void) {
    if (__asan_init)
        __asan_init();
    else if (__tsan_init)
        __tsan_init();
    else if (__msan_init)
        __msan_init();
    else if (__lsan_init)
        __lsan_init();
    else
        return __ubsan_get_current_report_data;
    return true;
}

/* Starts in a process that has a sanitizer, where no call is intercepted. Under `coretrace run` the recorder's handler
   still stands in for the signals that the sanitizer leaves alone. */
static void start_beside_sanitizer(char **arguments, char **environment) {
    if (!start_sanitizer()) return;
    coretrace_watch_sanitizer();
    coretrace_read_settings(environment);
    /* clang's UndefinedBehaviorSanitizer cannot be started from here, and `sigaction` is all that it stands in for. */
    bool may_set_handlers = __asan_init || __tsan_init || __msan_init || __lsan_init || __real_sigaction == __sigaction;
    if (!coretrace_settings.supervisor[0] || !may_set_handlers || dl_iterate_phdr(look_for_recorder, NULL)) return;
    coretrace_settings.only_watches = true;
    coretrace_join(arguments, environment, libc_sigaction);
}

static void start(int count, char **arguments, char **environment) {
    (void)count;
    if (__sanitizer_set_report_path) return start_beside_sanitizer(arguments, environment);
    int saved = errno;
    coretrace_find_own_folder();
    coretrace_read_settings(environment);
    bool is_left_alone = is_emulator();
    if (is_left_alone)
        coretrace_drop_from_environment(environment);
    else
        dl_iterate_phdr(coretrace_settings.only_watches ? look_for_go : judge_program, &is_left_alone);
    if (!is_left_alone && coretrace_join(arguments, environment, libc_sigaction)) {
        if (coretrace_settings.only_watches)
            start_watching();
        else
            start_recording(environment);
    }
    errno = saved;
}

__attribute__((used, section(".init_array"))) static void (*run_first)(int, char **, char **) = start;
