// cpus: x86-64
// arguments: page
// arguments: all
// The program has made its own code writable, and still finds it so after a burst of calls.
#include "scenario.h"

#include <sys/mman.h>

extern char __executable_start[], etext[];
int answer(void);
__asm__(".pushsection .text\nanswer: mov $1, %eax\nret\n.popsection");

FN static void hot(void) { WORK(); }

int main(int count, char **words) {
    char *start = !strcmp(words[count - 1], "all") ? __executable_start : (char *)((unsigned long)answer & ~4095UL);
    if (mprotect(start, (start == __executable_start ? etext : (char *)answer + 6) - start, PROT_READ | PROT_WRITE | PROT_EXEC)) return 1;
    for (int i = 0; i < 100000; i++) hot();
    ((volatile char *)answer)[1] = 42;
    printf("%d\n", answer());
}
