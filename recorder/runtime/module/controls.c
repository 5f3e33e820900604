/* The functions of coretrace.h that change how threads record. */
#include "module.h"

#include "../../coretrace.h"

static void add_pause(int change) {
    if (!coretrace_process) return;
    int saved = errno;
    coretrace_process->owner->add_pause(change);
    coretrace_this_thread();
    errno = saved;
}

void coretrace_pause(void) { add_pause(1); }

void coretrace_resume(void) { add_pause(-1); }

void coretrace_ignore_thread(void) {
    struct coretrace_thread *thread = coretrace_this_thread();
    if (!thread) return;
    thread->is_ignored = true;
    coretrace_close_fast_path(thread);
    coretrace_this_thread();
}

int coretrace_set_ring_size(size_t bytes) {
    uint64_t size = coretrace_ring_size_for(bytes);
    if (size && coretrace_this_thread() && coretrace_process->owner->resize(size)) return 0;
    errno = size ? ENOMEM : EINVAL;
    return -1;
}

int coretrace_snapshot(const char *path, unsigned milliseconds) {
    if (coretrace_process) return coretrace_process->owner->write_snapshot(path, milliseconds);
    errno = ENOMEM;
    return -1;
}
