/* The lowest layer: system calls, memory, time, settings, the lock, and what the copies of the recorder share.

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

#define FUTEX_WAIT_PRIVATE 128
#define FUTEX_WAKE_PRIVATE 129

#define STRING(value) #value
#define EXPANDED_STRING(value) STRING(value)
#define SIGNAL_FENCE() __atomic_signal_fence(__ATOMIC_SEQ_CST)
#define PATH_ROOM 1024
#define NS_PER_SECOND 1000000000ULL
#define MIB ((uint64_t)1 << 20)

/* A variable with this size and alignment has its pages to itself, whatever the kernel's page size. */
#ifdef __x86_64__
#define LARGEST_PAGE 4096
#else
#define LARGEST_PAGE 65536
#endif

/* The section of the variables that a fork wipes, which works only in anonymous memory. */
#define WIPED_SECTION ".bss.wiped"

/* Marks a variable of which most processes write little or nothing. Kept apart, it does not spread the others over more
   pages, each of which costs a page fault at every start. */
#define MOSTLY_UNUSED __attribute__((section(".bss.mostly_unused")))

#pragma GCC visibility push(hidden)

/* The owner's one thread-local variable. */
struct coretrace_local {
    struct coretrace_thread *thread; /* First, for the assembly hooks. */
    bool attach_tried;
    uint8_t exit_rounds;                         /* How often the destructor of the owner's key has run. */
    uint32_t entry;                              /* The thread's place in the owner's table, from 1. */
    struct coretrace_signal_stack *signal_stack; /* For a thread that is only watched, and has no entry. */
    int32_t allocations_until_sample;            /* For the guard. */
};

/* A way in which a program gives up rights. */
enum coretrace_confinement { CORETRACE_FILTER, CORETRACE_STRICT_MODE, CORETRACE_COUNTER_OFF, CORETRACE_UNSEEN_FILTER };

/* The kernel's struct sock_filter. musl comes without the kernel's headers. */
struct coretrace_instruction {
    uint16_t code;
    uint8_t if_true;
    uint8_t if_false;
    uint32_t constant;
};

#define FILTER_ROOM 4097

/* What the program has given up. It counts for the whole process, even where it binds only some threads. */
struct coretrace_sandbox {
    uint32_t bans_on_all_calls;
    uint32_t bans_on_counter;
    bool has_unseen_filter;
    bool forbids_handler;
    uint32_t used;
    /* Each filter follows a heading, whose constant is its length, and whose code is 1 while it is in force. */
    struct coretrace_instruction filters[FILTER_ROOM];
};

/* Switches the functions of one module off and on while other threads run them. The budget calls `begin`, `set` for
   each function, and `end`, all under the lock. */
struct coretrace_switcher {
    bool (*begin)(struct coretrace_switcher *); /* Makes the code writable. If it refuses, nothing else is called. */
    /* The address is that of the function's events. */
    bool (*set)(struct coretrace_switcher *, uint64_t address, bool is_on);
    void (*end)(struct coretrace_switcher *);
    uint64_t start, end_address;
    bool may_be_open;  /* Set before the code becomes writable, so that a child that is forked meanwhile closes it. */
    bool is_inherited; /* Whether the module was loaded before the fork that made this process. */
};

struct coretrace_hot_function {
    struct coretrace_switched times;
    uint32_t off_at_switch; /* The value of `switches` that last switched it off. */
    bool is_off;
    bool is_code_changed;
};

#define HOT_INDEX_BITS 13

/* The budget's state. The owner changes it under the lock, and every copy's hooks read it without the lock. */
struct coretrace_budget {
    uint64_t ticks_per_call; /* How long a thread must run to earn one recorded call. */
    uint64_t probe_ticks;    /* When the functions that are off go on again. */
    uint32_t switches;       /* How many rounds of switching functions off there have been. */
    uint32_t count;
    uint16_t index[1 << HOT_INDEX_BITS]; /* Places in `functions`, from 1, by a hash of the address. */
    struct coretrace_hot_function functions[CORETRACE_MAX_SWITCHED];
};

