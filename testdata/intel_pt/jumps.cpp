// A recursion that catches at one level, functions that jump to each other for long, and a cold part that calls.
#include "scenario.h"

FN void fail() { throw 1; }
FN void recover() { WORK(); }
FN void level(int left) {
    if (left == 0) {
        fail();
    } else if (left == 2) {
        try { level(left - 1); } catch (int) { recover(); }
    } else {
        level(left - 1);
    }
    WORK();
}
FN void pong(int left);
FN void ping(int left) { WORK(); if (left) pong(left - 1); }
FN void pong(int left) { WORK(); if (left) ping(left - 1); }
FN __attribute__((cold)) void complain() { WORK(); }
FN void check(int value) { if (value == 7) { complain(); complain(); } WORK(); }
FN void finish() { FAULT(); }
void (*volatile ending)() = finish;
int main() { level(3); ping(4); check(7); ending(); return 1; }
