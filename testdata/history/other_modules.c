/* usage: program CASE. A block is allocated and freed by code outside the program, where `innocent` had one before. */
#include "scenario.h"
#include <dlfcn.h>

#ifdef LIBRARY
void *open_plugin(void) {
    void *volatile plugin = dlopen("./plugin.so", RTLD_NOW);
    return plugin;
}

static void *volatile entry;

void *make_entry(void) { return entry = malloc(96); }

void expire(void) {
    free(entry);
    WORK();
}
#else
void *open_plugin(void);

static int **volatile table, **volatile stale;
static void *volatile other;

FN static void innocent(void) {
    other = malloc(90);
    free(other);
    WORK();
}

FN static void grow(size_t count) { table = reallocarray(table, count, sizeof *table); }

FN static int first(int **slots) { return *slots[0]; }

int main(int count, char **words) {
    const char *way = words[count - 1];
    void *plugin = strcmp(way, "opened") ? open_plugin() : dlopen("./plugin.so", RTLD_NOW);
    void *(*make_entry)(void) = dlsym(plugin, "make_entry");
    void (*expire)(void) = dlsym(plugin, "expire");
    if (!strcmp(way, "in_libc")) {
        grow(12);
        other = malloc(500);
        stale = table;
        grow(1000);
    } else {
        innocent();
        stale = make_entry();
        expire();
    }
    return first(stale);
}
#endif
