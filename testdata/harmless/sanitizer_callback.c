// A program sets a sanitizer's death callback, and then loads a traced library.
// flags: -fsanitize=address
// plugin: squares.c
// compilers: gcc
// cpus: x86-64
// built: gcc -O2 -fsanitize=address $DATA/harmless/sanitizer_callback.c -o program
#include "scenario.h"
#include <dlfcn.h>
#include <libgen.h>
#include <sanitizer/asan_interface.h>

static void on_death(void) { _exit(write(1, "called\n", 7) != 7); }

int main(int count, char **words) {
    static char library[256];
    // The sanitizer calls `dlopen` for the program, whose run path then does not apply.
    snprintf(library, sizeof library, "%s/libsquares.so", dirname(words[count - 1]));
    __sanitizer_set_death_callback(on_death);
    __sanitizer_set_report_path("report");
    if (!dlopen(library, RTLD_NOW)) return 2;
    char *volatile poisoned = malloc(64);
    __asan_poison_memory_region(poisoned, 64);
    return *poisoned + 3;
}
