/* Thread names, which a core does not hold. */
#include "owner.h"

/* Safe in a signal handler. */
void coretrace_read_name(const struct coretrace_entry *entry) {
    /* Extra slashes pad the number to a fixed width. */
    char path[] = "/proc/self/task////////////comm";
    char *digit = path + sizeof path - sizeof "/comm";
    for (uint32_t tid = entry->tid; tid; tid /= 10) *--digit = (char)('0' + tid % 10);
    char name[sizeof entry->block->name + 1] = {0};
    size_t length = coretrace_read_file(path, name, sizeof name);
    if (length == 0) return;
    name[length - 1] = 0; /* The kernel's newline. */
    memcpy(entry->block->name, name, sizeof entry->block->name);
}

static void set_name(struct coretrace_thread *thread, const char *name) {
    strncpy(thread->name, name, sizeof thread->name - 1);
}

/* A pthread_t lies at a fixed distance from its thread's thread pointer. */
void coretrace_rename(pthread_t renamed, const char *name) {
    if (pthread_equal(renamed, pthread_self())) {
        struct coretrace_thread *thread = coretrace_local()->thread ? coretrace_this_thread() : NULL;
        if (thread) set_name(thread, name);
        return;
    }
    uint64_t pointer = (uintptr_t)renamed - (uintptr_t)pthread_self() + (uintptr_t)__builtin_thread_pointer();
    uint64_t saved;
    coretrace_lock_process(&saved);
    FOR_EACH_ENTRY(entry) {
        if (entry->state == ENTRY_LIVE && entry->thread_pointer == pointer) set_name(entry->block, name);
    }
    coretrace_unlock(&saved);
}
