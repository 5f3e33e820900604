// Code without the recorder asks for a handler and installs a filter that kills. It is built with -fno-plt, and is
// either loaded at start-up or needed by a library that dlopen loads.
// compilers: gcc
// cpus: x86-64
// built: gcc -O2 -fno-plt -fPIC -shared -I$DATA/harmless $DATA/harmless/libraries/wary.c -o libwary.so
// built: echo 'int front;' | gcc -shared -x c - -L. -Wl,--no-as-needed,-rpath,'$ORIGIN' -lwary -o libfront.so
// built: cp program early; patchelf --add-needed libwary.so early
// arguments: late
// arguments: early
#include "child.h"
#include <dlfcn.h>

FN void *on_thread(void *unused) { return write(1, "worked\n", 7) < 0 ? &on_thread : unused; }

int main(int count, char **words) {
    if (!strcmp(words[count - 1], "early")) {
        char path[4096];
        strcpy(strrchr(strcpy(path, words[0]), '/'), "/early");
        return execl(path, path, "now", NULL);
    }
    void (*confine)(void) = (void (*)(void))dlsym(dlopen("libfront.so", RTLD_NOW), "look_and_confine");
    confine();
    pthread_t thread;
    pthread_create(&thread, NULL, on_thread, NULL);
    pthread_join(thread, NULL);
    _exit(0);
}
