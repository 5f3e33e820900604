/* The third layer: what a process has once, such as its list of threads, its ring file and its signal handler.
   It runs in the owner's copy. The other copies call it through `struct coretrace_owner`. */
#ifndef CORETRACE_OWNER_H
#define CORETRACE_OWNER_H

#include "../events/events.h"

#pragma GCC visibility push(hidden)

/* Whether `coretrace run` only watches the process, and no module with a recorder of its own has joined. Such a
   process gets no rings and no file. */
static inline bool coretrace_is_only_watched(void) {
    return coretrace_settings.only_watches && !coretrace_process->module_count;
}

/* shares.c. A block takes three of the process's mappings, and a signal stack two. */
struct coretrace_room {
    uint64_t bytes;
    uint64_t mappings;
};
#define BLOCK_MAPPINGS 3
extern struct coretrace_room coretrace_room_taken;
void coretrace_read_system_limits(char **environment);
struct coretrace_room coretrace_share(void);

/* list.c */
enum coretrace_entry_state {
    ENTRY_FREE,
    ENTRY_LIVE,
    ENTRY_EXITED,    /* Its history is still kept. */
    ENTRY_SPARE,     /* Its block waits for the next thread. */
    ENTRY_INHERITED, /* It may belong to the one thread that lives on after a raw fork. */
};

/* What the owner knows of one block. It is kept apart from the block, which a wild write may damage, and which a
   child may share with its parent. */
struct coretrace_entry {
    struct coretrace_thread *block;
    struct coretrace_entry *newer, *older; /* The order of the list that readers follow. */
    struct coretrace_entry *next_in_queue;
    struct coretrace_signal_stack *signal_stack;
    void *process_copy, *thread_copy; /* While the thread forks. */
    uint64_t thread_pointer;
    uint32_t ring_size;
    uint32_t tid;
    uint32_t file_slot;     /* From 1. */
    uint32_t touched_bytes; /* For a spare block, how many of its bytes its last thread touched. */
    uint8_t state;
    bool is_filed_late; /* It stays out of the file until its process has lived for a second. */
    bool is_idle;       /* It is one of many threads, and stays out of the file until it has made some calls. */
    bool is_shared;     /* The block is mapped from a file, which may have been removed since. */
};

struct coretrace_table {
    struct coretrace_block_header header;
    uint32_t capacity;
    uint32_t used; /* The entries from here on have never been taken. */
    struct coretrace_entry entries[];
};

extern bool coretrace_is_cut_off;
extern struct coretrace_table *coretrace_table;
#define FOR_EACH_ENTRY(entry)                                         \
    for (struct coretrace_entry * (entry) = coretrace_table->entries; \
         (entry) < coretrace_table->entries + coretrace_table->used; (entry)++)
bool coretrace_start_table(void);
struct coretrace_entry *coretrace_new_entry(void);
void coretrace_free_entry(struct coretrace_entry *entry);
struct coretrace_entry *coretrace_own_entry(void);
void coretrace_set_own_entry(struct coretrace_entry *entry);
void coretrace_enlist(struct coretrace_entry *entry);
void coretrace_unlist(struct coretrace_entry *entry);
void coretrace_empty_lists(void);
bool coretrace_is_gone(uint32_t tid);
void coretrace_for_each_thread(void (*visit)(struct coretrace_entry *entry, void *context), void *context);
void coretrace_close_fast_paths(void);
void coretrace_refresh_histories(void);

/* leftovers.c */
void coretrace_remove_ended_files(uint32_t exited_pid);

/* file.c */
extern bool coretrace_wants_file, coretrace_puts_file_off;
bool coretrace_await_file(struct coretrace_thread *thread, int32_t calls);
void coretrace_want_file(void);
void coretrace_open_file(void);
bool coretrace_registry_is_shared(void);
const char *coretrace_file_path(void);
void coretrace_file_thread(struct coretrace_entry *entry);
void coretrace_unfile_thread(struct coretrace_entry *entry);
bool coretrace_mark_file_ended(void);
bool coretrace_remove_file(void);
void coretrace_forget_file(void);

/* command.c */
void coretrace_keep_command(char **arguments, char **environment);

/* perf.c */
void coretrace_read_time_namespace(void);
void coretrace_open_perf(struct coretrace_thread *thread);
void coretrace_copy_perf(void *thread);
void coretrace_close_perf(struct coretrace_thread *thread);
void coretrace_forget_perf(struct coretrace_thread *thread);

/* stacks.c */
struct coretrace_signal_stack {
    char *start; /* Null while the record is free. A guard page lies below. */
    size_t size;
    uint32_t tid; /* The last thread that had this stack. */
    struct coretrace_signal_stack *next_idle;
};
#define MAX_SIGNAL_STACKS 1024
extern struct coretrace_signal_stack coretrace_signal_stacks[MAX_SIGNAL_STACKS];
void coretrace_offer_signal_stack(struct coretrace_entry *entry);
void coretrace_offer_signal_stack_without_ring(void);
void coretrace_take_back_signal_stack(struct coretrace_entry *entry);
void coretrace_drop_unused_signal_stacks(void);
int coretrace_set_signal_stack(const stack_t *stack, stack_t *old, int (*real)(const stack_t *, stack_t *));

