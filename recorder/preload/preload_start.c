/* Starts the preloaded library. It is linked to be initialized first, before even the C library has its environment. */
#include "guard/guard.h"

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
    long file = coretrace_open_plan(program, coretrace_allot_treatment(program, false) == CORETRACE_CHOSEN, &header);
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
    return coretrace_has_recorder_of_any_version(module) && !coretrace_is_own_module(module);
}

static void start_watching(void) {
    coretrace_expect_unseen_filters();
    coretrace_prepare_modules();
    if (!dl_iterate_phdr(look_for_recorder, NULL)) coretrace_offer_signal_stack_without_ring();
}

static uint64_t unpatched_pc(uint64_t pc) {
    struct coretrace_place place;
    return coretrace_find_place(pc, &place) ? place.address : pc;
}

static void start_recording(void) {
    struct coretrace_module own;
    if (!coretrace_add_module(&own)) return;
    coretrace_unpatched_pc = unpatched_pc;
    coretrace_before_death = coretrace_fault_in_true_place;
    coretrace_prepare_for_tail_calls();
    coretrace_learn_jump_buffers();
    coretrace_expect_unseen_filters();
    /* The loader starts only one library first, and before glibc 2.34 that is libpthread. Other constructors have then
       run, and code cannot be patched under a thread that one of them has started. */
    if (environ && coretrace_has_other_threads()) coretrace_choose_none();
    coretrace_puts_file_off = coretrace_settings.supervisor[0] && coretrace_is_program_installed();
    if (coretrace_puts_file_off) coretrace_wants_file = false;
    coretrace_prepare_modules();
    if (!coretrace_process->patching.misses_later_modules) coretrace_watch_termination();
    /* Where no function is patched, nothing else would give the first thread its block. */
    coretrace_current_thread();
}

/* Starts in a process that has a sanitizer, where no call is intercepted. Under `coretrace run` the recorder's handler
   still stands in for the signals that the sanitizer leaves alone. */
static void start_beside_sanitizer(char **arguments, char **environment) {
    coretrace_watch_sanitizer();
    coretrace_read_settings(environment);
    if (!coretrace_settings.supervisor[0] || dl_iterate_phdr(look_for_recorder, NULL)) return;
    coretrace_settings.only_watches = true;
    coretrace_join(arguments, environment, __real_sigaction);
}

static void start(int count, char **arguments, char **environment) {
    (void)count;
    if (!coretrace_find_libc()) return;
    if (__sanitizer_set_report_path) return start_beside_sanitizer(arguments, environment);
    int saved = errno;
    coretrace_is_first_to_run = !environ;
    coretrace_begin_calibration();
    coretrace_find_own_folder(environment);
    coretrace_read_settings(environment);
    if (!coretrace_settings.only_watches) coretrace_judge_process(environment);
    if (!coretrace_settings.only_watches && coretrace_is_command()) coretrace_allow_progress(environment);
    bool is_left_alone = is_emulator(), has_plans = !coretrace_settings.only_watches && coretrace_needs_plans();
    if (is_left_alone)
        coretrace_drop_from_environment(environment);
    else
        dl_iterate_phdr(has_plans ? judge_program : look_for_go, &is_left_alone);
    if (!is_left_alone && coretrace_join(arguments, environment, __real_sigaction)) {
        coretrace_watch_children(environment);
        coretrace_start_guard(environment);
        if (coretrace_settings.only_watches)
            start_watching();
        else
            start_recording();
        coretrace_announce_start(environment);
    }
    coretrace_allow_progress(NULL);
    coretrace_is_first_to_run = false;
    errno = saved;
}

__attribute__((used, section(".init_array"))) static void (*run_first)(int, char **, char **) = start;
