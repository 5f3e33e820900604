/* Relates ticks to seconds and to the wall clock. */
#include "symbols.h"

#include <sys/auxv.h>

/* Start-up measures the counter's rate until it is exact to one part in RATE_PARTS, or MAX_CALIBRATION_NS have
   passed. */
#define RATE_PARTS 2000
#define MAX_CALIBRATION_NS 600000

/* The coarse clocks are up to 10 ms behind. After this many seconds, the error in the rate from start-up may have added
   up to as much, so they are worth reading from then on. */
#define COARSE_IS_BETTER_AFTER_SECONDS 20

static struct coretrace_reading first;
static uint64_t first_monotonic_ns; /* CLOCK_MONOTONIC, just before `first`. */
static bool is_being_refreshed;

#ifdef __x86_64__
#define VDSO_CLOCK "__vdso_clock_gettime"
#else
#define VDSO_CLOCK "__kernel_clock_gettime"
#endif

/* The kernel's own function, or null where there is no vDSO. The C library's may have been replaced by one that fakes
   the time, or that is not ready to be called yet. */
static int (*vdso_clock)(clockid_t clock, struct timespec *now);

static void find_vdso_clock(void) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    if (!header) return;
    struct dl_phdr_info vdso = {.dlpi_phdr = (const Elf64_Phdr *)((const char *)header + header->e_phoff),
                                .dlpi_phnum = header->e_phnum};
    /* Its first segment is the only one that is loaded. */
    vdso.dlpi_addr = (uintptr_t)header - vdso.dlpi_phdr->p_vaddr;
    struct coretrace_dynamic dynamic;
    coretrace_read_dynamic(&vdso, &dynamic);
    vdso_clock = (__typeof__(vdso_clock))coretrace_look_up(&dynamic, VDSO_CLOCK, CORETRACE_DEFAULT_VERSION).address;
}

/* Pairs a clock's time with the counter. It keeps the quickest attempt, since the thread can be interrupted within
   one. */
struct coretrace_reading coretrace_read_clock(clockid_t clock, int attempts) {
    struct coretrace_reading best = {0, 0, UINT64_MAX};
    for (int attempt = 0; attempt < attempts; attempt++) {
        struct timespec now = {0, 0};
        uint64_t before = coretrace_ticks();
        if (vdso_clock)
            vdso_clock(clock, &now);
        else
            SYSTEM_CALL(SYS_clock_gettime, clock, &now);
        uint64_t doubt = coretrace_ticks() - before;
        if (doubt >= best.doubt_ticks) continue;
        best = (struct coretrace_reading){before + doubt / 2,
                                          (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec, doubt};
    }
    return best;
}

static struct coretrace_reading read_clock(clockid_t clock) { return coretrace_read_clock(clock, 4); }

static uint64_t rate_since(uint64_t first_ns, struct coretrace_reading now) {
    if (now.ns <= first_ns) return 0;
    return (uint64_t)((double)(now.ticks - first.ticks) * (double)NS_PER_SECOND / (double)(now.ns - first_ns));
}

static uint64_t known_rate(void) {
    return coretrace_process->clocks[coretrace_process->current_clock & 1].ticks_per_second;
}

static void publish_wall_time(struct coretrace_reading wall, uint64_t rate) {
    uint32_t next = !coretrace_process->current_clock;
    coretrace_process->clocks[next] = (struct coretrace_clock){wall.ticks, wall.ns, rate};
    __atomic_store_n(&coretrace_process->current_clock, next, __ATOMIC_RELEASE);
}

static void publish(uint64_t rate) {
    struct coretrace_reading wall = read_clock(CLOCK_REALTIME);
    struct coretrace_reading monotonic = read_clock(CLOCK_MONOTONIC);
    uint64_t ns_between = rate ? (monotonic.ticks - wall.ticks) * NS_PER_SECOND / rate : 0;
    coretrace_process->wall_less_monotonic_ns = wall.ns + ns_between - monotonic.ns;
    publish_wall_time(wall, rate);
}

/* Call early, so that the rest of start-up fills the time that the measurement needs. */
void coretrace_begin_calibration(void) {
    if (first.ticks) return;
    find_vdso_clock();
    first_monotonic_ns = coretrace_read_clock(CLOCK_MONOTONIC, 1).ns;
    first = read_clock(CLOCK_MONOTONIC_RAW);
}

void coretrace_start_clock(void) {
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
    publish(rate_since(first.ns, now));
#endif
}

/* A rate that is measured over a longer time is more exact. But a large change means that a suspend or a time namespace
   has moved one clock, so the known rate then stays. */
static uint64_t better_rate(uint64_t measured) {
    uint64_t known = known_rate(), change = measured > known ? measured - known : known - measured;
    return change < known / 500 ? measured : known;
}

/* Asks the sandbox first, since the vDSO reads an exact clock by a system call where the kernel's clock is not the
   CPU's counter. */
void coretrace_refresh_clock(void) {
    if (MAY_CALL(SYS_clock_gettime, CLOCK_MONOTONIC_RAW))
        publish(better_rate(rate_since(first.ns, read_clock(CLOCK_MONOTONIC_RAW))));
}

/* For hooks. The vDSO always answers for the coarse clocks, so it takes no system call, and no lock either. */
void coretrace_refresh_clock_coarsely(void) {
    if (coretrace_ticks() - first.ticks < COARSE_IS_BETTER_AFTER_SECONDS * known_rate()) return;
    if (!vdso_clock || !MAY_CALL(SYS_clock_gettime, CLOCK_MONOTONIC_COARSE)) return;
    if (__atomic_test_and_set(&is_being_refreshed, __ATOMIC_ACQUIRE)) return;
    uint64_t rate = better_rate(rate_since(first_monotonic_ns, coretrace_read_clock(CLOCK_MONOTONIC_COARSE, 2)));
    publish_wall_time(coretrace_read_clock(CLOCK_REALTIME_COARSE, 2), rate);
    __atomic_clear(&is_being_refreshed, __ATOMIC_RELEASE);
}
