/* usage: unseen_forks daemon|_Fork. Forks inside the C library, or without running the fork handlers. */
#include "scenario.h"
#include <sys/wait.h>
FN void in_child(void) { FAULT(); }
int main(int count, char **arguments) {
    if (!strcmp(arguments[count - 1], "daemon")) return daemon(1, 1);
    if (!_Fork()) in_child();
    wait(0);
}
