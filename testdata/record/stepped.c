/* A program to attach a debugger to. It runs until the file `seen` exists, and then aborts if it has an argument. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FN __attribute__((noinline))

volatile int total;

FN int tiny(int number) { return number + 1; }

FN int inner(int number) {
    int waited = usleep(200) + number;
    total += tiny(waited);
    return waited * 3;
}

FN int forward(int number) {
    total ^= number;
    return inner(number + 2);
}

FN int handle(int number) {
    int result = inner(number);
    if (result > 1000) return 0;
    result += forward(result);
    return result;
}

int main(int count, char **words) {
    puts("ready");
    fflush(stdout);
    do {
        total = handle(3);
    } while (access("seen", F_OK) != 0);
    if (count > 1) abort();
    printf("done %d\n", total);
    return words == NULL;
}
