/* Notes the error for which a sanitizer ends the process. A sanitizer exits by a bare system call that no wrapper sees,
   but it calls its death callback first. */
#include "owner.h"

__attribute__((weak)) void __sanitizer_set_death_callback(void (*callback)(void));
__attribute__((weak)) int __asan_report_present(void);
__attribute__((weak)) const char *__asan_get_report_description(void);
__attribute__((weak)) void *__asan_get_report_pc(void);
__attribute__((weak)) void __tsan_acquire(void *address);

#if !defined(IN_SHARED_LIBRARY) || defined(CORETRACE_PRELOAD)
#define STARTS_BEFORE_PROGRAM 1
#else
#define STARTS_BEFORE_PROGRAM 0
#endif

static struct coretrace_sanitizer_error error;

static void note(enum coretrace_sanitizer sanitizer, const char *kind, const void *return_address) {
    error = (struct coretrace_sanitizer_error){(uintptr_t)return_address, coretrace_tid(), sanitizer, ""};
    for (size_t at = 0; kind && kind[at] && at + 1 < sizeof error.kind; at++) error.kind[at] = kind[at];
}

#if STARTS_BEFORE_PROGRAM
__attribute__((weak)) int __tsan_get_report_data(void *report, const char **kind, int *count, int *stacks,
                                                 int *accesses, int *locations, int *mutexes, int *threads, int *tids,
                                                 void **sleep_trace, unsigned long trace_size);
__attribute__((weak)) int __tsan_get_report_mop(void *report, unsigned long index, int *tid, void **address, int *size,
                                                int *is_write, int *is_atomic, void **trace, unsigned long trace_size);
__attribute__((weak)) int __tsan_get_report_stack(void *report, unsigned long index, void **trace,
                                                  unsigned long trace_size);

/* ThreadSanitizer reports as it goes and fails at the exit, so its first report is kept. This replaces an empty
   function of a shared runtime. A runtime that is linked statically keeps its own. */
__attribute__((weak, visibility("default"))) void __tsan_on_report(void *report) {
    if (error.tid || !__tsan_get_report_data || !__tsan_get_report_mop || !__tsan_get_report_stack) return;
    const char *kind = NULL;
    int stacks = 0, accesses = 0, unused = 0;
    void *place = NULL, *unused_pointer = NULL;
    __tsan_get_report_data(report, &kind, &unused, &stacks, &accesses, &unused, &unused, &unused, &unused,
                           &unused_pointer, 1);
    if (accesses)
        __tsan_get_report_mop(report, 0, &unused, &unused_pointer, &unused, &unused, &unused, &place, 1);
    else if (stacks)
        __tsan_get_report_stack(report, 0, &place, 1);
    /* ThreadSanitizer's traces point into the call instruction, so add 1 to get a return address. */
    note(CORETRACE_THREAD_SANITIZER, kind, place ? (const char *)place + 1 : NULL);
}
#endif

static void on_death(void) {
    if (__asan_report_present && __asan_report_present())
        note(CORETRACE_ADDRESS_SANITIZER, __asan_get_report_description(), __asan_get_report_pc());
    if (!error.tid) note(__tsan_acquire ? CORETRACE_THREAD_SANITIZER : CORETRACE_SOME_SANITIZER, NULL, NULL);
    if (coretrace_process && !coretrace_is_new_child()) {
        coretrace_process->death.sanitizer_error = error;
        coretrace_process->stop = CORETRACE_NO_STOP;
    }
    if (coretrace_settings.supervisor[0]) coretrace_call_supervisor(CORETRACE_SANITIZER_FAILED, &error, sizeof error);
}

/* A callback that the program sets later replaces this one. A traced library sets none, since it may start after the
   program has set its own. */
void coretrace_watch_sanitizer(void) {
    if (STARTS_BEFORE_PROGRAM && __sanitizer_set_death_callback) __sanitizer_set_death_callback(on_death);
}
