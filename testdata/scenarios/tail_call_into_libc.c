// The crash is in the C library, which two tail calls led to. They stay open, though their entries are overwritten.
// open: main serve respond copy
// signal: SIGSEGV
#include "scenario.h"
FN void step(void) { WORK(); }
FN void copy(const char *text) { strcpy((char *)nowhere, text); }
FN void respond(const char *text) { WORK(); copy(text); }
FN void serve(const char *text) {
    for (int i = 0; i < 100000; i++) step();
    respond(text);
}
int main(int count, char **arguments) { serve(arguments[count - 1]); WORK(); }
