/* Two levels of a recursion call setjmp from different places, and the jump goes to the outer. Then a handler runs. */
#include "value.h"

static jmp_buf outer, inner;

FN void after(void) { WORK(); }
FN void level(int left) {
    if (left == 2) {
        if (setjmp(outer)) { after(); WORK(); return; }
    } else if (left == 1) {
        if (setjmp(inner)) abort();
    } else {
        longjmp(outer, 1);
    }
    level(left - 1);
    WORK();
}
FN void on_signal(int number) { PTWRITE(number); for (int i = 0; i < 20; i++) after(); WORK(); }
FN void finish(void) { FAULT(); }
int main(void) { level(2); signal(SIGUSR1, on_signal); raise(SIGUSR1); finish(); return 1; }
