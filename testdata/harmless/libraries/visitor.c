/* Calls back into the program, and leaves the callback by a jump of its own if asked to. */
#include <setjmp.h>

static jmp_buf out;

void stop_visiting(void) { longjmp(out, 1); }

int visit(int count, void (*callback)(int)) {
    if (setjmp(out)) return -1;
    for (int i = 0; i < count; i++) callback(i);
    return count;
}
