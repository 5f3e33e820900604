/* Starts the preloaded library. It is linked to be initialized first, before even the C library has its environment. */
#include "preload.h"

#define VARIABLE "CORETRACE_MODULES="

/* Every sanitizer's runtime has this. They intercept the same functions, and take over the fatal signals. */
__attribute__((weak)) void __sanitizer_set_report_path(const char *path);

#ifdef CORETRACE_PRELOAD
/* gcc's AddressSanitizer refuses to start if another library is preloaded, although this one then does nothing. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
#endif

/* The first module is the program. Go runs on stacks of its own, and handles its own signals. */
static int judge_program(struct dl_phdr_info *program, size_t size, void *is_go) {
    (void)size;
    struct coretrace_plan header;
    long file = coretrace_open_plan(program, &header);
    *(bool *)is_go = file >= 0 && header.verdict == CORETRACE_GO;
    if (file >= 0) SYSTEM_CALL(SYS_close, file);
    return 1;
}

static const char *module_patterns(char **environment) {
    while (*environment && strncmp(*environment, VARIABLE, strlen(VARIABLE)) != 0) environment++;
    return *environment ? *environment + strlen(VARIABLE) : "";
}

static void start(int count, char **arguments, char **environment) {
    (void)count;
    if (__sanitizer_set_report_path) return;
    int saved = errno;
    bool is_go = false;
    coretrace_find_own_folder();
    dl_iterate_phdr(judge_program, &is_go);
    struct coretrace_module own;
    if (!is_go && coretrace_join(arguments, environment, __real_sigaction) && coretrace_add_module(&own)) {
        coretrace_before_death = coretrace_fault_in_true_place;
        coretrace_prepare_for_tail_calls();
        coretrace_learn_jump_buffers();
        coretrace_expect_unseen_filters();
        coretrace_prepare_modules(module_patterns(environment));
        /* Where no function is patched, nothing else would give the first thread its block. */
        coretrace_this_thread();
    }
    errno = saved;
}

__attribute__((used, section(".init_array"))) static void (*run_first)(int, char **, char **) = start;
