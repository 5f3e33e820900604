/* Stacks that overflow beside a recursion which is not to blame, or not alone. Its argument picks the case. */
#include "scenario.h"

FN int huge(int depth) {
    volatile char room[16 << 20];
    room[0] = (char)depth;
    return room[depth];
}

FN int fat(int depth) {
    volatile char room[64 << 10];
    room[0] = (char)depth;
    return sink < 0 ? 0 : fat(depth + 1) + room[0];
}

FN int endless(int depth) { return sink < 0 ? 0 : endless(depth + 1) + sink; }

FN int walk(int left, int (*then)(int)) { return (left ? walk(left - 1, then) : then(0)) + sink; }

FN int uneven(int left);
FN int turn(int round) { return sink < 0 ? 0 : uneven(round % 7) + sink; }
static int rounds;
FN int uneven(int left) { return (left ? uneven(left - 1) : turn(++rounds)) + sink; }

int main(int count, char **words) {
    const char *way = words[count - 1];
    if (!strcmp(way, "huge")) sink = walk(30, huge);
    if (!strcmp(way, "fat")) sink = walk(300, fat);
    if (!strcmp(way, "late")) sink = walk(20000, endless);
    if (!strcmp(way, "uneven")) sink = turn(0);
    return 0;
}
