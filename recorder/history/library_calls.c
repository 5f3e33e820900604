/* Library calls that fail with a result that crashes whoever uses it, and those that change what an address means. */
#include "history.h"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

/* musl makes these macros for the plain names. */
#undef open64
#undef openat64
#undef mmap64
#undef ftruncate64
#undef truncate64

#define NO_DESCRIPTOR (-1)

/* With these errors, the kernel may not have read the path, so it may not be readable. */
static bool may_be_unreadable(int error) {
    return error == EFAULT || error == EINVAL || error == ENOSYS || error == EPERM;
}

__attribute__((noinline)) void coretrace_note_failure(const char *function, const char *name, uint64_t length,
                                                      int error, uint64_t caller) {
    struct coretrace_thread_history *history = coretrace_own_history();
    if (!history) return;
    struct coretrace_call call = {function,      caller, may_be_unreadable(error) ? NULL : name, 0, length,
                                  NO_DESCRIPTOR, error};
    coretrace_fill_call(&history->failures[history->failure_count++ % CORETRACE_FAILURES], history, &call);
    /* The function that was allocating is often one that the budget has switched off. */
    if (error == ENOMEM) coretrace_copy_stack((const void *)(caller ^ coretrace_known_thread()->tid), true);
}

OUT_OF_LINE void note_change(struct coretrace_library_call *ring, uint64_t *count, const struct coretrace_call *call) {
    const struct coretrace_thread_history *history = coretrace_own_history();
    if (history)
        coretrace_fill_call(&ring[__atomic_fetch_add(count, 1, __ATOMIC_RELAXED) % CORETRACE_CHANGES], history, call);
}

static void note_unmapping(const char *function, const char *name, uint64_t address, uint64_t length, uint64_t caller) {
    struct coretrace_call call = {function, caller, name, address, length, NO_DESCRIPTOR, 0};
    note_change(coretrace_history->unmappings, &coretrace_history->unmapping_count, &call);
}

static struct coretrace_descriptor *slot_of(int descriptor) {
    return &coretrace_history->descriptors[(unsigned)descriptor % CORETRACE_DESCRIPTORS];
}

static const char *path_of(int descriptor) {
    return slot_of(descriptor)->number == descriptor ? slot_of(descriptor)->path : NULL;
}

/* Forgets a descriptor's path, since a call that is not watched may reuse the number for another file. */
static void forget_path(int descriptor) {
    if (slot_of(descriptor)->number == descriptor) slot_of(descriptor)->path[0] = 0;
}

OUT_OF_LINE void note_file_change(const char *function, const char *path, int descriptor, uint64_t address,
                                  uint64_t length, uint64_t caller) {
    struct coretrace_call call = {function, caller, path, address, length, descriptor, 0};
    note_change(coretrace_history->file_changes, &coretrace_history->file_change_count, &call);
}

OUT_OF_LINE int opened(const char *function, int descriptor, const char *path, int flags, uint64_t caller) {
    if (coretrace_note_opening(function, descriptor, caller) < 0) {
        coretrace_note_failure(function, path, 0, errno, caller);
        return descriptor;
    }
    slot_of(descriptor)->number = descriptor;
    coretrace_copy_end_of(slot_of(descriptor)->path, CORETRACE_NAME_ROOM, path);
    if (flags & O_TRUNC) note_file_change(function, path, NO_DESCRIPTOR, 0, 0, caller);
    return descriptor;
}

