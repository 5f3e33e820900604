// Millions of tail calls in a row take no stack: direct ones, those through a table, and those with stack arguments.
// Where the hooks are ordinary calls, as with clang, only the tail calls that the source demands remain.
// limits: ulimit -s 256
// compilers: gcc musl-gcc clang clang-19
// cpus: x86-64
#include "scenario.h"

#ifdef __clang__
#define JUMP __attribute__((musttail)) return
#else
#define JUMP return
#endif

FN int is_odd(long number);
FN int is_even(long number) { if (!number) return 1; JUMP is_odd(number - 1); }
FN int is_odd(long number) { if (!number) return 0; JUMP is_even(number - 1); }

typedef long operation(long left, long value, long a, long b, long c, long d, long e, long f);
static operation *const operations[12];
#define OPERATION(name, change)                                                                    \
    FN static long name(long left, long value, long a, long b, long c, long d, long e, long f) {   \
        if (!left) return value + a + b + c + d + e + f;                                           \
        JUMP operations[value % 12](left - 1, (value * 31 + change + left) % 1000003, b, c, d, e, f, a); \
    }
OPERATION(o0, a) OPERATION(o1, b) OPERATION(o2, c) OPERATION(o3, d) OPERATION(o4, e) OPERATION(o5, f)
OPERATION(o6, 6) OPERATION(o7, 7) OPERATION(o8, 8) OPERATION(o9, 9) OPERATION(o10, 10) OPERATION(o11, 11)
static operation *const operations[12] = {o0, o1, o2, o3, o4, o5, o6, o7, o8, o9, o10, o11};

/* A compiler makes a loop of this. */
FN long sum_to(long number, long sum) { WORK(); return number ? sum_to(number - 1, sum + number) : sum; }

int main(void) { printf("%d %ld %ld\n", is_even(1000001), o0(300000, 1, 2, 3, 4, 5, 6, 7), sum_to(300000, 0)); }
