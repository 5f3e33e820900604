/* The third layer: what a process has once, such as its list of threads, its ring file and its signal handler.
   It runs in the owner's copy. The other copies call it through `struct coretrace_owner`. */
#ifndef CORETRACE_OWNER_H
#define CORETRACE_OWNER_H

#include "../events/events.h"

#pragma GCC visibility push(hidden)

/* list.c */
extern uint64_t coretrace_thread_count;
void coretrace_for_each_thread(void (*visit)(struct coretrace_thread *thread, void *context), void *context);
void coretrace_close_fast_paths(void);

/* file.c */
void coretrace_open_file(void);
bool coretrace_has_file(void);
const char *coretrace_file_path(void);
void coretrace_file_thread(struct coretrace_thread *thread);
void coretrace_unfile_thread(struct coretrace_thread *thread);
bool coretrace_remove_file(void);
void coretrace_forget_file(void);

/* perf.c */
void coretrace_open_perf(struct coretrace_thread *thread);
void coretrace_copy_perf(void *thread);
void coretrace_close_perf(struct coretrace_thread *thread);
void coretrace_forget_perf(struct coretrace_thread *thread);

/* names.c */
void coretrace_read_own_name(struct coretrace_thread *thread);
void coretrace_read_name(struct coretrace_thread *thread);
void coretrace_rename(pthread_t thread, const char *name);

/* supervisor.c */
void coretrace_call_supervisor(void);

/* signals.c. Any copy may call the last two. */
void coretrace_watch_signals(void);
void coretrace_on_fatal_signal(int signo, siginfo_t *info, void *context);
void coretrace_wait_for_death(void);
int coretrace_sigaction(int signo, const struct sigaction *action, struct sigaction *old);
sighandler_t coretrace_signal(int signo, sighandler_t handler, sighandler_t (*real)(int, sighandler_t));

/* threads.c */
void coretrace_start_threads(void);
struct coretrace_thread *coretrace_current_thread(void);
void coretrace_open_fast_path(struct coretrace_thread *thread);
bool coretrace_resize(uint64_t ring_size);
void coretrace_attend(struct coretrace_thread *thread);
void coretrace_keep_only_own_thread(void);
void coretrace_want_file(void);

/* forks.c */
pid_t coretrace_fork_with(pid_t (*real)(void));
void coretrace_watch_forks(void);

/* snapshot.c */
int coretrace_write_snapshot(const char *path, unsigned milliseconds);

/* owner.c */
void coretrace_become_owner(char **arguments, char **environment);

#pragma GCC visibility pop

#endif