/* What the owner does for the other copies, all of which have the same sources. */
struct coretrace_owner {
    struct coretrace_thread *(*current_thread)(void);
    void (*attend)(struct coretrace_thread *thread);
    void (*rename)(pthread_t thread, const char *name);
    void (*on_fatal_signal)(int signo, siginfo_t *info, void *context);
    void (*lock)(uint64_t *saved);
    void (*unlock)(const uint64_t *saved);
    void (*prepare_for_exit)(int status);
    void (*want_file)(void);
    pid_t (*fork_with)(pid_t (*real)(void));
    void (*add_pause)(int change);
    bool (*resize)(uint64_t ring_size);
    int (*write_snapshot)(const char *path, unsigned milliseconds);
    long (*confine)(enum coretrace_confinement how, const void *filter, long (*install)(void *), void *context);
    int (*lock_memory)(int flags, int (*real)(int));
    int (*set_signal_stack)(const stack_t *stack, stack_t *old, int (*real)(const stack_t *, stack_t *));
    void (*list_switcher)(struct coretrace_switcher *switcher, bool is_listed);
    void (*keep_budget)(struct coretrace_thread *thread);
    bool (*prepare_for_exec)(void);
    void (*make_wanted_file)(void);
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
    bool keeps_file; /* Whether a ring file stays after its process has ended normally. */
    bool keeps_history;
    const struct coretrace_sandbox *sandbox;
    uint32_t budget_ppm;
    struct coretrace_budget *budget;
    /* The preloaded library records nothing itself, and only tells `coretrace run` of deaths. */
    bool only_watches;
    bool watches_termination; /* Whether the handler stands in for SIG_DFL on SIGTERM too. */
    char supervisor[64];      /* The abstract name of `coretrace run`'s socket, or empty. */
};

typedef int coretrace_sigaction_function(int signo, const struct sigaction *action, struct sigaction *old);

/* process.c */
/* A hash of the recorder's sources, which coretrace puts here when it compiles or exports them. Only copies with the
   same one work together. It is their note's type, which was 1 in coretrace 0.1. */
#ifndef CORETRACE_SOURCES_HASH
#define CORETRACE_SOURCES_HASH 2
#endif
#define ANCHOR_MAGIC 0x68636e616374c0de
#define ANCHOR_SIZE 16
extern struct coretrace_process *coretrace_process; /* Null until this copy has started. */
extern coretrace_sigaction_function *coretrace_libc_sigaction;
extern sighandler_t coretrace_other_stand_in;
extern struct coretrace_budget *coretrace_budget; /* The owner's, or null without CORETRACE_BUDGET. */

/* filters.c */
bool coretrace_filter_allows(const struct coretrace_instruction *code, uint32_t length, long number,
                             const long *arguments);

/* system.c. Both macros take a call's number and up to six arguments. */
extern const struct coretrace_sandbox *coretrace_sandbox; /* The owner's, or null. */
bool coretrace_may_call(long number, const long *arguments);
long coretrace_call_unchecked(long number, const long *arguments);
long coretrace_call(long number, const long *arguments);
/* The block ends the array's life, so that a function's calls can all use the same room on the program's stack. */
#define WITH_ARGUMENTS(function, number, a, b, c, d, e, f, ...) \
    __extension__(                                              \
        { function(number, (const long[]){(long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)}); })
#define MAY_CALL(...) WITH_ARGUMENTS(coretrace_may_call, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
/* Returns a negative errno value on failure, and leaves errno alone. */
#define SYSTEM_CALL(...) WITH_ARGUMENTS(coretrace_call, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
/* The same without asking the sandbox, for a call that the program would have made itself or that must not be left out.
 */
#define UNCHECKED_CALL(...) WITH_ARGUMENTS(coretrace_call_unchecked, __VA_ARGS__, 0, 0, 0, 0, 0, 0, 0)
long coretrace_open(const char *path, int flags);
size_t coretrace_read_file(const char *path, char *text, size_t room);
uint32_t coretrace_tid_from_libc(void);
uint32_t coretrace_tid(void);
uint32_t coretrace_pid(void);
bool coretrace_can_probe(void);
bool coretrace_is_readable(const void *address);

/* limits.c */
uint64_t coretrace_limit(int resource, uint64_t if_unknown);
bool coretrace_file_may_grow_to(uint64_t size);
bool coretrace_file_has_room(long file, uint64_t taken, uint64_t size);

/* settings.c */
extern struct coretrace_settings coretrace_settings;
const char *coretrace_value_of(char **environment, const char *name);
uint32_t coretrace_read_settings(char **environment);
uint64_t coretrace_ring_size_for(uint64_t bytes);

