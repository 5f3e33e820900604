/* Fills as many MiB as its first argument says with small blocks. Then it overflows the last, or follows a null member. */
#include <stdlib.h>
#include <string.h>

struct row {
    struct row *previous;
    long *volatile total;
    char text[88];
};

struct row *volatile last;
volatile size_t too_long = 120;

int main(int count, char **words) {
    for (long size = atol(words[1]) << 20; size > 0; size -= 112) {
        struct row *row = calloc(1, sizeof *row);
        row->previous = last;
        last = row;
    }
    if (!strcmp(words[2], "null")) return *last->total;
    memset(last, 'x', too_long);
    last = malloc(5000);
    return count;
}
