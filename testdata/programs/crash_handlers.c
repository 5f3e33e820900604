/* Writes through a null pointer, under a crash handler of the kind that the last argument names. With another argument
   before that, it fails an assertion instead. */
#include "scenario.h"
#include <assert.h>

static const char *way;
static int *volatile slot;
static int *volatile spare;
static char signal_stack[1 << 16];
static sigjmp_buf recovery;

static int is(const char *name) { return strcmp(way, name) == 0; }

FN static void open_journal(void) { WORK(); }
FN static void dump_state(void) { WORK(); }
FN static void forget_slot(void) { slot = NULL; }
FN static int commit(int *to) { return *to = 1; }

static void on_fault(int signo) {
    if (is("survives")) siglongjmp(recovery, 1);
    forget_slot();
    free(spare);
    for (int round = 0; round < (is("busy") ? 1000000 : 3); round++) dump_state();
    if (is("exits")) exit(1);
    if (is("exits_at_once")) _exit(2);
    while (is("hangs")) pause();
    usleep(300000);
    if (is("busy")) abort();
    signal(signo, SIG_DFL);
    if (!is("returns")) raise(signo);
    WORK();
}

FN static void fail_later(void) {
    volatile char untouched[16384];
    untouched[0] = 0;
    exit(3 + untouched[0]);
}

int main(int count, char **words) {
    way = words[count - 1];
    spare = malloc(32);
    struct sigaction action = {.sa_handler = on_fault, .sa_flags = is("raises_at_once") ? SA_NODEFER : SA_ONSTACK};
    if (is("on_own_stack")) sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    sigaction(SIGSEGV, &action, NULL);
    if (count > 2) sigaction(SIGABRT, &action, NULL);
    if (sigsetjmp(recovery, 1)) fail_later();
    open_journal();
    assert(count <= 2);
    return commit(slot) + 1;
}