/* blocks.c */
extern bool coretrace_is_first_to_run;
size_t coretrace_whole_pages(size_t size);
void *coretrace_map(void *place, size_t size, int protection, int flags, long file, uint64_t offset);
void *coretrace_map_block(uint64_t magic, size_t size);
void coretrace_unmap_block(void *block, size_t size);
bool coretrace_is_block(const void *address, uint64_t magic);
size_t coretrace_thread_size(uint64_t ring_size);
void coretrace_wipe_on_fork(void *pages);

/* code.c. The range must start at a page boundary. Opening it for writing fails if the system forbids that, or if the
   program has changed the range's protection. */
bool coretrace_is_code_as_loaded(uint64_t start, uint64_t size);
bool coretrace_open_code(uint64_t start, uint64_t size, bool *may_be_open);
void coretrace_close_code(uint64_t start, uint64_t size);

/* copies.c */
struct coretrace_part {
    uint64_t start;
    uint64_t size;
};
#define MAX_PARTS 8
size_t coretrace_used_parts(const struct coretrace_block_header *block, struct coretrace_part *parts);
void *coretrace_copy_block(const struct coretrace_block_header *block, uint64_t most_event_bytes);
bool coretrace_restore_copy(struct coretrace_block_header *copy);
void coretrace_drop_copy(struct coretrace_block_header *copy);
long coretrace_write_block(long file, const struct coretrace_block_header *block, uint64_t offset);

/* local.c. Where `struct coretrace_local` lies from the thread pointer. Only the offset for the clock in use is set and
   the other is 0, so the hooks' test of the offset also chooses the clock. */
extern intptr_t coretrace_exact_offset, coretrace_sampled_offset;
struct coretrace_local *coretrace_local(void);
intptr_t coretrace_local_offset(void);
void coretrace_use_fixed_offset(void);

/* lock.c. `saved` keeps the signal mask, in the kernel's form, while the lock is held. */
void coretrace_start_lock(void);
void coretrace_lock(uint64_t *saved);
bool coretrace_lock_within(uint64_t *saved, unsigned seconds);
void coretrace_unlock(const uint64_t *saved);
bool coretrace_holds_lock(void);
bool coretrace_is_new_child(void);
void coretrace_set_new_child(bool is_new);

/* nanosleep ignores a third argument. The magic number there tells a reader that the recorder is waiting, and not the
   program. */
static inline void coretrace_sleep(long ns) {
    SYSTEM_CALL(SYS_nanosleep, (&(struct timespec){0, ns}), NULL, CORETRACE_SLEEP_MAGIC);
}

/* clock.c */
struct coretrace_reading {
    uint64_t ticks;
    uint64_t ns;
    uint64_t doubt_ticks;
};
struct coretrace_reading coretrace_read_clock(clockid_t clock, int attempts);
void coretrace_begin_calibration(void);
void coretrace_start_clock(void);
void coretrace_refresh_clock(void);
void coretrace_refresh_clock_coarsely(void);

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
    /* Without the barrier, the CPU may read the counter before earlier instructions have run. */
    __asm__ volatile("isb\n\tmrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

static inline struct coretrace_track *coretrace_tracks_of(const struct coretrace_thread *thread) {
    return (struct coretrace_track *)((char *)thread + thread->tracks_offset);
}

static inline uint32_t coretrace_history_size(void) {
    return coretrace_settings.keeps_history ? CORETRACE_HISTORY_SIZE : 0;
}

static inline bool coretrace_may_read_counter(void) {
    return !coretrace_sandbox || !coretrace_sandbox->bans_on_counter;
}

IN_HOOK static inline uint64_t coretrace_least(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* Writes two digits for each byte and a NUL, and returns the place of the NUL. */
static inline char *coretrace_put_hex(char *end, const void *bytes, size_t size) {
    /* The analyzer cannot read a number byte by byte. */
    /* NOLINTBEGIN(clang-analyzer-core.UndefinedBinaryOperatorResult) */
    for (size_t digit = 0; digit < 2 * size; digit++)
        *end++ = "0123456789abcdef"[((const uint8_t *)bytes)[digit / 2] >> (digit % 2 ? 0 : 4) & 15];
    /* NOLINTEND(clang-analyzer-core.UndefinedBinaryOperatorResult) */
    *end = 0;
    return end;
}

IN_HOOK static inline uint64_t coretrace_hash(uint64_t key, unsigned bits) {
    return key * 0x9e3779b97f4a7c15ULL >> (64 - bits);
}

#endif
