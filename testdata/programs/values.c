// Faults with one variable of each kind in scope. Its argument becomes `note`. With WAIT set, it waits instead.
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined __clang__
#define APART __attribute__((noinline, disable_tail_calls))
#else
#define APART __attribute__((noipa))
#endif

enum mood { CALM, CROSS = -3 };
struct parcel {
    int weight;
    unsigned fragile : 1;
    int tilt : 4;
    const char *label;
    char zone[4];
    struct parcel *next;
};
struct pair {
    long left, right;
};

volatile long sink;
volatile double real_sink;
int *volatile nowhere;

APART void fault(double share, struct pair pair) {
    *nowhere = 1;
    real_sink = share, sink = pair.left, sink = pair.right;
}

// When optimised, it keeps `passed` nowhere, and only its caller knows what that was.
APART void forget(long passed) {
    sink = passed;
    fault(0.25, (struct pair){-1, 2});
    sink = 0;
}

// Optimised, it jumps to `forget`, whose argument is then not what this function's caller passed.
__attribute__((noinline)) void relay(long passed) { forget(passed + 1); }

APART void ship(struct parcel *parcel, enum mood mood, bool is_late, const char *note, int depth) {
    const int limit = 9;
    struct Cell *volatile cell = (struct Cell *)parcel; // Never defined, and named like a wrapper of Rust's.
    if (depth > 0) ship(parcel, mood, is_late, note, depth - 1);
    else if (getenv("WAIT")) puts("ready"), fflush(stdout), pause();
    else if (getenv("RELAY")) relay(50);
    else forget(70);
    int later = depth + limit;
    sink = (long)parcel, sink = mood, sink = is_late, sink = (long)note, sink = later, sink = (long)cell;
}

int main(int count, char **words) {
    struct parcel parcel = {250, 1, -2, "tea", "NW", NULL};
    ship(&parcel, CROSS, true, count > 1 ? strdup(words[1]) : "say \"hi\"\n\033[2J\xff", 1);
    return (int)sink;
}
