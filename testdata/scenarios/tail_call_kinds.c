// Tail calls to traced and untraced functions, directly and through pointers, from one place in a loop. Only a
// function that was jumped to, or called by one, shows under the call that jumped.
// calls: main(first(second(third)) through(third) measure measure third through third sort(compare) measure wide measure compare finish(crash))
// signal: SIGSEGV
#include "scenario.h"
typedef size_t step(const char *);
static step *volatile target;
static int numbers[] = {2, 1};
FN size_t third(const char *text) { WORK(); return *text; }
FN size_t second(const char *text) { WORK(); return third(text); }
FN size_t first(const char *text) { WORK(); return second(text); }
FN size_t through(const char *text) { WORK(); return target(text); }
FN size_t measure(const char *text) { WORK(); return strlen(text); }
FN int compare(const void *a, const void *b) { WORK(); return *(const int *)a - *(const int *)b; }
FN void sort(void) { WORK(); qsort(numbers, 2, sizeof *numbers, compare); }
FN void wide(long a, long b, long c, long d, long e, long f, long g, long h, long i) { sink = a + b + c + d + e + f + g + h + i; }
FN void crash(void) { FAULT(); }
FN void finish(void) { WORK(); crash(); }
int main(int count, char **arguments) {
    static step *volatile steps[] = {first, through, measure, measure, third, through, third};
    for (int i = 0; i < 6 + count; i++) {
        target = i == 1 ? third : strlen;
        sink = steps[i](*arguments);
    }
    sort();
    sink = measure(*arguments);
    wide(1, 2, 3, 4, 5, 6, 7, 8, sink);
    sink = measure(*arguments);
    qsort(numbers, 2, sizeof *numbers, compare);
    finish();
    WORK();
}
