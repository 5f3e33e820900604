// Functions whose entries or returns are out of the ordinary, under options that change how hooks are called.
// flags:
// flags: -mcmodel=large -fPIC
// flags: -mfunction-return=thunk -mindirect-branch=thunk -fzero-call-used-regs=all -fno-plt -Wl,--no-relax
// flags: -mpreferred-stack-boundary=3 -mstackrealign -fcall-saved-r10 -fcall-saved-r11 -Os
// compilers: gcc
// cpus: x86-64
#pragma GCC optimize("O3")
register long reserved __asm__("r14");
#include "scenario.h"

__attribute__((naked, noinline)) long add(long a, long b) { __asm__("lea (%rdi, %rsi), %rax; ret"); }

__attribute__((no_caller_saved_registers, target("general-regs-only"))) FN void count(void) { reserved++; }

FN long with_nested(long base) {
    __attribute__((noinline)) long plus(long number) { return base += number; }
    __attribute__((noinline)) long plus_twice(long number) { return plus(plus(number)); }
    return plus_twice(1) + plus_twice(2);
}

FN long aligned(long length) {
    _Alignas(64) volatile char fixed[64], varying[length];
    fixed[0] = varying[0] = 3;
    return add((long)fixed % 64, fixed[0] + varying[0]);
}

static void *jump_buffer[5];
FN void jump_back(void) { __builtin_longjmp(jump_buffer, 1); }
FN int jumps(void) {
    if (__builtin_setjmp(jump_buffer)) return 1;
    jump_back();
    return 0;
}

int main(void) {
    long outer = reserved;
    reserved = 5;
    count(), count();
    long counted = reserved;
    reserved = outer;
    printf("%ld %ld %ld %ld %d\n", counted, add(2, 3), with_nested(10), aligned(sink + 9), jumps());
}
