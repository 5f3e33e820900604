// A library that is opened late gives its blocks to jemalloc's own interface, which knows none of the guard's.
// flags: -Wl,--no-as-needed -l:libjemalloc.so.2
// compilers: gcc
// cpus: x86-64
// plugin: sized_free.c
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    void *volatile earlier = malloc(100);
    size_t (*churn)(size_t) = dlsym(dlopen("libsized_free.so", RTLD_NOW), "churn");
    for (size_t size = 1; size < 5000; size *= 3) printf("%zu\n", churn(size));
    free(earlier);
}
