/* At -Os, clang reaches `serve` by a conditional jump, as gcc reaches the cold part of a function. */
#include "scenario.h"

FN int prepare(int number) { return sink += number; }

FN int serve(int number) {
    prepare(number);
    FAULT();
    return sink;
}

FN int dispatch(int number) { return number > 0 ? serve(number) : 0; }

int main(int count, char **words) { return (void)words, dispatch(count) + 1; }
