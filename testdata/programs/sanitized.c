/* usage: sanitized HOW. Makes one error of the kind that a sanitizer finds. */
#include "scenario.h"
static int shared, turns, *volatile kept;
FN int use(int *block) { return *block + 1; }
FN int add(int number) { return number + 2147483647; }
FN void *race(void *turn) { while (__atomic_load_n(&turns, __ATOMIC_RELAXED) != (long)turn) continue; shared++; __atomic_store_n(&turns, 1, __ATOMIC_RELAXED); return turn; }
int main(int count, char **arguments) {
    const char *how = arguments[count - 1];
    pthread_t thread;
    if (!strcmp(how, "stale")) { free(kept = malloc(4)); sink = use(kept); }
    if (!strcmp(how, "overflow")) sink = add(count);
    if (!strcmp(how, "leak")) for (int i = 0; i < 9; i++) kept = malloc(4);
    if (!strcmp(how, "race")) {
        /* The turns are relaxed, so the sanitizer learns no order from them. */
        pthread_create(&thread, 0, race, (void *)1);
        race(0);
        pthread_join(thread, 0);
    }
    if (!strcmp(how, "abort")) abort();
    if (count > 2) FAULT();
    return 0;
}
