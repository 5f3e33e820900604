/* Puts the cache, and with it the preloaded library, out of reach. Then starts a child in the way that it is told. */
#include "scenario.h"

int main(int count, char **words) {
    const char *way = words[count - 1];
    if (rename("cache", "gone") != 0) return 1;
    if (!strcmp(way, "execv")) execv("/bin/echo", (char *[]){"echo", "started", NULL});
    if (!strcmp(way, "execl")) execl("/bin/echo", "echo", "started", NULL);
    if (!strcmp(way, "execlp")) execlp("echo", "echo", "started", NULL);
    return !strcmp(way, "system") ? system("echo started") : pclose(popen("echo started", "w"));
}
