/* A loop of calls in C, which knows nothing of the threads that are cancelled in it. */
static __attribute__((noinline)) unsigned next(unsigned number) { return number * 1664525 + 1013904223; }

void spin(volatile unsigned *number, volatile unsigned *rounds) {
    for (;; ++*rounds) *number = next(*number);
}
