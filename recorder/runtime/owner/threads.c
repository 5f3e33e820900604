/* A thread's life: a ring at a thread's first call, and bounded history after it exits. */
#include "owner.h"

#include <sys/mman.h>

/* The program's own SA_ONSTACK handlers run on it too. */
#define SIGNAL_STACK_SIZE ((size_t)1024 * 1024)
/* Where slow calls are not kept, one this long still takes the slow path, to refresh the clock. */
#define REFRESHING_CALL_US 1000

static pthread_key_t exit_key;
static bool has_exit_key;
static bool wants_file;
static uint64_t exited_count, next_sweep = 64;

static struct coretrace_thread *own_thread(void) { return coretrace_local()->thread; }

static bool is_gone(const struct coretrace_thread *thread) {
    return syscall(SYS_tgkill, coretrace_process->pid, thread->tid, 0) != 0 && errno == ESRCH;
}

static void mark_exited(struct coretrace_thread *thread) {
    if (thread->exited_ticks) return;
    coretrace_close_perf(thread);
    thread->exited_ticks = coretrace_ticks();
    exited_count++;
}

/* A thread whose first call comes after its key destructors have run exits unannounced. */
static void notice_exit(struct coretrace_thread *thread, void *unused) {
    (void)unused;
    if (!thread->exited_ticks && is_gone(thread)) mark_exited(thread);
}

static void unmap_thread(struct coretrace_thread *thread) {
    while (thread) {
        struct coretrace_thread *predecessor = thread->predecessor;
        coretrace_unmap_block(&thread->header, SIGNAL_STACK_SIZE);
        thread = predecessor;
    }
}

/* An exited thread still runs destructors, so its ring stays until the kernel has let it go. */
static void forget_oldest_threads(void) {
    while (exited_count > coretrace_settings.exited_threads) {
        struct coretrace_thread **oldest = NULL;
        for (struct coretrace_thread **link = &coretrace_process->threads; *link; link = &(*link)->next) {
            uint64_t exited = (*link)->exited_ticks;
            if (exited && (!oldest || exited < (*oldest)->exited_ticks) && is_gone(*link)) oldest = link;
        }
        if (!oldest) return;
        struct coretrace_thread *thread = *oldest;
        *oldest = thread->next;
        coretrace_unfile_thread(thread);
        unmap_thread(thread);
        coretrace_process->threads_forgotten++;
        coretrace_thread_count--;
        exited_count--;
    }
}

static void on_thread_exit(void *unused) {
    (void)unused;
    struct coretrace_thread *thread = own_thread();
    coretrace_pop_to(thread, 0, CORETRACE_UNWIND); /* pthread_exit and cancellation leave calls open. */
    sigset_t saved;
    coretrace_lock(&saved);
    coretrace_read_own_name(thread);
    mark_exited(thread);
    forget_oldest_threads();
    coretrace_unlock(&saved);
}

/* Call with the lock held, on the thread itself. Pausing and counting are done on the slow path. */
void coretrace_open_fast_path(struct coretrace_thread *thread) {
    thread->needs_attention = false;
    coretrace_set_paused(thread, thread->is_ignored || coretrace_process->pauses > 0);
    if (thread->is_paused || coretrace_settings.counts[0]) return;
    thread->slow_ticks = thread->ticks_per_second / 1000 * (thread->slow_us ? thread->slow_us : REFRESHING_CALL_US) / 1000;
    thread->top_limit = (uint64_t)CORETRACE_MAX_DEPTH * CORETRACE_FRAME_SIZE;
}

/* Without one, no handler can run after a stack overflow. */
static void offer_signal_stack(struct coretrace_thread *thread) {
    stack_t stack;
    if (syscall(SYS_sigaltstack, NULL, &stack) != 0 || !(stack.ss_flags & SS_DISABLE)) return;
    stack = (stack_t){.ss_sp = coretrace_stack_of(&thread->header), .ss_size = SIGNAL_STACK_SIZE};
    syscall(SYS_sigaltstack, &stack, NULL);
}

