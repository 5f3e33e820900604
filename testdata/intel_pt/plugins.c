/* Loads ./NAME.so for each argument in turn, so that each takes the place of the one before, and calls it.
   With -DPLUGIN=name it is such a library. */
#include <dlfcn.h>
#include "scenario.h"

#ifdef PLUGIN
FN static void PLUGIN(void) { for (int i = 0; i < ROUNDS; i++) WORK(); }
void run(void) { PLUGIN(); WORK(); }
#else
FN void finish(void) { FAULT(); }
FN void use(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(library, "run"))();
    dlclose(library);
    WORK();
}
int main(int count, char **arguments) {
    for (int index = 1; index < count; index++) use(arguments[index]);
    finish();
    return 1;
}
#endif
