/* `work` is called from two places, and crashes the second time. The values mark a gap that would hide that. */
#include "value.h"

FN void step(void) { for (int i = 0; i < 5; i++) WORK(); }
FN void work(int is_last) {
    for (int i = 0; i < 50; i++) step();
    PTWRITE(is_last);
    if (is_last) FAULT();
    step();
    WORK();
}
FN void first(void) { work(0); WORK(); }
FN void second(void) { work(1); WORK(); }
int main(void) { first(); second(); return 1; }
