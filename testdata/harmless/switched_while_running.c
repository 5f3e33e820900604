// Threads run many hot functions, fork and take signals for long enough that a budget switches the functions off and on
// several times under them. No page stays writable and executable.
#include "scenario.h"

#include <sys/wait.h>
#include <time.h>

enum { THREADS = 8, STEPS = 2000 };

#define STEP(n) \
    FN static unsigned long leaf##n(unsigned long x, double y) { return x * (2 * n + 3) + (unsigned long)y; } \
    FN static unsigned long step##n(unsigned long x) { return x & 4 ? leaf##n(x >> 1, n) : leaf##n(x, 1) ^ n; }
#define EACH(make) make(0) make(1) make(2) make(3) make(4) make(5) make(6) make(7) make(8) make(9) make(10) make(11)
#define NAME(n) step##n,
EACH(STEP)
static unsigned long (*const steps[])(unsigned long) = {EACH(NAME)};

static int is_over, wrong;

FN static unsigned long walk(void) {
    unsigned long x = 1;
    for (int i = 0; i < STEPS; i++) x = steps[(x >> 7 ^ i) % 12](x + i);
    return x;
}

static void on_signal(int signo) { sink = (int)steps[signo % 12](1); }

static void *run(void *expected) {
    while (!__atomic_load_n(&is_over, __ATOMIC_RELAXED)) __atomic_fetch_add(&wrong, walk() != *(unsigned long *)expected, __ATOMIC_RELAXED);
    return NULL;
}

static int writable_code(void) {
    char line[512];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) count += strstr(line, " rwx") && strstr(line, "/program");
    fclose(maps);
    return count;
}

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int main(void) {
    unsigned long expected = walk();
    pthread_t threads[THREADS];
    signal(SIGUSR1, on_signal);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, run, &expected);
    /* The other modes have nothing to wait for. */
    for (long end = milliseconds() + (getenv("CORETRACE_BUDGET") ? 1100 : 20); milliseconds() < end;) {
        for (int i = 0; i < THREADS; i++) pthread_kill(threads[i], SIGUSR1);
        int status = 0;
        if (!fork()) _exit(writable_code() || walk() != expected);
        wait(&status);
        __atomic_fetch_add(&wrong, status != 0, __ATOMIC_RELAXED);
    }
    __atomic_store_n(&is_over, 1, __ATOMIC_RELAXED);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    printf("%lx %d %d\n", expected, wrong, writable_code());
}
