/* The lowest layer: memory, time, settings, the lock, and what the copies of the recorder share.

   Every executable and library links its own copy of the recorder, so hooks are direct calls and no
   symbol has to be exported. The first copy to start is the owner: it makes the registry, keeps the
   threads and handles the signals. The others reach it through `struct coretrace_owner`. */
#ifndef CORETRACE_BASE_H
#define CORETRACE_BASE_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "../../layout.h"

#if defined(__x86_64__) && !defined(__ILP32__)
/* For code that runs inside gcc's hooks, while vector registers hold arguments and results. */
#define IN_HOOK __attribute__((target("no-sse,no-mmx")))
#elif defined(__aarch64__)
#define IN_HOOK
#else
#error "the coretrace recorder supports x86-64 and aarch64 only"
#endif

#if defined(__PIC__) && !defined(__PIE__)
#define IN_SHARED_LIBRARY
#endif

#define SIGNAL_FENCE() __atomic_signal_fence(__ATOMIC_SEQ_CST)
#define PATH_ROOM 1024
#define NS_PER_SECOND 1000000000ULL

#pragma GCC visibility push(hidden)

/* The owner's one thread-local variable. */
struct coretrace_local {
    struct coretrace_thread *thread; /* First, for the assembly hooks. */
    bool attach_tried;
};

/* Copies of different releases meet in one process, so this table and the settings only grow at their ends.
   Use CORETRACE_OWNER_HAS or CORETRACE_SETTINGS_HAVE before a field that the first release lacked. */
struct coretrace_owner {
    struct coretrace_thread *(*current_thread)(void);
    void (*attend)(struct coretrace_thread *thread);
    void (*rename)(pthread_t thread, const char *name);
    void (*on_fatal_signal)(int signo, siginfo_t *info, void *context);
    void (*lock)(sigset_t *saved);
    void (*unlock)(const sigset_t *saved);
    bool (*remove_file)(void);
    void (*want_file)(void);
    pid_t (*fork_with)(pid_t (*real)(void));
    void (*add_pause)(int change);
    bool (*resize)(uint64_t ring_size);
    int (*write_snapshot)(const char *path, unsigned milliseconds);
};

struct coretrace_settings {
    uint64_t ring_size;
    uint64_t exited_threads;
    uint64_t slow_us;
    bool is_sampled;
    bool uses_perf;
    intptr_t local_offset; /* From the thread pointer. 0 if it differs between threads. */
    /* Absolute paths, or empty. */
    char folder[PATH_ROOM];
    char skip[PATH_ROOM];
    char counts[PATH_ROOM];
    bool keeps_history;
};

typedef int coretrace_sigaction_function(int signo, const struct sigaction *action, struct sigaction *old);

/* process.c */
extern struct coretrace_process *coretrace_process; /* Null until this copy has started. */
extern coretrace_sigaction_function *coretrace_libc_sigaction;

/* The first release stored no sizes, so 0 stands for what it had. */
#define FIRST_OWNER_SIZE (12 * sizeof(void (*)(void)))
#define FIRST_SETTINGS_SIZE (offsetof(struct coretrace_settings, counts) + PATH_ROOM)
#define CORETRACE_OWNER_HAS(entry) \
    (offsetof(struct coretrace_owner, entry) < (coretrace_process->owner_size ? coretrace_process->owner_size : FIRST_OWNER_SIZE))
#define CORETRACE_SETTINGS_HAVE(field) \
    (offsetof(struct coretrace_settings, field) < (coretrace_process->settings_size ? coretrace_process->settings_size : FIRST_SETTINGS_SIZE))
CORETRACE_FIELD_AT(coretrace_owner, write_snapshot, FIRST_OWNER_SIZE - sizeof(void (*)(void)));
CORETRACE_FIELD_AT(coretrace_settings, counts, 40 + 2 * PATH_ROOM);

/* limits.c */
bool coretrace_file_may_grow_to(uint64_t size);

/* settings.c */
extern struct coretrace_settings coretrace_settings;
uint32_t coretrace_read_settings(char **environment);
uint64_t coretrace_ring_size_for(uint64_t bytes);

/* blocks.c */
void *coretrace_map_block(uint64_t magic, size_t size, size_t stack_size);
void coretrace_unmap_block(struct coretrace_block_header *block, size_t stack_size);
void *coretrace_stack_of(struct coretrace_block_header *block);
bool coretrace_is_readable(const void *address);
bool coretrace_is_block(const void *address, uint64_t magic);
size_t coretrace_whole_pages(size_t size);
size_t coretrace_thread_size(uint64_t ring_size);
size_t coretrace_used_size(const struct coretrace_block_header *block);
void *coretrace_copy_block(const struct coretrace_block_header *block);
void coretrace_restore_copy(struct coretrace_block_header *copy);
void coretrace_drop_copy(struct coretrace_block_header *copy);

/* local.c. The offset for this process's clock is set and the other is 0, so choosing costs the hooks nothing. */
extern intptr_t coretrace_exact_offset, coretrace_sampled_offset;
struct coretrace_local *coretrace_local(void);
intptr_t coretrace_local_offset(void);

/* lock.c */
void coretrace_lock(sigset_t *saved);
void coretrace_unlock(const sigset_t *saved);
bool coretrace_holds_lock(void);
void coretrace_reset_lock(void);

/* The kernel ignores a third argument. It tells a reader that this wait is not the program's. */
static inline void coretrace_sleep(long ns) { syscall(SYS_nanosleep, &(struct timespec){0, ns}, NULL, CORETRACE_SLEEP_MAGIC); }

/* clock.c */
struct coretrace_reading {
    uint64_t ticks;
    uint64_t ns;
    uint64_t doubt_ticks;
};
struct coretrace_reading coretrace_read_clock(clockid_t clock, int attempts);
void coretrace_start_clock(void);
void coretrace_refresh_clock(void);

/* vectors_x86_64.S */
#ifdef __x86_64__
extern bool coretrace_has_xsave;
void coretrace_call_keeping_vectors(void (*function)(void *), void *argument);
#else
static inline void coretrace_call_keeping_vectors(void (*function)(void *), void *argument) { function(argument); }
#endif

#pragma GCC visibility pop

IN_HOOK static inline uint64_t coretrace_ticks(void) {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

static inline struct coretrace_track *coretrace_tracks_of(const struct coretrace_thread *thread) {
    return (struct coretrace_track *)((char *)thread + thread->tracks_offset);
}

static inline uint32_t coretrace_history_size(void) { return coretrace_settings.keeps_history ? CORETRACE_HISTORY_SIZE : 0; }

static inline uint32_t coretrace_tid(void) { return (uint32_t)syscall(SYS_gettid); }

#endif
