// cpus: x86-64
// built: cp program stripped; strip stripped; mv stripped program
// except: skip
// A runtime copies an assembly routine of its own, and runs the copy. A stripped program has no names to skip.
#include "scenario.h"

#include <sys/mman.h>

__asm__(".pushsection .text\n"
        ".balign 16\n"
        "routine:\n"
        ".cfi_startproc\n"
        "mov $40, %eax\n"
        "add %edi, %eax\n"
        "ret\n"
        ".cfi_endproc\n"
        ".balign 16\n"
        ".popsection");
__attribute__((visibility("hidden"))) int routine(int);

int main(void) {
    int (*volatile original)(int) = routine;
    void *copy = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, (void *)original, 16);
    printf("%d %d\n", routine(1), ((int (*)(int))copy)(2));
}
