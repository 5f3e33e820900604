/* Lets a forked child tell its parent which functions it has found hot. The parent switches them off before its next
   fork, so that a server with a child for each request does not pay in each child for finding the same functions.
   Call with the lock held. */
#include "owner.h"

#include <sys/mman.h>

/* The lessons fill one page, since `coretrace_map` cannot make a larger mapping that is shared and anonymous. */
#define LESSONS_SIZE 4096
#define MAX_LESSONS (LESSONS_SIZE / sizeof(uint64_t) - 1)

/* A child may write anything here. A wrong address costs no more than one function's calls: a switcher changes only the
   hooks that it finds there. */
struct lessons {
    uint64_t count; /* Of all that were ever added. The newest replace the oldest. */
    uint64_t addresses[MAX_LESSONS];
};

static struct lessons *for_parent, *from_children;
static uint64_t learned;

void coretrace_teach_parent(uint64_t address) {
    if (!for_parent) return;
    uint64_t place = __atomic_fetch_add(&for_parent->count, 1, __ATOMIC_RELAXED) % MAX_LESSONS;
    __atomic_store_n(&for_parent->addresses[place], address, __ATOMIC_RELAXED);
}

/* Call before a fork. Plans to switch off what the children have found since the last one, and returns how many
   functions that is. */
uint64_t coretrace_learn_from_children(uint64_t ticks) {
    if (!from_children)
        from_children = coretrace_map(NULL, LESSONS_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!from_children) return 0;
    uint64_t count = __atomic_load_n(&from_children->count, __ATOMIC_RELAXED), planned = 0;
    for (uint64_t age = coretrace_least(count - learned, MAX_LESSONS); age > 0; age--) {
        uint64_t address = __atomic_load_n(&from_children->addresses[(count - age) % MAX_LESSONS], __ATOMIC_RELAXED);
        if (!coretrace_is_switched_off(address)) planned += coretrace_plan_to_switch_off(address, ticks);
    }
    learned = count;
    return planned;
}

/* Call in a new child. */
void coretrace_inherit_lessons(void) {
    if (for_parent) SYSTEM_CALL(SYS_munmap, for_parent, LESSONS_SIZE);
    for_parent = from_children;
    from_children = NULL;
    learned = 0;
}
