/* Marks and controls for a program that links the coretrace recorder. `coretrace cc` puts this file on the
   include path and defines CORETRACE. */
#ifndef CORETRACE_H
#define CORETRACE_H

#include <stddef.h>
#include <stdint.h>

/* A name is a string literal. These need no traced calls, and may be used in a signal handler. */

/* A moment, with a value such as a request's id. */
#define CORETRACE_MARK(name, value) coretrace_record(CORETRACE_KIND_MARK, "" name, (uint64_t)(value))

/* The signed value of a quantity from now on. */
#define CORETRACE_COUNTER(name, value) coretrace_record(CORETRACE_KIND_COUNTER, "" name, (uint64_t)(int64_t)(value))

/* A span of one thread's time. Spans nest in one another, but need not nest in calls. */
#define CORETRACE_SPAN_BEGIN(name, value) coretrace_record(CORETRACE_KIND_SPAN_BEGIN, "" name, (uint64_t)(value))
#define CORETRACE_SPAN_END(name) coretrace_record(CORETRACE_KIND_SPAN_END, "" name, 0)

/* A span that ends with the enclosing block. */
#define CORETRACE_SPAN(name, value)                                                                            \
    __attribute__((cleanup(coretrace_end_scope), unused)) const char *const CORETRACE_SCOPE_AT_(__COUNTER__) = \
        (CORETRACE_SPAN_BEGIN(name, value), name)

/* Leaves a function out of the trace. It still shows in stacks. */
#define CORETRACE_UNTRACED __attribute__((no_instrument_function))

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(hidden)

/* The controls may not be called in a signal handler. */

/* Stops and restarts recording in every thread. Pauses nest, and show as gaps. */
void coretrace_pause(void);
void coretrace_resume(void);

/* Stops recording in the calling thread for good. */
void coretrace_ignore_thread(void);

/* Gives the calling thread a ring of this many bytes, from 4 KiB to 1 GiB and rounded up to a power of two.
   The newest events carry over. Returns 0, or -1 with errno set. */
int coretrace_set_ring_size(size_t bytes);

/* Writes every thread's last `milliseconds` to a file that `coretrace extract` reads; 0 means all there is.
   Other threads wait while the rings are copied, but not while the file is written.
   Returns 0, or -1 with errno set. */
int coretrace_snapshot(const char *path, unsigned milliseconds);

/* For the macros above. */
enum coretrace_mark_kind {
    CORETRACE_KIND_MARK = 8,
    CORETRACE_KIND_COUNTER,
    CORETRACE_KIND_SPAN_BEGIN,
    CORETRACE_KIND_SPAN_END
};
void coretrace_record(enum coretrace_mark_kind kind, const char *name, uint64_t value);
void coretrace_end_scope(const char *const *name);
#define CORETRACE_SCOPE_AT_(number) CORETRACE_SCOPE_NAMED_(number)
#define CORETRACE_SCOPE_NAMED_(number) coretrace_scope_##number

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
