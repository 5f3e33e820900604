// A tail call into the C library has returned unseen when its caller crashes. The handler does not run under it.
// calls: main(measure on_fault)
// signal: SIGABRT
// notes: fault-handled
#include "scenario.h"
FN size_t measure(const char *text) { WORK(); return strlen(text); }
FN void on_fault(int signo) { sink = signo; abort(); }
int main(int count, char **arguments) {
    signal(SIGSEGV, on_fault);
    sink = measure(arguments[count - 1]);
    FAULT();
}
