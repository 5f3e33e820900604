/* Who opened or closed each descriptor, and the calls that fail because none is left or one was closed. */
#include "history.h"

#include <stdio.h>

/* musl makes these macros for the plain names. */
#undef pread64
#undef pwrite64
#undef lseek64
#undef fstat64

#define NO_DESCRIPTOR (-1)

static volatile struct coretrace_object_call *entry_of(int descriptor) {
    return &coretrace_history->descriptor_calls[(unsigned)descriptor % CORETRACE_DESCRIPTOR_CALLS];
}

static uint64_t word_for(int descriptor, bool is_closed) {
    return ((uint64_t)descriptor + 1) | (uint64_t)is_closed << CORETRACE_TAG_SHIFT;
}

OUT_OF_LINE void note(int descriptor, bool is_closed, uint64_t caller) {
    if (descriptor < 0) return;
    coretrace_fill_object_call(entry_of(descriptor), word_for(descriptor, is_closed), caller);
}

/* Programs close and probe numbers that were never open, so EBADF counts only for one that is on record as closed. */
__attribute__((noinline, cold)) void coretrace_note_descriptor_failure(const char *function, int descriptor,
                                                                       uint64_t caller) {
    int error = errno;
    bool was_closed = descriptor >= 0 && entry_of(descriptor)->object == word_for(descriptor, true);
    const struct coretrace_thread_history *history = coretrace_own_history();
    if (!history || (error != EMFILE && (error != EBADF || !was_closed))) return;
    uint64_t number = __atomic_fetch_add(&coretrace_history->descriptor_failure_count, 1, __ATOMIC_RELAXED);
    struct coretrace_descriptor_failure *failure =
        &coretrace_history->descriptor_failures[number % CORETRACE_DESCRIPTOR_FAILURES];
    failure->call.site.ticks = 0;
    if (was_closed) coretrace_copy_object_call(&failure->closing, entry_of(descriptor));
    coretrace_fill_call(&failure->call, history,
                        &(struct coretrace_call){function, caller, NULL, 0, 0, descriptor, error});
}

int coretrace_note_opening(const char *function, int descriptor, uint64_t caller) {
    if (descriptor < 0) coretrace_note_descriptor_failure(function, NO_DESCRIPTOR, caller);
    note(descriptor, false, caller);
    return descriptor;
}

/* For a stream or a folder, whose descriptor may be unknown although it was opened. */
void coretrace_note_opening_of(const char *function, const void *handle, int descriptor, uint64_t caller) {
    if (!handle || descriptor >= 0) coretrace_note_opening(function, descriptor, caller);
}

/* The closing is noted before the call, since another thread may be given the number as soon as it is free. */
int coretrace_close_noted(const char *function, int (*real)(uintptr_t), uintptr_t handle, int descriptor,
                          uint64_t caller) {
    if (descriptor < 0) return real(handle);
    struct coretrace_object_call before;
    coretrace_copy_object_call(&before, entry_of(descriptor));
    note(descriptor, true, caller);
    int result = real(handle);
    if (result == -1 && errno == EBADF) {
        coretrace_copy_object_call(entry_of(descriptor), &before);
        coretrace_note_descriptor_failure(function, descriptor, caller);
    }
    return result;
}

/* These two read glibc's structs, since the program may have replaced fileno and dirfd. */
int coretrace_descriptor_of_stream(const void *stream) {
#ifdef __GLIBC__
    if (stream) return ((const FILE *)stream)->_fileno;
#endif
    (void)stream;
    return NO_DESCRIPTOR;
}

int coretrace_descriptor_of_folder(const void *folder) {
#ifdef __GLIBC__
    if (folder) return *(const int *)folder;
#endif
    (void)folder;
    return NO_DESCRIPTOR;
}

/* No function here has more than six arguments of one word each, and passing on what is in the other places does no
   harm. */
#define WORDS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d, uintptr_t e, uintptr_t f
#define WATCH_OPENER(name) \
    WATCH(int, name, (WORDS)) { return coretrace_note_opening(#name, REAL(name)(a, b, c, d, e, f), RETURN_ADDRESS()); }
#define WATCH_PAIR(name, pair)                                                                                      \
    WATCH(int, name, (WORDS)) {                                                                                     \
        int result = REAL(name)(a, b, c, d, e, f);                                                                  \
        if (result != 0) coretrace_note_descriptor_failure(#name, NO_DESCRIPTOR, RETURN_ADDRESS());                 \
        for (int end = 0; result == 0 && end < 2; end++) note(((const int *)(pair))[end], false, RETURN_ADDRESS()); \
        return result;                                                                                              \
    }
#define WATCH_USER(name)                                                        \
    WATCH(long, name, (WORDS)) {                                                \
        long result = REAL(name)(a, b, c, d, e, f);                             \
        if (__builtin_expect((int)result == -1, 0) && errno == EBADF)           \
            coretrace_note_descriptor_failure(#name, (int)a, RETURN_ADDRESS()); \
        return result;                                                          \
    }
#define WATCH_CLOSER(name, descriptor_of)                                                            \
    WATCH(int, name, (uintptr_t handle)) {                                                           \
        return coretrace_close_noted(#name, REAL(name), handle, descriptor_of((const void *)handle), \
                                     RETURN_ADDRESS());                                              \
    }
/* clang-format off */
#define EACH_OPENER(DO)                                                                                       \
    DO(socket) DO(accept) DO(accept4) DO(dup) DO(creat) DO(mkstemp) DO(mkostemp) DO(eventfd) DO(epoll_create) \
    DO(epoll_create1) DO(timerfd_create) DO(inotify_init) DO(inotify_init1) DO(memfd_create)
#define EACH_USER(DO)                                                                                            \
    DO(read) DO(__read_chk) DO(readv) DO(pread) DO(pread64) DO(write) DO(writev) DO(pwrite) DO(pwrite64) DO(send) \
    DO(sendto) DO(sendmsg) DO(recv) DO(recvfrom) DO(recvmsg) DO(lseek) DO(lseek64) DO(fstat) DO(fstat64) DO(fsync)
/* clang-format on */

EACH_OPENER(WATCH_OPENER)
EACH_USER(WATCH_USER)
WATCH_PAIR(pipe, a)
WATCH_PAIR(pipe2, a)
WATCH_PAIR(socketpair, d)
WATCH_CLOSER(fclose, coretrace_descriptor_of_stream)
WATCH_CLOSER(pclose, coretrace_descriptor_of_stream)
WATCH_CLOSER(closedir, coretrace_descriptor_of_folder)

#define FROM_LIBC(name) IMPORT(name, CORETRACE_LIBC_ONLY),

const struct coretrace_import coretrace_descriptor_imports[] = {
    EACH_OPENER(FROM_LIBC) EACH_USER(FROM_LIBC) FROM_LIBC(pipe) FROM_LIBC(pipe2) FROM_LIBC(socketpair) FROM_LIBC(fclose)
        FROM_LIBC(pclose) FROM_LIBC(closedir){0},
};
