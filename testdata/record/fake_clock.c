// Stands in for clock_gettime as libfaketime does: it reads its setting once, at the first call.
#include <stdlib.h>
#include <time.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    static long seconds = -1, ns;
    if (seconds < 0) seconds = getenv("FAKE_NOW") ? atol(getenv("FAKE_NOW")) : 0;
    *now = (struct timespec){seconds, ns += 1000};
    return 0;
}
