// cpus: x86-64
// A mocking library writes a jump over a hot function. It stays there, whatever is switched afterwards.
#include "scenario.h"

#include <sys/mman.h>

FN static int real(int number) { return sink += number * 3 + 1; }
FN static int mock(int number) { return (void)number, WORK(), 42; }
FN static void hot(void) { WORK(); }
static void *idle(void *unused) { return unused; }

int main(void) {
    int (*volatile call)(int) = real;
    for (int i = 0; i < 100000; i++) call(i);
    void *page = (void *)((unsigned long)real & ~4095UL);
    int distance = (int)((char *)mock - (char *)real - 5);
    size_t length = (unsigned long)real % 4096 + 5;
    if (mprotect(page, length, PROT_READ | PROT_WRITE | PROT_EXEC)) return 1;
    memcpy(memset((char *)call, 0xe9, 1) + 1, &distance, sizeof distance);
    mprotect(page, length, PROT_READ | PROT_EXEC);
    pthread_t thread;
    pthread_create(&thread, NULL, idle, NULL);
    pthread_join(thread, NULL);
    for (int i = 0; i < 100000; i++) hot();
    printf("%d\n", call(1));
}
