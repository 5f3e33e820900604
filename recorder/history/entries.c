/* Writes the entry for a library call. */
#include "history.h"

#define MAX_NAME_LENGTH 4096
#define ELLIPSIS_LENGTH 3

/* Volatile, so that the loops do not become calls of string functions, which the program may have replaced. */
void coretrace_copy_end_of(volatile char *to, size_t room, const volatile char *from) {
    size_t length = 0;
    while (from && length < MAX_NAME_LENGTH && from[length]) length++;
    size_t dropped = length < room ? 0 : length - (room - 1), at = 0;
    for (; dropped + at < length; at++) to[at] = (char)(dropped && at < ELLIPSIS_LENGTH ? '.' : from[dropped + at]);
    to[at] = 0;
}

void coretrace_fill_call(volatile struct coretrace_library_call *entry, const struct coretrace_thread_history *history,
                         const struct coretrace_call *call) {
    struct coretrace_site site = coretrace_exact_site(history, call->caller);
    entry->site.ticks = 0;
    entry->site.callers = site.callers;
    entry->address = call->address;
    entry->length = call->length;
    entry->tid = coretrace_known_thread()->tid;
    entry->error = call->error;
    entry->descriptor = call->descriptor;
    coretrace_copy_end_of(entry->function, sizeof entry->function, call->function);
    coretrace_copy_end_of(entry->name, sizeof entry->name, call->name);
    entry->site.ticks = site.ticks;
}
