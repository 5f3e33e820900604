// A traced resolver runs before the recorder has started, and in a static program before there is a thread pointer.
// flags:
// flags: -static
#include "scenario.h"

FN static int answer(void) { return 42; }

FN static int (*choose(void))(void) {
    WORK();
    return answer;
}

int chosen(void) __attribute__((ifunc("choose")));

int main(void) { printf("%d\n", chosen()); }
