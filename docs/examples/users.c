/* A name that is too long overflows its block. Nothing goes wrong until the next block is freed. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NOT_INLINED __attribute__((noinline))

NOT_INLINED void set_name(char *name, const char *typed) { strcpy(name, typed); /* NOLINT: this is the bug. */ }

NOT_INLINED void close_session(char *token) {
    free(token);
    puts("closed");
}

int main(int count, char **arguments) {
    char *name = malloc(24), *token = malloc(40);
    set_name(name, count > 1 ? arguments[1] : "a-rather-long-user-name@example.org");
    close_session(token);
    free(name);
}
