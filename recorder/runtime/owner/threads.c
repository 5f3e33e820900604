/* A thread's life: a ring at its first call, the occasions on which its hooks need the owner, and its exit. */
#include "owner.h"

#include <sys/prctl.h>

/* Where slow calls are not kept, one this long still takes the slow path, to refresh the clock. */
#define REFRESHING_CALL_US 1000

/* libc runs key destructors in up to four rounds, and the program's own should be recorded. A thread whose first
   call is in one of those has missed the first round. */
#define EXIT_ROUNDS 3

/* While it is set, a thread whose fast path is closed waits for the lock. */
bool coretrace_threads_must_wait;

static pthread_key_t exit_key;
static bool has_exit_key, main_thread_has_exited;

static void on_thread_exit(void *value) {
    struct coretrace_local *local = coretrace_local();
    struct coretrace_thread *thread = coretrace_this_thread();
    if (!thread) return;
    coretrace_pop_to(thread, 0, CORETRACE_UNWIND); /* pthread_exit and cancellation leave calls open. */
    if (++local->exit_rounds < EXIT_ROUNDS && pthread_setspecific(exit_key, value) == 0) return;
    uint64_t saved;
    coretrace_lock_process(&saved);
    struct coretrace_entry *entry = coretrace_own_entry();
    main_thread_has_exited |= entry && entry->tid == coretrace_process->pid;
    /* The last thread goes on to run the process's exit handlers. */
    if (entry && main_thread_has_exited && coretrace_live_threads == 1) {
        thread->exited_ticks = coretrace_ticks();
    } else if (entry) {
        coretrace_set_own_entry(NULL);
        coretrace_retire_ring(entry);
    }
    coretrace_unlock(&saved);
}

void coretrace_start_threads(void) { has_exit_key = pthread_key_create(&exit_key, on_thread_exit) == 0; }

/* Call with the lock held. A ring can only move while its thread is not recording, so each other thread is asked
   to move its own, at its next call. */
static void open_wanted_file(void) {
    if (!coretrace_wants_file) return;
    coretrace_wants_file = false;
    coretrace_drop_spare_rings();
    FOR_EACH_ENTRY(entry) {
        if (entry->state != ENTRY_LIVE || entry->tid == coretrace_tid()) continue;
        entry->is_filed_late = true;
        entry->block->refreshed_ticks = 0;
        coretrace_close_fast_path(entry->block);
    }
    coretrace_open_file();
}

/* Makes the ring file now, if it is still to be made. Call where later would be too late: before a change of user or of
   root, before a new thread starts, and at a crash. */
void coretrace_make_wanted_file(void) {
    if (!coretrace_wants_file || coretrace_is_only_watched() || coretrace_holds_lock() || !coretrace_may_read_counter())
        return;
    /* A child of vfork must not make its parent's file. */
    if (coretrace_process->pid != coretrace_pid()) return;
    uint64_t saved;
    coretrace_lock_process(&saved);
    open_wanted_file();
    coretrace_unlock(&saved);
}

/* Call with the lock held. The thread's fast path stays closed until its first hook has asked for attention. */
static struct coretrace_entry *attach(void) {
    struct coretrace_entry *entry = NULL;
    if (coretrace_may_read_counter()) {
        open_wanted_file();
        entry = coretrace_take_ring();
    }
    if (!entry) {
        coretrace_process->threads_without_ring++;
        return NULL;
    }
    SYSTEM_CALL(SYS_prctl, PR_GET_NAME, entry->block->name);
    coretrace_offer_signal_stack(entry);
    return entry;
}

/* Whether this is a new child whose blocks may still be its parent's. Only blocks in a ring file are shared, so without
   one the hooks need not notice a fork. */
static bool may_share_with_parent(void) { return coretrace_settings.folder[0] && coretrace_is_new_child(); }

