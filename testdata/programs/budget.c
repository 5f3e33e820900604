/* Calls too many for a budget, and then a crash. The first argument picks what happens. */
#include "scenario.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { MANY = 200000 };

static int slot, *volatile current = &slot;

FN static void hot(void) { WORK(); }
FN static void rare(void) { WORK(); }
FN static void inner(void) { WORK(); }
FN static void die(void) { FAULT(); }
FN static void choose(int *chosen) { current = chosen; }
FN static void reset(void) { current = &slot, WORK(); }
FN static void use(void) { *current = 1; }

UNTRACED static void heat(void) {
    for (int i = 0; i < MANY; i++) hot();
}

/* Its first call is open while its own calls make it hot. */
FN static void spanning(int levels, void (*then)(void)) {
    for (int i = 0; levels && i < MANY; i++) spanning(0, NULL);
    if (then) then();
    WORK();
}

/* Longer than the budget keeps a function off. The first hook after that switches it on. */
UNTRACED static void cool(void) {
    usleep(300 * 1000);
    inner();
}

UNTRACED static void forbid_mprotect(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code})) exit(2);
}

int main(int count, char **words) {
    const char *what = count > 1 ? words[1] : "";
    if (!strcmp(what, "sandboxed")) heat(), forbid_mprotect();
    if (!strcmp(what, "cooled") || !strcmp(what, "sandboxed")) heat(), cool(), hot();
    for (int round = 0; !strcmp(what, "rare") && round < 20; round++) heat(), rare();
    if (!strcmp(what, "returned")) spanning(1, inner), rare();
    if (!strcmp(what, "on_again")) spanning(1, cool), rare();
    if (!strcmp(what, "open")) spanning(1, die);
    if (!strcmp(what, "last")) spanning(1, NULL), FAULT();
    if (!strcmp(what, "global")) {
        for (int i = 0; i < MANY; i++) choose(&slot);
        reset(), choose(NULL), use();
    }
    die();
    return 0;
}
