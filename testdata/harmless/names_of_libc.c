// The program defines names that the C library has too. The recorder calls clock_gettime itself, at the start and
// after a call of over a second, and so runs traced code from inside a hook.
// flags:
// flags: -static
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>

long syscall(long number, ...);

int daemon = 5;

__attribute__((noinline)) int clock_gettime(clockid_t clock, struct timespec *now) {
    return (int)syscall(SYS_clock_gettime, clock, now);
}

__attribute__((noinline)) void nap(void) { nanosleep(&(struct timespec){1, 100000000}, NULL); }

int main(void) {
    nap();
    printf("%d\n", daemon);
}