/* rings.c */
extern uint64_t coretrace_live_threads;
void coretrace_format_block(const struct coretrace_entry *entry);
struct coretrace_entry *coretrace_take_ring(void);
void coretrace_make_live(struct coretrace_entry *entry);
void coretrace_retire_ring(struct coretrace_entry *entry);
void coretrace_drop_spare_rings(void);
bool coretrace_resize_ring(struct coretrace_entry *entry, uint64_t ring_size);
void coretrace_forget_rings(void);

/* forks.c */
extern int32_t coretrace_pauses;
extern bool coretrace_has_forked;
bool coretrace_has_inherited_threads(void);
void coretrace_lock_process(uint64_t *saved);
pid_t coretrace_fork_with(pid_t (*real)(void));
void coretrace_watch_forks(void);

/* names.c */
void coretrace_read_name(const struct coretrace_entry *entry);
void coretrace_rename(pthread_t thread, const char *name);

/* supervisor.c. A message is a word, and for some words details. A crash sends the path of its ring file as the
   word. */
#define CORETRACE_PANICKING "panicking"
#define CORETRACE_ENDED_BY_PANIC "ended by its panic"
#define CORETRACE_SANITIZER_FAILED "sanitizer" /* With a struct coretrace_sanitizer_error. */
#define CORETRACE_FAILING "failing"            /* With an exit status. The thread may be in a handler for a fault. */
#define CORETRACE_KILLING "killing"            /* With the two arguments of `kill`. */
#define CORETRACE_REAPED "reaped"              /* With a child's pid, and the signal that ended it. */
/* With an enum coretrace_preloading for the program that is about to start. */
#define CORETRACE_UNWATCHED "unwatched"
/* Only for `coretrace why`. */
#define CORETRACE_STARTING "starting"
#define CORETRACE_FORKED "forked"
#define CORETRACE_LOADED_MODULES "loaded"
#define CORETRACE_ALLOCATED_BLOCK "allocated" /* With a guarded block's address, site and ordinal. */
void coretrace_call_supervisor(const char *word, const void *details, size_t size);

/* sanitizers.c */
void coretrace_watch_sanitizer(void);

/* signals.c. Any copy may call the last two. */
typedef void coretrace_handler(int signo, siginfo_t *info, void *context);
bool coretrace_set_disposition(int signo, coretrace_handler *stand_in);
void coretrace_watch_signals(void);
void coretrace_watch_termination(void);
bool coretrace_spares_first_process(int signo);
void coretrace_unwatch_spared_signals(void);
int coretrace_sigaction(int signo, const struct sigaction *action, struct sigaction *old);
sighandler_t coretrace_signal(int signo, sighandler_t handler, sighandler_t (*real)(int, sighandler_t));

/* frames.c */
bool coretrace_is_at_fault(const ucontext_t *context, int signo);
bool coretrace_is_handling_fault(int signo, bool if_unknown);
bool coretrace_may_be_handling_crash(void);

/* crash.c */
/* If set, it hears of a fault before the ring file is complete, and before any handler of the program. */
extern void (*coretrace_at_fault)(const siginfo_t *info, const ucontext_t *context);
/* If set, it gives the address that an instruction had before a patch moved it. */
extern uint64_t (*coretrace_unpatched_pc)(uint64_t pc);
extern void (*coretrace_before_death)(ucontext_t *context); /* If set, it may change where the thread resumes to die. */
coretrace_handler coretrace_on_fatal_signal;
void coretrace_wait_for_death(void);
void coretrace_yield_to_crash(void);
bool coretrace_fail_in_handler(int status);
void coretrace_be_read_at_panic(ucontext_t *context);

/* threads.c */
extern bool coretrace_threads_must_wait;
void coretrace_start_threads(void);
struct coretrace_thread *coretrace_current_thread(void);
void coretrace_attend(struct coretrace_thread *thread);
void coretrace_make_wanted_file(void);
bool coretrace_resize(uint64_t ring_size);

/* sandbox.c */
extern struct coretrace_sandbox coretrace_own_sandbox;
long coretrace_confine(enum coretrace_confinement how, const void *filter, long (*install)(void *), void *context);

/* locked.c */
int coretrace_lock_memory(int flags, int (*real)(int));

/* switchers.c */
void coretrace_set_listed(struct coretrace_switcher *switcher, bool is_listed);
bool coretrace_has_switchers(void);
bool coretrace_is_in_inherited_module(uint64_t address);
bool coretrace_plan_to_switch_off(uint64_t address, uint64_t ticks);
void coretrace_switch_off_as_planned(void);
bool coretrace_switch_on(void); /* Returns whether none stays off. */
void coretrace_adopt_switches(void);

/* lessons.c */
void coretrace_teach_parent(uint64_t address);
uint64_t coretrace_learn_from_children(uint64_t ticks);
void coretrace_inherit_lessons(void);

/* budget.c */
void coretrace_start_budget(void);
void coretrace_keep_budget_across_forks(void);
void coretrace_list_switcher(struct coretrace_switcher *switcher, bool is_listed);
void coretrace_keep_budget(struct coretrace_thread *thread);

/* snapshot.c */
int coretrace_write_snapshot(const char *path, unsigned milliseconds);

/* owner.c */
void coretrace_become_owner(char **arguments, char **environment);

#pragma GCC visibility pop

#endif