/* Both ABIs pass the optional mode where they would pass a fixed argument. `shown` is the name in the source. */
#define WATCH_OPEN(name, shown)                                                             \
    WATCH(int, name, (const char *path, int flags, unsigned mode)) {                        \
        int descriptor = ((int (*)(const char *, int, ...))real_##name)(path, flags, mode); \
        return opened(shown, descriptor, path, flags, RETURN_ADDRESS());                    \
    }
#define WATCH_OPENAT(name)                                                                               \
    WATCH(int, name, (int folder, const char *path, int flags, unsigned mode)) {                         \
        int descriptor = ((int (*)(int, const char *, int, ...))real_##name)(folder, path, flags, mode); \
        return opened("openat", descriptor, path, flags, RETURN_ADDRESS());                              \
    }
#define WATCH_FOPEN(name)                                                                                     \
    WATCH(void *, name, (const char *path, const char *mode)) {                                               \
        void *stream = REAL(name)(path, mode);                                                                \
        coretrace_note_opening_of("fopen", stream, coretrace_descriptor_of_stream(stream), RETURN_ADDRESS()); \
        if (!stream)                                                                                          \
            coretrace_note_failure("fopen", path, 0, errno, RETURN_ADDRESS());                                \
        else if (mode[0] == 'w')                                                                              \
            note_file_change("fopen", path, NO_DESCRIPTOR, 0, 0, RETURN_ADDRESS());                           \
        return stream;                                                                                        \
    }
/* For a function of up to two words that returns null. `subject` and `error` say what it failed on, and why. */
#define WATCH_LOOKUP(name, subject, error)                                               \
    WATCH(void *, name, (const char *first, const char *second)) {                       \
        void *result = REAL(name)(first, second);                                        \
        if (!result) coretrace_note_failure(#name, subject, 0, error, RETURN_ADDRESS()); \
        return result;                                                                   \
    }
/* The same for one that opens a descriptor, and returns it inside a handle. */
#define WATCH_HANDLE(name, descriptor_of)                                                  \
    WATCH(void *, name, (const char *first, const char *second)) {                         \
        void *handle = REAL(name)(first, second);                                          \
        coretrace_note_opening_of(#name, handle, descriptor_of(handle), RETURN_ADDRESS()); \
        if (!handle) coretrace_note_failure(#name, first, 0, errno, RETURN_ADDRESS());     \
        return handle;                                                                     \
    }
#define WATCH_MMAP(name)                                                                                          \
    WATCH(void *, name, (void *hint, size_t length, int protection, int flags, int descriptor, int64_t offset)) { \
        void *start = REAL(name)(hint, length, protection, flags, descriptor, offset);                            \
        const char *path = flags & MAP_ANONYMOUS ? NULL : path_of(descriptor);                                    \
        if (start == MAP_FAILED)                                                                                  \
            coretrace_note_failure("mmap", path, length, errno, RETURN_ADDRESS());                                \
        else if (!(flags & MAP_ANONYMOUS))                                                                        \
            note_file_change("mmap", path, descriptor, (uintptr_t)start, length, RETURN_ADDRESS());               \
        return start;                                                                                             \
    }
#define WATCH_FTRUNCATE(name)                                                                                      \
    WATCH(int, name, (int descriptor, int64_t length)) {                                                           \
        int result = REAL(name)(descriptor, length);                                                               \
        if (result == 0)                                                                                           \
            note_file_change("ftruncate", path_of(descriptor), descriptor, 0, (uint64_t)length, RETURN_ADDRESS()); \
        else                                                                                                       \
            coretrace_note_failure("ftruncate", path_of(descriptor), (uint64_t)length, errno, RETURN_ADDRESS());   \
        return result;                                                                                             \
    }
#define WATCH_TRUNCATE(name)                                                                                       \
    WATCH(int, name, (const char *path, int64_t length)) {                                                         \
        int result = REAL(name)(path, length);                                                                     \
        if (result == 0) note_file_change("truncate", path, NO_DESCRIPTOR, 0, (uint64_t)length, RETURN_ADDRESS()); \
        return result;                                                                                             \
    }

WATCH_OPEN(open, "open")
WATCH_OPEN(open64, "open")
WATCH_OPEN(__open_2, "open")
WATCH_OPEN(__open64_2, "open")
WATCH_OPEN(shm_open, "shm_open")
WATCH_OPENAT(openat)
WATCH_OPENAT(openat64)
WATCH_FOPEN(fopen)
WATCH_FOPEN(fopen64)
WATCH_HANDLE(popen, coretrace_descriptor_of_stream)
WATCH_HANDLE(opendir, coretrace_descriptor_of_folder)
WATCH_LOOKUP(realpath, first, errno)
WATCH_LOOKUP(getenv, first, 0)
WATCH_LOOKUP(getpwnam, first, 0)
WATCH_LOOKUP(getgrnam, first, 0)
WATCH_LOOKUP(gethostbyname, first, 0)
WATCH_LOOKUP(dlsym, second, 0)
WATCH_MMAP(mmap)
WATCH_MMAP(mmap64)
WATCH_FTRUNCATE(ftruncate)
WATCH_FTRUNCATE(ftruncate64)
WATCH_TRUNCATE(truncate)
WATCH_TRUNCATE(truncate64)

void (*coretrace_after_dlopen)(const struct link_map *library);

WATCH(void *, dlopen, (const char *path, int flags)) {
    void *handle = REAL(dlopen)(path, flags);
    if (!handle) coretrace_note_failure("dlopen", path, 0, 0, RETURN_ADDRESS());
    if (handle && path && coretrace_after_dlopen) coretrace_after_dlopen(handle);
    return handle;
}

WATCH(int, close, (int descriptor)) {
    forget_path(descriptor);
    return coretrace_close_noted("close", (int (*)(uintptr_t))real_close, (uintptr_t)descriptor, descriptor,
                                 RETURN_ADDRESS());
}

WATCH(int, dup2, (int from, int to)) {
    forget_path(to);
    return coretrace_note_opening("dup2", REAL(dup2)(from, to), RETURN_ADDRESS());
}

/* The descriptor's path is forgotten, since fclose will close the descriptor without a watched call. */
WATCH(void *, fdopen, (int descriptor, const char *mode)) {
    void *stream = REAL(fdopen)(descriptor, mode);
    if (stream) return forget_path(descriptor), stream;
    coretrace_note_failure("fdopen", NULL, 0, errno, RETURN_ADDRESS());
    coretrace_note_descriptor_failure("fdopen", descriptor, RETURN_ADDRESS());
    return stream;
}

/* The unmapping is noted before the call, since another thread may fault as soon as the pages are gone. The call seldom
   fails unless its arguments are invalid. */
WATCH(int, munmap, (void *start, size_t length)) {
    note_unmapping("munmap", NULL, (uintptr_t)start, length, RETURN_ADDRESS());
    return REAL(munmap)(start, length);
}

WATCH(void *, mremap, (void *start, size_t length, size_t new_length, int flags, void *wanted)) {
    void *moved = ((void *(*)(void *, size_t, size_t, int, ...))real_mremap)(start, length, new_length, flags, wanted);
    size_t kept = moved == start ? new_length : 0;
    if (moved == MAP_FAILED)
        coretrace_note_failure("mremap", NULL, new_length, errno, RETURN_ADDRESS());
    else if (kept < length)
        note_unmapping("mremap", NULL, (uintptr_t)start + kept, length - kept, RETURN_ADDRESS());
    return moved;
}

#ifdef __GLIBC__ /* musl never unloads a library. */
struct closing {
    const struct link_map *handle;
    uint64_t caller;
};

static int note_if_closing(struct dl_phdr_info *module, size_t size, void *context) {
    (void)size;
    const struct closing *closing = context;
    if (module->dlpi_name != closing->handle->l_name) return 0;
    uint64_t start = UINT64_MAX, end = 0;
    for (const Elf64_Phdr *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++) {
        if (segment->p_type != PT_LOAD) continue;
        if (segment->p_vaddr < start) start = segment->p_vaddr;
        if (segment->p_vaddr + segment->p_memsz > end) end = segment->p_vaddr + segment->p_memsz;
    }
    note_unmapping("dlclose", module->dlpi_name, module->dlpi_addr + start, end - start, closing->caller);
    return 1;
}

/* Every dlclose is noted, although the library stays loaded if it has another user. A reader sees that from the
   mappings. */
WATCH(int, dlclose, (void *handle)) {
    /* dl_iterate_phdr takes a lock of the loader's. That is safe here, since dlclose takes the same lock. */
    if (handle) dl_iterate_phdr(note_if_closing, &(struct closing){handle, RETURN_ADDRESS()});
    return REAL(dlclose)(handle);
}
#endif

#define FROM_LIBC(name) IMPORT(name, CORETRACE_LIBC_ONLY)

const struct coretrace_import coretrace_library_imports[] = {
    FROM_LIBC(open),
    FROM_LIBC(open64),
    FROM_LIBC(__open_2),
    FROM_LIBC(__open64_2),
    FROM_LIBC(shm_open),
    FROM_LIBC(openat),
    FROM_LIBC(openat64),
    FROM_LIBC(fopen),
    FROM_LIBC(fopen64),
    FROM_LIBC(fdopen),
    FROM_LIBC(popen),
    FROM_LIBC(opendir),
    FROM_LIBC(realpath),
    FROM_LIBC(getenv),
    FROM_LIBC(getpwnam),
    FROM_LIBC(getgrnam),
    FROM_LIBC(gethostbyname),
    FROM_LIBC(mmap),
    FROM_LIBC(mmap64),
    FROM_LIBC(munmap),
    FROM_LIBC(mremap),
    FROM_LIBC(ftruncate),
    FROM_LIBC(ftruncate64),
    FROM_LIBC(truncate),
    FROM_LIBC(truncate64),
    FROM_LIBC(close),
    FROM_LIBC(dup2),
    IMPORT(dlopen, CORETRACE_OWN_CALLS_ONLY),
    IMPORT(dlsym, CORETRACE_OWN_CALLS_ONLY),
#ifdef __GLIBC__
    FROM_LIBC(dlclose),
#endif
    {0},
};
