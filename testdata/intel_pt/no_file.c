/* Runs code that no file has: the vDSO's, and a function that it makes, which calls back. */
#include <sys/mman.h>
#include <time.h>
#include "scenario.h"

FN void called_back(void) { WORK(); }
FN void read_clock(void) { struct timespec now; clock_getres(CLOCK_MONOTONIC, &now); WORK(); }
FN void run_made(void) {
    /* push %rax; call *%rdi; pop %rax; ret */
    static const unsigned char code[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    ((void (*)(void (*)(void)))page)(called_back);
    WORK();
}
FN void finish(void) { FAULT(); }
int main(void) { read_clock(); run_made(); getppid(); finish(); return 1; }
