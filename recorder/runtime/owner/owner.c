/* Makes this copy the owner, and lists what it does for the others. */
#include "owner.h"

/* With less address space than this to spend, rings come first. */
#define LEAST_SHARE_FOR_HISTORY (8 * MIB)

/* Changes the count of pauses. Each thread starts or ends its pause at its next hook. */
static void add_pause(int change) {
    uint64_t saved;
    coretrace_lock_process(&saved);
    if (change > 0 || coretrace_pauses > 0) __atomic_fetch_add(&coretrace_pauses, change, __ATOMIC_SEQ_CST);
    if (!coretrace_is_cut_off) coretrace_process->pauses = coretrace_pauses;
    coretrace_close_fast_paths();
    coretrace_unlock(&saved);
}

int __cxa_atexit(void (*function)(void *, int), void *argument, void *module);

static void prepare_for_exit(int status) {
    coretrace_yield_to_crash();
    bool has_crashed = status != 0 && coretrace_fail_in_handler(status);
    if (!has_crashed && coretrace_remove_file() && coretrace_has_forked) coretrace_remove_ended_files(0);
}

/* A process with several threads only marks its file as ended and does not remove it: if the exec fails, the rings of
   the other threads could not be moved to a new file at once. */
static bool prepare_for_exec(void) {
    coretrace_yield_to_crash();
    return coretrace_live_threads > 1 ? coretrace_mark_file_ended() : coretrace_remove_file();
}

/* Exit handlers run in reverse order. This one is registered first and belongs to no module, so it runs after every
   destructor. Only glibc passes the status. */
static void on_exit_of_process(void *unused, int status) {
    (void)unused;
#ifndef __GLIBC__
    status = 0;
#endif
    if (!coretrace_is_overwritten()) prepare_for_exit(status);
}

static const struct coretrace_owner owner = {
    .fork_with = coretrace_fork_with,
    .current_thread = coretrace_current_thread,
    .attend = coretrace_attend,
    .rename = coretrace_rename,
    .on_fatal_signal = coretrace_on_fatal_signal,
    .lock = coretrace_lock_process,
    .unlock = coretrace_unlock,
    .prepare_for_exit = prepare_for_exit,
    .want_file = coretrace_want_file,
    .add_pause = add_pause,
    .resize = coretrace_resize,
    .write_snapshot = coretrace_write_snapshot,
    .confine = coretrace_confine,
    .lock_memory = coretrace_lock_memory,
    .set_signal_stack = coretrace_set_signal_stack,
    .list_switcher = coretrace_list_switcher,
    .keep_budget = coretrace_keep_budget,
    .prepare_for_exec = prepare_for_exec,
    .make_wanted_file = coretrace_make_wanted_file,
};

void coretrace_become_owner(char **arguments, char **environment) {
    coretrace_begin_calibration();
    coretrace_read_system_limits(environment);
    struct coretrace_process *process =
        coretrace_start_table() ? coretrace_map_block(CORETRACE_PROCESS_MAGIC, sizeof *process) : NULL;
    if (!process) return;
    process->pid = (uint32_t)SYSTEM_CALL(SYS_getpid);
    process->problems = coretrace_read_settings(environment);
    if (coretrace_settings.keeps_history && coretrace_share().bytes < LEAST_SHARE_FOR_HISTORY) {
        coretrace_settings.keeps_history = false;
        process->problems |= CORETRACE_NO_ROOM_FOR_HISTORY;
    }
    process->modules_offset = offsetof(struct coretrace_process, modules);
    process->module_size = sizeof(struct coretrace_module);
    process->death_offset = offsetof(struct coretrace_process, death);
    process->owner = &owner;
    process->settings = &coretrace_settings;
    process->sources_hash = CORETRACE_SOURCES_HASH;
    coretrace_settings.local_offset = coretrace_local_offset();
    coretrace_settings.sandbox = coretrace_sandbox = &coretrace_own_sandbox;
    coretrace_read_time_namespace();
    coretrace_start_lock();
    uint64_t saved;
    coretrace_lock(&saved);
    coretrace_process = process;
    coretrace_start_clock();
    coretrace_start_budget();
    coretrace_keep_command(arguments, environment);
    coretrace_start_threads();
    coretrace_want_file();
    coretrace_unlock(&saved);
    coretrace_watch_forks();
    coretrace_keep_budget_across_forks();
    __cxa_atexit(on_exit_of_process, NULL, NULL);
    coretrace_watch_sanitizer();
    coretrace_watch_signals();
}
