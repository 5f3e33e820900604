/* usage: program [child]. The parent starts one child that crashes after exec and one that exits, and outlives both. */
#include <sys/wait.h>
#include "scenario.h"

FN void crash(void) { FAULT(); }
FN void behave(void) { WORK(); }
FN void tidy(void) { WORK(); }
int main(int count, char **arguments) {
    if (count > 1) { crash(); return 1; }
    if (!fork()) execl(arguments[0], "child", "child", NULL);
    wait(NULL);
    if (!fork()) { behave(); _exit(0); }
    wait(NULL);
    tidy();
    return 0;
}
