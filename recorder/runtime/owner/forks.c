/* A forked child keeps the history of the thread that forked, in memory and then in a file of its own. */
#include "owner.h"

/* Under the lock. Blocks in a file are shared with the child, so it gets copies from before the parent runs on. */
static void *process_copy, *thread_copy;
static sigset_t mask_before_fork;

static bool has_folder(void) { return coretrace_settings.folder[0]; }

static void prepare(void) {
    if (!has_folder()) return;
    int saved = errno;
    struct coretrace_thread *thread = coretrace_current_thread();
    sigset_t mask;
    coretrace_lock(&mask);
    mask_before_fork = mask;
    process_copy = coretrace_copy_block(&coretrace_process->header);
    thread_copy = thread ? coretrace_copy_block(&thread->header) : NULL;
    errno = saved;
}

static void finish(void) {
    sigset_t mask = mask_before_fork;
    coretrace_unlock(&mask);
}

static void in_parent(void) {
    if (!has_folder() || !coretrace_holds_lock()) return;
    int saved = errno;
    coretrace_drop_copy(process_copy);
    coretrace_drop_copy(thread_copy);
    finish();
    errno = saved;
}

static void in_child(void) {
    int saved = errno;
    if (has_folder() && coretrace_holds_lock()) {
        coretrace_restore_copy(process_copy);
        coretrace_restore_copy(thread_copy);
    } else {
        coretrace_reset_lock();
        coretrace_lock(&mask_before_fork);
    }
    coretrace_forget_file();
    coretrace_process->pid = (uint32_t)getpid();
    coretrace_process->crash = (struct coretrace_crash){0};
    coretrace_keep_only_own_thread();
    /* Not before its first call: most children exec at once. */
    if (has_folder()) coretrace_want_file();
    finish();
    errno = saved;
}

void coretrace_watch_forks(void) { pthread_atfork(prepare, in_parent, in_child); }

/* In a static program, `fork` itself comes here between the handlers. */
pid_t coretrace_fork_with(pid_t (*real)(void)) {
    if (coretrace_holds_lock()) return real();
    prepare();
    pid_t child = real();
    (child == 0 ? in_child : in_parent)();
    return child;
}
