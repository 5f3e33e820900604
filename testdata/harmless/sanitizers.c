// A sanitizer has its own setjmp, signal handlers and allocator, and starts as early as the recorder does.
// flags: -fsanitize=address,undefined
// cpus: x86-64
#include "scenario.h"

static jmp_buf out;

FN void release(void *block) { free(block); }
FN void leave(void) { longjmp(out, 1); }

int main(void) {
    release(malloc(24));
    if (!setjmp(out)) leave();
    puts("back");
}