static struct coretrace_thread *new_thread(uint64_t ring_size) {
    struct coretrace_thread *thread = coretrace_map_block(CORETRACE_THREAD_MAGIC, coretrace_thread_size(ring_size), SIGNAL_STACK_SIZE);
    if (!thread) return NULL;
    thread->thread_pointer = (uintptr_t)__builtin_thread_pointer();
    thread->tid = coretrace_tid();
    thread->frames_offset = CORETRACE_THREAD_FRAMES;
    thread->frame_size = CORETRACE_FRAME_SIZE;
    thread->ring_offset = CORETRACE_THREAD_RING;
    thread->ring_size = ring_size;
    thread->ticks_per_second = coretrace_process->clocks[coretrace_process->current_clock & 1].ticks_per_second;
    thread->started_ticks = thread->refreshed_ticks = coretrace_ticks();
    thread->mask = ring_size - 1;
    thread->frames[0].sp = UINT64_MAX;
    thread->slow_offset = offsetof(struct coretrace_thread, slow_calls);
    thread->slow_capacity = CORETRACE_SLOW_CALLS;
    thread->marks_offset = offsetof(struct coretrace_thread, marks);
    thread->mark_capacity = CORETRACE_MARKS;
    thread->history_offset = coretrace_history_size() ? CORETRACE_THREAD_RING + (uint32_t)ring_size : 0;
    thread->tracks_offset = coretrace_settings.uses_perf ? CORETRACE_THREAD_RING + (uint32_t)ring_size + coretrace_history_size() : 0;
    thread->track_capacity = CORETRACE_TRACK_SAMPLES;
    thread->is_sampled = coretrace_settings.is_sampled;
    /* With a sampled clock, any short call may seem to be the slow one. */
    thread->slow_us = thread->is_sampled ? 0 : (uint32_t)coretrace_settings.slow_us;
    thread->needs_attention = true;
    return thread;
}

/* Call with the lock held. A ring can only move while its thread is not recording, so no other may be alive. */
static void open_wanted_file(void) {
    if (wants_file && coretrace_thread_count - exited_count <= 1) coretrace_open_file();
    wants_file = false;
}

/* The file is made at the thread's next call. */
void coretrace_want_file(void) {
    wants_file = true;
    if (own_thread()) coretrace_close_fast_path(own_thread());
}

static void enlist(struct coretrace_thread *thread) {
    coretrace_read_own_name(thread);
    if (coretrace_thread_count == 0) open_wanted_file();
    coretrace_file_thread(thread);
    if (!coretrace_process->crash.ticks) coretrace_open_fast_path(thread);
    thread->next = coretrace_process->threads;
    __atomic_store_n(&coretrace_process->threads, thread, __ATOMIC_RELEASE);
    if (++coretrace_thread_count >= next_sweep) {
        coretrace_for_each_thread(notice_exit, NULL);
        next_sweep = 2 * (coretrace_thread_count - exited_count) + coretrace_settings.exited_threads + 64;
    }
    forget_oldest_threads();
}

struct coretrace_thread *coretrace_current_thread(void) {
    struct coretrace_local *local = coretrace_local();
    if (local->attach_tried || coretrace_holds_lock()) return local->thread;
    sigset_t saved;
    coretrace_lock(&saved);
    bool first = !local->attach_tried; /* A signal handler may have come first. */
    if (first) {
        local->attach_tried = true;
        struct coretrace_thread *thread = new_thread(coretrace_settings.ring_size);
        if (thread) enlist(thread);
        else coretrace_process->threads_without_ring++;
        local->thread = thread;
    }
    coretrace_unlock(&saved);
    if (first && local->thread) {
        offer_signal_stack(local->thread);
        coretrace_open_perf(local->thread);
        if (has_exit_key) pthread_setspecific(exit_key, local->thread);
    }
    return local->thread;
}

