/* Thread names, which a core does not hold. */
#include "owner.h"

#include <fcntl.h>
#include <sys/prctl.h>

void coretrace_read_own_name(struct coretrace_thread *thread) { syscall(SYS_prctl, PR_GET_NAME, thread->name); }

/* Safe in a signal handler. */
void coretrace_read_name(struct coretrace_thread *thread) {
    /* Extra slashes pad the number to a fixed width. */
    char path[] = "/proc/self/task////////////comm";
    char *digit = path + sizeof path - sizeof "/comm";
    for (uint32_t tid = thread->tid; tid; tid /= 10) *--digit = (char)('0' + tid % 10);
    long file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return;
    char name[sizeof thread->name] = {0};
    long length = syscall(SYS_read, file, name, sizeof name);
    syscall(SYS_close, file);
    if (length <= 0) return;
    name[length - 1] = 0; /* The kernel's newline. */
    memcpy(thread->name, name, sizeof name);
}

/* A pthread_t lies at a fixed distance from its thread's thread pointer. */
void coretrace_rename(pthread_t renamed, const char *name) {
    uint64_t pointer = (uintptr_t)renamed - (uintptr_t)pthread_self() + (uintptr_t)__builtin_thread_pointer();
    sigset_t saved;
    coretrace_lock(&saved);
    for (struct coretrace_thread *thread = coretrace_process->threads; thread; thread = thread->next) {
        if (thread->thread_pointer != pointer || thread->exited_ticks) continue;
        strncpy(thread->name, name, sizeof thread->name - 1);
        break;
    }
    coretrace_unlock(&saved);
}
