// clang's hooks take rbp for the frame pointer. Here it is none, and leads to no memory.
// flags: -Xclang -mframe-pointer=none
// compilers: clang
// cpus: x86-64
#include "scenario.h"

FN void leaf(void) { WORK(); }

FN void call_with_rbp(long value) {
    __asm__ volatile("mov %0, %%rbp" : : "r"(value) : "rbp");
    leaf();
    __asm__ volatile("" : : : "rbp");
}

int main(void) {
    for (long value = 0; value < 64; value += 8) call_with_rbp(value);
    printf("%d\n", sink);
}
