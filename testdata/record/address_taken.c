/* usage: program CASE. Built with -fno-plt, it calls free through the slot from which it also takes free's address. */
#include "scenario.h"
#include <dlfcn.h>

static void (*volatile destructor)(void *);
static int **volatile block;

FN static void by_call(void) {
    free(block);
    WORK();
}

/* The jump lies among the instructions that a trampoline takes over. */
FN static void by_jump(void *old) { free(old); }

int main(int count, char **words) {
    destructor = free;
    if ((void *)destructor != dlsym(RTLD_DEFAULT, "free")) return 1;
    /* Enough for the budget to put the original instructions back. */
    for (int i = 0; !strcmp(words[count - 1], "hot") && i < 100000; i++) by_jump(NULL);
    block = malloc(32);
    if (!strcmp(words[count - 1], "call"))
        by_call();
    else
        by_jump(block);
    return **block;
}
