// A fiber leaves by tail calls of swapcontext, and the calls that made them are resumed with it.
// calls: main(enter(body(step pause_once(yield))) enter(body(pause_once(yield) step crash)))
// signal: SIGSEGV
#include "scenario.h"
#include <ucontext.h>
static ucontext_t host, fiber;
static char stack[1 << 16];
FN void step(void) { WORK(); }
FN void crash(void) { FAULT(); }
FN void yield(void) { swapcontext(&fiber, &host); }
FN void pause_once(void) { WORK(); yield(); }
FN void body(void) { step(); pause_once(); step(); crash(); }
FN void enter(void) { swapcontext(&host, &fiber); }
int main(void) {
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&fiber, body, 0);
    enter();
    enter();
    WORK();
}
