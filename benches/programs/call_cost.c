/* Prints the nanoseconds that a call and its return take, or with -DMARK a mark, as the best of many rounds. */
#include <stdio.h>
#include <time.h>

#define CALLS 500000
#define ROUNDS 30

#ifdef MARK
#include <coretrace.h>
#define leaf() CORETRACE_MARK("round", round)
#elif defined(TARGET_ATTRIBUTE)
/* The call makes a tail call. */
static volatile int sink;

__attribute__((noinline, TARGET_ATTRIBUTE)) void target(void) { sink = sink + 1; }
__attribute__((noinline)) void leaf(void) { target(); }
#else
static volatile int sink;

__attribute__((noinline)) void leaf(void) { sink = sink + 1; }
#endif

int main(void) {
    double best = 1e9;
    for (int round = 0; round < ROUNDS; round++) {
        struct timespec start, end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        for (int i = 0; i < CALLS; i++) leaf();
        clock_gettime(CLOCK_MONOTONIC, &end);
        double ns = ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) / CALLS;
        if (ns < best) best = ns;
    }
    printf("%f\n", best);
}
