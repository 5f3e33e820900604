// Dies in the way that its argument names, each time with or after a message from glibc.
// Any other argument becomes the text of an assertion.
#include <assert.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))

static volatile int stock = 3;
static volatile size_t too_many = 40;
static sigjmp_buf recovery;

APART static void ship(int parcels) { assert(parcels <= stock); }

APART static void release_twice(void) {
    char *volatile block = malloc(24);
    free(block);
    free(block);
}

APART static void copy_label(const char *text) {
    char label[8];
    memcpy(label, text, too_many);
    __asm__ volatile("" : : "r"(label) : "memory");
}

APART static void fill_row(void) {
    char row[8];
    volatile char *volatile cell = row;
    for (size_t index = 0; index < too_many; index++) cell[index] = 'x';
}

static void recover(int number) { siglongjmp(recovery, number); }

APART static void survive_an_assertion(void) {
    signal(SIGABRT, recover);
    if (!sigsetjmp(recovery, 1)) ship(9);
    signal(SIGABRT, SIG_DFL);
}

int main(int count, char **words) {
    const char *way = words[count - 1];
    if (!strcmp(way, "assertion")) ship(7);
    if (!strcmp(way, "heap")) release_twice();
    if (!strcmp(way, "fortify")) copy_label("a label that is much longer than its field is");
    if (!strcmp(way, "smash")) fill_row();
    if (strncmp(way, "survived", 8)) __assert_fail(way, __FILE__, __LINE__, __func__);
    survive_an_assertion();
    if (!strcmp(way, "survived_then_fault")) raise(SIGSEGV);
    abort();
}