struct coretrace_thread *coretrace_current_thread(void) {
    struct coretrace_local *local = coretrace_local();
    if (coretrace_holds_lock() || coretrace_is_cut_off || coretrace_is_only_watched()) return NULL;
    if (local->attach_tried && !may_share_with_parent()) return local->thread;
    uint64_t saved;
    coretrace_lock_process(&saved);
    bool is_first = !local->attach_tried; /* A signal handler may have come first. */
    /* glibc before 2.34 has no keys until libpthread is loaded, which dlopen may do late. */
    if (is_first && !has_exit_key) coretrace_start_threads();
    if (is_first) coretrace_set_own_entry(coretrace_is_cut_off ? NULL : attach());
    coretrace_unlock(&saved);
    if (is_first && local->thread && has_exit_key) pthread_setspecific(exit_key, local);
    return coretrace_is_cut_off ? NULL : local->thread;
}

bool coretrace_resize(uint64_t ring_size) {
    uint64_t saved;
    coretrace_lock_process(&saved);
    struct coretrace_entry *entry = coretrace_own_entry();
    bool is_resized = entry && coretrace_resize_ring(entry, ring_size);
    coretrace_unlock(&saved);
    return is_resized;
}

static bool has_crashed(void) { return __atomic_load_n(&coretrace_process->crash.ticks, __ATOMIC_SEQ_CST); }

static bool must_wait(void) { return __atomic_load_n(&coretrace_threads_must_wait, __ATOMIC_SEQ_CST); }

static bool needs_lock(void) {
    if (may_share_with_parent() || coretrace_wants_file) return true;
    if (coretrace_has_inherited_threads() && coretrace_own_entry() && coretrace_own_entry()->state == ENTRY_INHERITED)
        return true;
    return must_wait() && !coretrace_is_new_child();
}

/* Pausing and the budget are done on the slow path. Returns false if another thread has closed it
   meanwhile. */
static bool open_fast_path(struct coretrace_thread *thread) {
    __atomic_store_n(&thread->needs_attention, false, __ATOMIC_SEQ_CST);
    if (has_crashed() || needs_lock()) return false;
    coretrace_set_paused(thread, thread->is_ignored || __atomic_load_n(&coretrace_pauses, __ATOMIC_SEQ_CST) > 0);
    if (!thread->is_paused && !coretrace_budget) {
        thread->slow_ticks =
            thread->ticks_per_second / 1000 * (thread->slow_us ? thread->slow_us : REFRESHING_CALL_US) / 1000;
        thread->top_limit = (uint64_t)CORETRACE_MAX_DEPTH * CORETRACE_FRAME_SIZE;
    }
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    return !__atomic_load_n(&thread->needs_attention, __ATOMIC_RELAXED);
}

static void file_late(struct coretrace_thread *thread) {
    if (thread->awaits_file && !coretrace_file_path()[0]) coretrace_want_file();
    thread->awaits_file = false;
    struct coretrace_entry *entry = coretrace_own_entry();
    if (!entry || !(entry->is_filed_late || entry->is_idle) || !coretrace_file_path()[0]) return;
    uint64_t saved;
    coretrace_lock_process(&saved);
    if (entry->is_idle)
        coretrace_process->idle_threads_outside_file--;
    else
        coretrace_process->threads_outside_file--;
    entry->is_filed_late = entry->is_idle = false;
    coretrace_file_thread(entry);
    coretrace_unlock(&saved);
}

/* A thread comes here when its fast path is closed, and after a slow call at most once a second. It makes no
   system call, unless there is a crash, a snapshot or a fork to wait for, or CORETRACE_PERF is set. */
void coretrace_attend(struct coretrace_thread *thread) {
    if (coretrace_holds_lock()) return;
    do {
        if (needs_lock()) {
            uint64_t saved;
            coretrace_lock_process(&saved);
            /* Whoever sets this flag clears it before unlocking, so one that is still set was inherited at a fork. */
            coretrace_threads_must_wait = false;
            open_wanted_file();
            coretrace_unlock(&saved);
        }
        if (coretrace_is_cut_off) return;
        coretrace_close_fast_path(thread);
        if (has_crashed()) coretrace_wait_for_death();
    } while (!open_fast_path(thread));
    uint64_t ticks = coretrace_ticks();
    if (ticks - thread->refreshed_ticks > thread->ticks_per_second) {
        thread->refreshed_ticks = ticks;
        coretrace_refresh_clock_coarsely();
        file_late(thread);
    }
    coretrace_open_perf(thread);
    coretrace_copy_perf(thread);
}
