/* The list of threads, which the registry leads to. */
#include "owner.h"

#define MAX_THREADS (1 << 20)

uint64_t coretrace_thread_count;

/* Call with the lock held. Stops at a damaged link or a cycle; `visit` may unmap its thread. */
void coretrace_for_each_thread(void (*visit)(struct coretrace_thread *, void *), void *context) {
    struct coretrace_thread *thread = coretrace_process->threads;
    uint64_t left = coretrace_thread_count < MAX_THREADS ? coretrace_thread_count + 1 : MAX_THREADS;
    for (; left > 0 && coretrace_is_block(thread, CORETRACE_THREAD_MAGIC); left--) {
        struct coretrace_thread *next = thread->next;
        visit(thread, context);
        thread = next;
    }
}

static void close_fast_path(struct coretrace_thread *thread, void *unused) {
    (void)unused;
    coretrace_close_fast_path(thread);
}

void coretrace_close_fast_paths(void) { coretrace_for_each_thread(close_fast_path, NULL); }
