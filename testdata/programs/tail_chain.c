/* usage: tail_chain HOW. Crashes at the end of a long chain of tail calls, or after chains that a timer interrupts. */
#include "scenario.h"
#include <sys/time.h>

FN void odd(long left);
FN void even(long left) { if (left) odd(left - 1); else FAULT(); }
FN void odd(long left) { even(left - 1); }
FN void count_down(long left) { WORK(); even(left); }

#define LINK(name, next) FN void name(void) { WORK(); next(); }
FN void crash(void) { FAULT(); }
LINK(j, crash) LINK(i, j) LINK(h, i) LINK(g, h) LINK(f, g) LINK(e, f) LINK(d, e) LINK(c, d) LINK(b, c) LINK(a, b)

static volatile int ticks;
UNTRACED void untraced(void) { WORK(); }
FN void leaf(void) { WORK(); }
LINK(to_leaf, leaf) LINK(to_untraced, untraced) LINK(twice, to_untraced)
FN void on_tick(int signo) { ticks += signo > 0; to_untraced(); untraced(); }

FN void under_timer(void) {
    signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 40}, {0, 40}}, NULL);
    for (int round = 0; round < 20000 || ticks < 20; round++) to_leaf(), to_untraced(), twice();
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    crash();
}

int main(int count, char **arguments) {
    const char *how = arguments[count - 1];
    if (!strcmp(how, "cycle")) count_down(1000000);
    if (!strcmp(how, "long")) a();
    if (!strcmp(how, "timer")) under_timer();
    WORK();
}
