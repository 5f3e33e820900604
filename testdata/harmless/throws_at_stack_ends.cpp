// The recorder copies the top of the stack at a throw or a large release. Here an inaccessible page lies just above that stack.
#include "scenario.h"
#include <stdexcept>
#include <sys/mman.h>
#include <ucontext.h>

static ucontext_t home, fiber;

FN static void fail(int depth) {
    if (depth == 0) throw std::runtime_error("busy");
    fail(depth - 1);
    WORK();
}

UNTRACED static void attempt() {
    for (int depth = 0; depth < 300; depth += 23) {
        try { fail(depth); } catch (const std::exception &error) { printf("%d %s\n", depth, error.what()); }
    }
    void *volatile large = malloc(40 << 20);
    free(large);
    try { throw 7; } catch (int number) { printf("%d\n", number); }
}

int main() {
    const size_t size = 1 << 18, guard = 1 << 16;
    char *stack = (char *)mmap(NULL, size + guard, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(stack + size, guard, PROT_NONE);
    getcontext(&fiber);
    fiber.uc_stack.ss_sp = stack, fiber.uc_stack.ss_size = size, fiber.uc_link = &home;
    makecontext(&fiber, attempt, 0);
    swapcontext(&home, &fiber);
    attempt();
}
