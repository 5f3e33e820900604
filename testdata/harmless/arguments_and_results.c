// Every kind of argument and result survives the hooks: in a thread's first call, which sets up its ring, and in
// quick and slow calls after it.
#include "scenario.h"
#include <complex.h>
#include <errno.h>
#include <stdarg.h>

struct pair { long first, second; };
typedef double four_doubles __attribute__((vector_size(32)));

#ifdef __x86_64__
#define WIDE __attribute__((target("avx")))
#define HAS_WIDE __builtin_cpu_supports("avx")
#else
#define WIDE
#define HAS_WIDE 1
#endif

/* A pause makes the return hook take its slow path. */
static volatile int is_slow;
#define DAWDLE() (is_slow ? usleep(1500) : 0)

FN struct pair integers(long a, long b, long c, long d, long e, long f) {
    DAWDLE();
    return (struct pair){a + 2 * b + 3 * c, d + 2 * e + 3 * f};
}

FN double complex floats(double a, double b, double c, double d, double e, double f, double g, double h) {
    DAWDLE();
    return (a + b + c + d) + (e + f + g + h) * I;
}

FN long double extended(long double a) {
    DAWDLE();
    return a * 3;
}

FN double variadic(int count, ...) {
    va_list list;
    va_start(list, count);
    double sum = 0;
    while (count--) sum += va_arg(list, double);
    va_end(list);
    return sum;
}

WIDE FN four_doubles wide(four_doubles a, four_doubles b) {
    DAWDLE();
    return a + b;
}

WIDE UNTRACED double last_lane(void) { return wide((four_doubles){1, 2, 3, 4}, (four_doubles){5, 6, 7, 8})[3]; }

UNTRACED void *print_result(void *kind) {
    for (int round = 0; round < 2; round++) {
        errno = EDOM;
        if (kind == (void *)0) {
            struct pair pair = integers(1, 2, 3, 4, 5, 6);
            printf("%ld %ld\n", pair.first, pair.second);
        } else if (kind == (void *)1) {
            double complex sum = floats(1, 2, 3, 4, 5, 6, 7, 8);
            printf("%g %g\n", creal(sum), cimag(sum));
        } else if (kind == (void *)2) {
            printf("%Lg\n", extended(1.5L));
        } else if (kind == (void *)3) {
            double sum = variadic(3, 1.0, 2.0, 4.0);
            printf("%g %d\n", sum, errno);
        } else if (HAS_WIDE) {
            printf("%g\n", last_lane());
        }
    }
    return NULL;
}

int main(void) {
    for (is_slow = 0; is_slow < 2; is_slow++) {
        for (long kind = 0; kind < 5; kind++) {
            pthread_t thread;
            pthread_create(&thread, NULL, print_result, (void *)kind);
            pthread_join(thread, NULL);
        }
    }
}
