/* CORETRACE_PERF: a thread's context switches, page faults and misses, from perf_event_open.
   perf's rings are in no core, so their records are copied to the thread's tracks. */
#include "owner.h"

#if __has_include(<linux/perf_event.h>)
#include <linux/perf_event.h>
#include <stdlib.h>
#include <sys/mman.h>

/* This many of the oldest bytes in perf's ring are not read, since the kernel may overwrite them during the copy. */
#define SAFETY_MARGIN 1024

static const struct {
    uint32_t type;
    uint32_t config;
    uint32_t period;
    uint32_t ring_size; /* Counts against the limit on locked memory. */
} sources[CORETRACE_TRACKS] = {
    [CORETRACE_SWITCHES] = {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY, 1, 32768},
    [CORETRACE_PAGE_FAULTS] = {PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS, 1, 16384},
    [CORETRACE_CACHE_MISSES] = {PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES, 20011, 8192},
    [CORETRACE_BRANCH_MISSES] = {PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES, 20011, 8192},
};

static size_t mapping_size_of(int source) {
    return coretrace_whole_pages(1) + coretrace_whole_pages(sources[source].ring_size);
}

/* Opens a perf event and maps its ring. The mapping keeps the event alive, so the program sees no descriptor. It is
   read-only, which makes the kernel overwrite old records when it is full. Returns its address, or a negative errno
   value. */
static long map_event(int source) {
    struct perf_event_attr attributes = {
        .type = sources[source].type,
        .size = sizeof attributes,
        .config = sources[source].config,
        .sample_period = sources[source].period,
        .sample_type = PERF_SAMPLE_TIME | PERF_SAMPLE_READ,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .sample_id_all = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC_RAW,
        .context_switch = source == CORETRACE_SWITCHES,
        .write_backward = 1,
    };
    long event = MAY_CALL(SYS_close, STDERR_FILENO + 1)
                     ? SYSTEM_CALL(SYS_perf_event_open, &attributes, 0, -1, -1, PERF_FLAG_FD_CLOEXEC)
                     : -EPERM;
    if (event < 0) return event;
    long mapping = SYSTEM_CALL(SYS_mmap, NULL, mapping_size_of(source), PROT_READ, MAP_SHARED, event, 0);
    SYSTEM_CALL(SYS_close, event);
    return mapping == -EPERM ? -ENOMEM : mapping;
}

/* What a time namespace adds to the monotonic clocks. perf stamps its records with the machine's own. */
static int64_t namespace_offset_ns;

/* timens_offsets describes the time namespace for children, which is the process's own right after an exec or a fork.
   Its first line is "monotonic SECONDS NANOSECONDS". */
void coretrace_read_time_namespace(void) {
    char text[128], *rest = NULL;
    if (!coretrace_settings.uses_perf || coretrace_read_file("/proc/self/timens_offsets", text, sizeof text) == 0)
        return;
    uint64_t seconds = (uint64_t)strtoll(text + strcspn(text, " "), &rest, 10);
    namespace_offset_ns = (int64_t)(seconds * NS_PER_SECOND + (uint64_t)strtoll(rest, NULL, 10));
}

/* Call on the thread that owns the block, since the events measure the calling thread. */
void coretrace_open_perf(struct coretrace_thread *thread) {
    if (!thread->tracks_offset || __atomic_test_and_set(&thread->has_tried_perf, __ATOMIC_RELAXED)) return;
    for (int source = 0; source < CORETRACE_TRACKS; source++) {
        long mapping = map_event(source);
        if (mapping < 0) {
            coretrace_process->perf_errors[sources[source].type == PERF_TYPE_HARDWARE] = (uint16_t)-mapping;
            continue;
        }
        struct coretrace_track *track = &coretrace_tracks_of(thread)[source];
        struct coretrace_reading now = coretrace_read_clock(CLOCK_MONOTONIC_RAW, 2);
        track->samples[0] = (struct coretrace_event){0, now.ticks}; /* Running, or none so far. */
        track->written = 1;
        track->until_ticks = track->read_ticks = now.ticks;
        track->read_ns = now.ns;
        track->namespace_offset_ns = namespace_offset_ns;
        __atomic_store_n(&track->mapping, (void *)mapping, __ATOMIC_RELEASE);
    }
}

struct record {
    struct perf_event_header header;
    uint64_t ns;
    uint64_t count; /* Only in a sample. */
};

static struct record record_at(const struct coretrace_track *track, int source, uint64_t position) {
    const char *ring = (const char *)track->mapping + track->mapping->data_offset;
    uint64_t words[3];
    for (uint64_t i = 0; i < 3; i++)
        words[i] = *(const volatile uint64_t *)(ring + ((position + 8 * i) & (track->mapping->data_size - 1)));
    struct record record;
    memcpy(&record, words, sizeof record);
    if (record.header.type != (source == CORETRACE_SWITCHES ? PERF_RECORD_SWITCH : PERF_RECORD_SAMPLE)) record.ns = 0;
    return record;
}