/* The newest events that fit go to the slots that the same cursor gives them. A reader takes the empty slots
   before them for history that was overwritten. */
static void carry_over(const struct coretrace_thread *old, struct coretrace_thread *thread) {
    struct coretrace_block_header header = thread->header;
    uint64_t ring_size = thread->ring_size;
    uint32_t tracks_offset = thread->tracks_offset, history_offset = thread->history_offset;
    memcpy(thread, old, CORETRACE_THREAD_RING);
    thread->tracks_offset = tracks_offset;
    thread->history_offset = history_offset; /* What it held begins anew. */
    if (tracks_offset) memcpy(coretrace_tracks_of(thread), coretrace_tracks_of(old), header.size - tracks_offset);
    thread->header = header;
    thread->ring_size = ring_size;
    thread->mask = ring_size - 1;
    uint64_t kept = old->ring_size < ring_size ? old->ring_size : ring_size;
    /* Past one lap, so that a ring that has lost events still counts as wrapped. */
    if (old->written > kept) thread->written = ring_size + kept;
    else kept = old->written;
    for (uint64_t back = CORETRACE_EVENT_SIZE; back <= kept; back += CORETRACE_EVENT_SIZE) {
        thread->ring[((thread->written - back) & thread->mask) / CORETRACE_EVENT_SIZE] =
            old->ring[((old->written - back) & old->mask) / CORETRACE_EVENT_SIZE];
    }
}

/* The signal stack is beside the old block, so that stays mapped until the thread is gone. */
bool coretrace_resize(uint64_t ring_size) {
    sigset_t saved;
    coretrace_lock(&saved);
    struct coretrace_thread *old = own_thread(), *thread = new_thread(ring_size);
    if (thread) {
        carry_over(old, thread);
        thread->predecessor = old;
        coretrace_file_thread(thread);
        struct coretrace_thread **link = &coretrace_process->threads;
        while (*link != old) link = &(*link)->next;
        __atomic_store_n(link, thread, __ATOMIC_RELEASE);
        coretrace_local()->thread = thread;
        coretrace_unfile_thread(old);
        struct coretrace_thread *older = old->predecessor;
        /* Fresh zeros free its memory and its place in the file. */
        struct coretrace_block_header header = old->header;
        syscall(SYS_mmap, old, (size_t)header.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0L);
        old->header = header;
        old->predecessor = older;
    }
    coretrace_unlock(&saved);
    return thread;
}

/* A thread comes here when its fast path is closed, and after a slow call at most once a second. */
void coretrace_attend(struct coretrace_thread *thread) {
    if (coretrace_holds_lock()) return;
    if (coretrace_process->crash.ticks) coretrace_wait_for_death();
    thread->refreshed_ticks = coretrace_ticks();
    sigset_t saved;
    coretrace_lock(&saved);
    coretrace_read_own_name(thread);
    coretrace_refresh_clock();
    open_wanted_file();
    if (!coretrace_process->crash.ticks) coretrace_open_fast_path(thread);
    coretrace_unlock(&saved);
    coretrace_open_perf(thread);
    coretrace_copy_perf(thread);
}

/* After a fork the others' links may be the parent's, and change. They are only read, and each is checked. */
static void drop_unless_own(struct coretrace_thread *thread, void *own) {
    if (thread != own) unmap_thread(thread);
}

/* In the child of a fork, with the lock held. */
void coretrace_keep_only_own_thread(void) {
    struct coretrace_thread *own = own_thread();
    coretrace_for_each_thread(drop_unless_own, own);
    coretrace_process->threads = own;
    coretrace_process->threads_forgotten = coretrace_process->threads_outside_file = 0;
    coretrace_thread_count = own != NULL;
    exited_count = own && own->exited_ticks;
    if (own) {
        own->next = NULL;
        own->tid = coretrace_tid();
        coretrace_open_fast_path(own);
        coretrace_forget_perf(own);
    }
}

void coretrace_start_threads(void) {
    has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0;
}
