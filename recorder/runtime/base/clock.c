/* Relates ticks to seconds and to the wall clock. */
#include "base.h"

/* Start-up measures until the rate is this exact, or the time is up. */
#define RATE_PARTS 2000
#define MAX_CALIBRATION_NS 600000

static struct coretrace_reading first;

/* The best of a few tries, since the thread can be interrupted within one. */
struct coretrace_reading coretrace_read_clock(clockid_t clock, int attempts) {
    struct coretrace_reading best = {0, 0, UINT64_MAX};
    for (int attempt = 0; attempt < attempts; attempt++) {
        struct timespec now = {0, 0};
        uint64_t before = coretrace_ticks();
        clock_gettime(clock, &now);
        uint64_t doubt = coretrace_ticks() - before;
        if (doubt >= best.doubt_ticks) continue;
        best = (struct coretrace_reading){before + doubt / 2, (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec, doubt};
    }
    return best;
}

static struct coretrace_reading read_clock(clockid_t clock) { return coretrace_read_clock(clock, 4); }

static uint64_t rate_until(struct coretrace_reading now) {
    if (now.ns <= first.ns) return 0;
    return (uint64_t)((double)(now.ticks - first.ticks) * (double)NS_PER_SECOND / (double)(now.ns - first.ns));
}

static void publish(uint64_t rate) {
    struct coretrace_reading wall = read_clock(CLOCK_REALTIME);
    struct coretrace_reading monotonic = read_clock(CLOCK_MONOTONIC);
    uint64_t ns_between = rate ? (monotonic.ticks - wall.ticks) * NS_PER_SECOND / rate : 0;
    coretrace_process->wall_less_monotonic_ns = wall.ns + ns_between - monotonic.ns;
    uint32_t next = !coretrace_process->current_clock;
    coretrace_process->clocks[next] = (struct coretrace_clock){wall.ticks, wall.ns, rate};
    __atomic_store_n(&coretrace_process->current_clock, next, __ATOMIC_RELEASE);
}

void coretrace_start_clock(void) {
    first = read_clock(CLOCK_MONOTONIC_RAW);
#ifdef __aarch64__
    uint64_t rate;
    __asm__("mrs %0, cntfrq_el0" : "=r"(rate));
    publish(rate);
#else
    struct coretrace_reading now = first;
    for (int round = 0; round < 100000; round++) {
        now = read_clock(CLOCK_MONOTONIC_RAW);
        bool exact = (first.doubt_ticks + now.doubt_ticks) / 2 * RATE_PARTS < now.ticks - first.ticks;
        if (exact || now.ns - first.ns > MAX_CALIBRATION_NS) break;
    }
    publish(rate_until(now));
#endif
}

/* Call with the lock held. A longer base gives a better rate, unless a suspend stopped one clock. */
void coretrace_refresh_clock(void) {
    uint64_t known = coretrace_process->clocks[coretrace_process->current_clock & 1].ticks_per_second;
    uint64_t rate = rate_until(read_clock(CLOCK_MONOTONIC_RAW));
    uint64_t change = rate > known ? rate - known : known - rate;
    publish(change < known / 500 ? rate : known);
}