static uint64_t state_after(struct record record) {
    if (!(record.header.misc & PERF_RECORD_MISC_SWITCH_OUT)) return CORETRACE_RUNNING;
    return record.header.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? CORETRACE_RUNNABLE : CORETRACE_SLEEPING;
}

/* The ring runs backwards: the newest record is at `head`, and the older ones follow. */
static void copy_records(struct coretrace_track *track, int source, uint64_t head) {
    uint64_t room = track->mapping->data_size - SAFETY_MARGIN, length = track->head - head, count = 0;
    if (length > room) { /* Records were lost, so drop the track's older samples and leave no gap. */
        length = room;
        track->written = 0;
    }
    struct record record;
    for (uint64_t at = 0; at < length && (record = record_at(track, source, head + at)).header.size;
         at += record.header.size)
        count += record.ns != 0;

    struct coretrace_reading now = coretrace_read_clock(CLOCK_MONOTONIC_RAW, 2);
    double ticks_per_ns = (double)(now.ticks - track->read_ticks) / (double)(now.ns - track->read_ns + 1);
    uint64_t left = count;
    for (uint64_t at = 0; left > 0 && at < length && (record = record_at(track, source, head + at)).header.size;
         at += record.header.size) {
        if (!record.ns) continue;
        uint64_t ticks =
            now.ticks -
            (uint64_t)(int64_t)((double)(int64_t)(now.ns - track->namespace_offset_ns - record.ns) * ticks_per_ns);
        uint64_t word = source == CORETRACE_SWITCHES ? state_after(record) : record.count;
        track->samples[(track->written + --left) % CORETRACE_TRACK_SAMPLES] = (struct coretrace_event){word, ticks};
    }
    __atomic_store_n(&track->written, track->written + count, __ATOMIC_RELEASE);
    track->head = head;
    track->read_ticks = now.ticks;
    track->read_ns = now.ns;
}

/* A child of a raw fork or clone system call has the tracks, and none of their mappings. */
static bool has_tracks(const struct coretrace_thread *thread) {
    return thread->tracks_offset && MAY_CALL(SYS_clock_gettime, CLOCK_MONOTONIC_RAW) &&
           coretrace_process->pid == SYSTEM_CALL(SYS_getpid);
}

/* Any thread may call it. A track that is busy is being copied already. */
void coretrace_copy_perf(void *own) {
    struct coretrace_thread *thread = own;
    if (!has_tracks(thread)) return;
    for (int source = 0; source < CORETRACE_TRACKS; source++) {
        struct coretrace_track *track = &coretrace_tracks_of(thread)[source];
        if (!__atomic_load_n(&track->mapping, __ATOMIC_ACQUIRE) ||
            __atomic_test_and_set(&track->is_busy, __ATOMIC_ACQUIRE))
            continue;
        uint64_t ticks = coretrace_ticks(), head = __atomic_load_n(&track->mapping->data_head, __ATOMIC_ACQUIRE);
        if (head != track->head) copy_records(track, source, head);
        track->until_ticks = ticks;
        __atomic_clear(&track->is_busy, __ATOMIC_RELEASE);
    }
}

/* Call with the lock held, which any other thread that copies also takes. */
void coretrace_close_perf(struct coretrace_thread *thread) {
    if (!has_tracks(thread)) return;
    coretrace_copy_perf(thread);
    for (int source = 0; source < CORETRACE_TRACKS; source++) {
        const void *mapping = __atomic_exchange_n(&coretrace_tracks_of(thread)[source].mapping, NULL, __ATOMIC_RELAXED);
        if (mapping) SYSTEM_CALL(SYS_munmap, mapping, mapping_size_of(source));
    }
}
#else
void coretrace_read_time_namespace(void) {}

void coretrace_open_perf(struct coretrace_thread *thread) {
    if (thread->tracks_offset) coretrace_process->perf_errors[0] = ENOSYS;
}

void coretrace_copy_perf(void *thread) { (void)thread; }

void coretrace_close_perf(struct coretrace_thread *thread) { (void)thread; }
#endif

/* A forked child has none of the mappings. It opens its own at its next call. */
void coretrace_forget_perf(struct coretrace_thread *thread) {
    if (!thread->tracks_offset) return;
    for (int source = 0; source < CORETRACE_TRACKS; source++)
        memset(&coretrace_tracks_of(thread)[source], 0, offsetof(struct coretrace_track, samples));
    thread->has_tried_perf = false;
}
