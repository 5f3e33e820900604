// Calls pass through an untraced library and into a traced one, and a jump that the recorder cannot see leaves them.
// library: visitor.c
// plugin: squares.c
// limits: ulimit -s 1024
// user: nobody
// compilers: gcc clang musl-gcc
#include "scenario.h"
#include <dlfcn.h>

int visit(int count, void (*callback)(int));
void stop_visiting(void);

static int (*add_square)(int);

FN void print_total(int number) {
    if (number == 5) stop_visiting();
    printf("%d\n", add_square(number));
}

int main(void) {
    void *plugin = dlopen("libsquares.so", RTLD_NOW);
    add_square = dlsym(plugin, "add_square");
    printf("%d\n", visit(3, print_total));
    printf("%d\n", visit(9, print_total));
    return dlclose(plugin);
}
