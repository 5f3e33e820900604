/* Starts this copy of the recorder before any constructor of its executable or library. */
#include "intercept.h"

#include "../history/history.h"

/* A library can be unloaded, so no other module may call its watchers. */
#ifndef IN_SHARED_LIBRARY
#define WATCHES_EVERY_MODULE true
#else
#define WATCHES_EVERY_MODULE false
#endif

static void start(int count, char **arguments, char **environment) {
    (void)count;
#ifndef __GLIBC__
    arguments = NULL;
    environment = environ; /* Only glibc passes arguments to constructors. */
#endif
    int saved = errno;
    struct coretrace_module own;
    if (coretrace_join(arguments, environment, __real_sigaction) && coretrace_add_module(&own)) {
        if (coretrace_start_history(WATCHES_EVERY_MODULE)) coretrace_watch_termination();
        coretrace_prepare_for_tail_calls();
        coretrace_learn_jump_buffers();
        coretrace_skip_functions(&own);
        coretrace_start_switcher();
        coretrace_expect_unseen_filters();
    }
    errno = saved;
}

#if defined(__GLIBC__) && !defined(IN_SHARED_LIBRARY)
#define FIRST_CONSTRUCTOR ".preinit_array"
#else
#define FIRST_CONSTRUCTOR ".init_array.00000"
#endif
__attribute__((used, section(FIRST_CONSTRUCTOR))) static void (*run_first)(int, char **, char **) = start;

#ifdef IN_SHARED_LIBRARY
static void stop(void) {
    coretrace_stop_switcher();
    coretrace_retire_module();
}

__attribute__((used, section(".fini_array.00000"))) static void (*run_last)(void) = stop;
#endif
