/* Dies in one of two functions, picked by the first argument, and in the way that the second names. */
#include "scenario.h"
#include <assert.h>

static const char *volatile no_text;
static void *volatile block;

#define DIE(how)                                                                                                       \
    do {                                                                                                               \
        if (!strcmp(how, "abort")) abort();                                                                            \
        assert(strcmp(how, "assert"));                                                                                 \
        if (!strcmp(how, "strlen")) sink = strlen(no_text);                                                            \
        if (!strcmp(how, "free")) block = malloc(24), free(block), free(block);                                        \
        FAULT();                                                                                                       \
    } while (0)

FN void parse(const char *how) { DIE(how); }
FN void commit(const char *how) { DIE(how); WORK(); }

FN void serve(char **words) {
    if (!strcmp(words[1], "parse")) parse(words[2]);
    else commit(words[2]);
    WORK();
}

#ifndef LIBRARY
int main(int count, char **words) { serve(words); return count; }
#endif
