#include "scenario.h"

FN int by_label_distance(int step, int number) {
    static const int distances[] = {&&add - &&add, &&triple - &&add, &&increment - &&add, &&done - &&add};
    goto *(&&add + distances[step]);
add:
    number += sink;
triple:
    number *= 3;
increment:
    number++;
done:
    return number;
}

FN int by_falling_through(int step, int number) {
    switch (step) {
    case 0: number += sink;
    case 1: number *= 3;
    case 2: number ^= sink;
    case 3: number -= 7;
    case 4: number += number;
    case 5: number++;
    case 6: break;
    default: number = 0;
    }
    return number;
}

/* Its table follows its code within one unwind entry, and holds the byte of a `ret`. */
int from_own_table(long index);
__asm__(".pushsection .text\n.type from_own_table, @function\nfrom_own_table:\n.cfi_startproc\n"
        "lea 1f(%rip), %rax\nmov (%rax, %rdi, 4), %eax\nret\n.p2align 2\n1: .long 1, 2, 0xc3, 4\n"
        ".cfi_endproc\n.size from_own_table, . - from_own_table\n.popsection");

int main(void) {
    sink = 1;
    for (int step = 0; step < 8; step++) {
        printf("%d %d %d\n", by_label_distance(step % 4, step + 5), by_falling_through(step, step + 5), from_own_table(step % 4));
    }
}
