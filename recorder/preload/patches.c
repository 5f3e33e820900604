/* Applies a plan to its module, and switches single functions off and on for the budget.

   With other threads about, a switch changes one byte of each jump, so that it leads past the hooks. That is safe at
   any moment, and leaves the cost of the jumps. A process with one thread gets its original bytes back instead. Those
   can be replaced again only while no thread is stopped among them, so the jumps return before a second thread
   starts. */
#include "preload.h"

#ifdef __x86_64__
#include <sys/mman.h>
#include <sys/resource.h>

#ifndef MAP_FIXED_NOREPLACE
#define MAP_FIXED_NOREPLACE 0x100000
#endif

enum { NEAR_JUMP = 0xe9, NEAR_JUMP_SIZE = 5, SHORT_JUMP = 0xeb, SHORT_JUMP_SIZE = 2 };
#define REACH ((1ULL << 31) - MIB)
/* No plan is mapped below this address, so that a null pointer with an offset still faults. */
#define LOWEST_PLAN MIB

#pragma GCC visibility push(hidden)
void coretrace_hook_enter(void), coretrace_hook_return(void);
#pragma GCC visibility pop

__attribute__((weak)) extern char __libc_single_threaded;

#define FOR_EACH_SITE(site, plan, function)                                                \
    for (const struct coretrace_plan_site *(site) =                                        \
             PLAN_TABLE(plan, sites, struct coretrace_plan_site) + (function)->first_site; \
         (site); (site) = (site)->next == CORETRACE_NO_SITE                                \
                              ? NULL                                                       \
                              : PLAN_TABLE(plan, sites, struct coretrace_plan_site) + (site)->next)

static bool is_in_reach(const struct coretrace_loaded *module, uint64_t place, uint64_t size) {
    return (place < module->start ? module->end - place : place + size - module->start) < REACH;
}

static void *map_if_in_reach(const struct coretrace_loaded *module, uint64_t wanted, uint64_t size) {
    long place = SYSTEM_CALL(SYS_mmap, wanted, size, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | (wanted ? MAP_FIXED_NOREPLACE : 0), -1, 0);
    if (place < 0 || is_in_reach(module, (uint64_t)place, size)) return place < 0 ? NULL : (void *)place;
    SYSTEM_CALL(SYS_munmap, place, size);
    return NULL;
}

/* Below the module if possible, since the heap grows upwards from the program's end. */
static void *map_near(const struct coretrace_loaded *module, uint64_t size) {
    void *place = map_if_in_reach(module, 0, size);
    uint64_t start = module->start & ~4095ULL;
    for (uint64_t gap = 0; !place && gap < REACH && start >= LOWEST_PLAN + gap + size; gap = gap ? 2 * gap : MIB)
        place = map_if_in_reach(module, start - gap - size, size);
    for (uint64_t gap = MIB; !place && gap < REACH / 2; gap *= 2)
        place = map_if_in_reach(module, start + REACH - gap - size, size);
    return place;
}

/* A debugger's breakpoint, or another tool's patch, makes a function differ from its file. */
static bool is_as_planned(const struct coretrace_loaded *module, const struct coretrace_plan *plan,
                          const struct coretrace_plan_function *function) {
    FOR_EACH_SITE(site, plan, function) {
        if (coretrace_checksum((const uint8_t *)(module->bias + site->address), site->span) != site->checksum)
            return false;
    }
    return true;
}

static uint32_t distance_of(const struct coretrace_loaded *module, const struct coretrace_plan_site *site, bool is_on) {
    return (uint32_t)((uintptr_t)module->plan + site->trampoline + (is_on ? 0 : site->skip) -
                      (module->bias + site->jump_address + NEAR_JUMP_SIZE));
}

static void write_jump(const struct coretrace_loaded *module, const struct coretrace_plan_site *site, bool is_on) {
    volatile uint8_t *near = (uint8_t *)(module->bias + site->jump_address),
                     *first = (uint8_t *)(module->bias + site->address);
    uint32_t distance = distance_of(module, site, is_on);
    for (int i = 0; i < 4; i++) near[1 + i] = (uint8_t)(distance >> 8 * i);
    near[0] = NEAR_JUMP;
    if (near == first) return;
    first[1] = (uint8_t)(near - (first + SHORT_JUMP_SIZE));
    first[0] = SHORT_JUMP;
}

/* Whether the function's code is as the last switch left it. The program may have put a mock or a breakpoint there. */
static bool is_untouched(const struct coretrace_loaded *module, uint32_t index) {
    const struct coretrace_plan_function *function =
        PLAN_TABLE(module->plan, functions, struct coretrace_plan_function) + index;
    if (module->states[index] == PATCH_REMOVED) return is_as_planned(module, module->plan, function);
    FOR_EACH_SITE(site, module->plan, function) {
        const uint8_t *near = (const uint8_t *)(module->bias + site->jump_address),
                      *first = (const uint8_t *)(module->bias + site->address);
        uint32_t distance = 0;
        __builtin_memcpy(&distance, near + 1, sizeof distance);
        if (near[0] != NEAR_JUMP || (near != first && first[0] != SHORT_JUMP) ||
            distance != distance_of(module, site, module->states[index] == PATCH_ON))
            return false;
    }
    return true;
}

static void set_state(struct coretrace_loaded *module, uint32_t index, enum coretrace_patch_state state) {
    const struct coretrace_plan_function *function =
        PLAN_TABLE(module->plan, functions, struct coretrace_plan_function) + index;
    bool has_jumps = module->states[index] == PATCH_ON || module->states[index] == PATCH_BYPASSED;
    FOR_EACH_SITE(site, module->plan, function) {
        volatile uint8_t *first = (uint8_t *)(module->bias + site->address),
                         *near = (uint8_t *)(module->bias + site->jump_address);
        if (state == PATCH_REMOVED) {
            for (int i = 0; i < (near == first ? NEAR_JUMP_SIZE : SHORT_JUMP_SIZE); i++) first[i] = site->original[i];
        } else if (has_jumps) {
            near[1] = (uint8_t)distance_of(module, site, state == PATCH_ON);
        } else {
            write_jump(module, site, state == PATCH_ON);
        }
    }
    module->states[index] = (uint8_t)state;
}

/* Whether original bytes may be put back or replaced, which is safe only with one thread. It is decided once for each
   round of switches, which runs under the lock with every signal blocked. */
static bool may_replace_bytes;

static bool is_alone(void) {
    return &__libc_single_threaded && __libc_single_threaded && !coretrace_may_have_threads &&
           coretrace_sees_every_handler();
}

static bool begin_switching(struct coretrace_switcher *switcher) {
    if (coretrace_is_unloading || coretrace_may_have_unseen_filter) return false;
    may_replace_bytes = is_alone();
    const struct coretrace_loaded *module = (struct coretrace_loaded *)switcher;
    if (!coretrace_is_large(module)) return coretrace_open_if_as_loaded(module, &switcher->may_be_open);
    if (!coretrace_is_as_loaded(module)) return false;
    __atomic_store_n(&switcher->may_be_open, true, __ATOMIC_SEQ_CST);
    return true;
}

/* In a large module, only the pages that change are made writable. They stay so until the round of switches ends. */
static bool open_pages_of(const struct coretrace_loaded *module, uint32_t index) {
    if (!coretrace_is_large(module)) return true;
    FOR_EACH_SITE(site, module->plan, PLAN_TABLE(module->plan, functions, struct coretrace_plan_function) + index) {
        uint64_t start = (module->bias + coretrace_least(site->address, site->jump_address)) & ~4095ULL;
        uint64_t end =
            site->jump_address >= site->address ? site->jump_address + NEAR_JUMP_SIZE : site->address + SHORT_JUMP_SIZE;
        if (SYSTEM_CALL(SYS_mprotect, start, module->bias + end - start, PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
            return false;
    }
    return true;
}

static bool switch_function(struct coretrace_switcher *switcher, uint64_t address, bool is_on) {
    struct coretrace_loaded *module = (struct coretrace_loaded *)switcher;
    const struct coretrace_plan_function *functions =
        PLAN_TABLE(module->plan, functions, struct coretrace_plan_function);
    uint32_t low = 0;
    for (uint32_t high = module->plan->functions.count; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (module->bias + functions[middle].address < address)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == module->plan->functions.count || module->bias + functions[low].address != address ||
        module->states[low] == PATCH_ABSENT)
        return false;
    if (module->states[low] == PATCH_REMOVED && (!is_on || !may_replace_bytes)) return !is_on;
    if (!is_untouched(module, low) || !open_pages_of(module, low)) return false;
    set_state(module, low, is_on ? PATCH_ON : may_replace_bytes ? PATCH_REMOVED : PATCH_BYPASSED);
    return true;
}

static void end_switching(struct coretrace_switcher *switcher) {
    coretrace_protect_code((struct coretrace_loaded *)switcher, false);
}

/* Call before a second thread may start. */
void coretrace_expect_threads(void) {
    if (__atomic_load_n(&coretrace_may_have_threads, __ATOMIC_RELAXED)) return;
    int saved = errno;
    uint64_t mask;
    coretrace_process->owner->lock(&mask);
    FOR_EACH_LOADED(module) {
        if (!module->plan || !memchr(module->states, PATCH_REMOVED, module->plan->functions.count) ||
            !begin_switching(&module->switcher))
            continue;
        for (uint32_t index = 0; may_replace_bytes && index < module->plan->functions.count; index++) {
            if (module->states[index] == PATCH_REMOVED && is_untouched(module, index) && open_pages_of(module, index))
                set_state(module, index, PATCH_BYPASSED);
        }
        end_switching(&module->switcher);
    }
    coretrace_may_have_threads = true;
    coretrace_process->owner->unlock(&mask);
    errno = saved;
}

/* Adds `amount` to the numbers of `width` bytes whose offsets a table of the plan lists. */
static inline void adjust(struct coretrace_plan *plan, struct coretrace_plan_table table, size_t width,
                          uint64_t amount) {
    const uint32_t *offsets = (const uint32_t *)((char *)plan + table.offset);
    for (uint32_t i = 0; i < table.count; i++) {
        uint64_t number = 0;
        __builtin_memcpy(&number, (char *)plan + offsets[i], width);
        number += amount;
        __builtin_memcpy((char *)plan + offsets[i], &number, width);
    }
}

static void link_plan(const struct coretrace_loaded *module, struct coretrace_plan *plan) {
    plan->bias = module->bias;
    plan->entry_hook = (uintptr_t)coretrace_hook_enter;
    plan->exit_hook = (uintptr_t)coretrace_hook_return;
    adjust(plan, plan->distances, sizeof(uint32_t), module->bias - (uintptr_t)plan);
    adjust(plan, plan->module_addresses, sizeof(uint64_t), module->bias);
    adjust(plan, plan->own_addresses, sizeof(uint64_t), (uintptr_t)plan);
}

/* Whether CET's shadow stack is on. Patching is then unsafe: a moved call pushes its return address itself, which the
   CPU's shadow stack would not know of. */
static bool has_shadow_stack(void) {
    uint64_t pointer = 0;
    __asm__ volatile(".byte 0xf3, 0x48, 0x0f, 0x1e, 0xc8" : "+a"(pointer)); /* rdsspq %rax, or a no-op */
    return pointer;
}

/* Call before any of the module's code can be running. */
enum coretrace_verdict coretrace_patch(struct coretrace_loaded *module, long file,
                                       const struct coretrace_plan *header) {
    uint64_t size = coretrace_whole_pages(header->size),
             all = size + coretrace_whole_pages(header->functions.count + 1);
    if (has_shadow_stack()) return CORETRACE_PATCH_FORBIDDEN;
    struct coretrace_plan *plan = all <= coretrace_limit(RLIMIT_AS, UINT64_MAX) / 64 ? map_near(module, all) : NULL;
    if (!plan) return CORETRACE_NO_ROOM_NEARBY;
    bool is_read = SYSTEM_CALL(SYS_pread64, file, plan, header->size, 0) == header->size;
    if (is_read) link_plan(module, plan);
    if (!is_read || SYSTEM_CALL(SYS_mprotect, plan, size, PROT_READ | PROT_EXEC) != 0 ||
        !coretrace_protect_code(module, true)) {
        coretrace_protect_code(module, false);
        SYSTEM_CALL(SYS_munmap, plan, all);
        return is_read ? CORETRACE_PATCH_FORBIDDEN : CORETRACE_NO_PLAN;
    }
    module->states = (uint8_t *)plan + size;
    module->plan_size = size;
    __atomic_store_n(&module->plan, plan, __ATOMIC_RELEASE);
    uint32_t *counts = coretrace_process->patching.function_counts;
    for (int fate = 0; fate < CORETRACE_FATES; fate++) counts[fate] += plan->function_counts[fate];
    for (uint32_t index = 0; index < plan->functions.count; index++) {
        if (is_as_planned(module, plan, PLAN_TABLE(plan, functions, struct coretrace_plan_function) + index))
            set_state(module, index, PATCH_ON);
        else
            counts[CORETRACE_CODE_DIFFERS]++;
    }
    coretrace_protect_code(module, false);
    module->switcher = (struct coretrace_switcher){.begin = begin_switching,
                                                   .set = switch_function,
                                                   .end = end_switching,
                                                   .start = module->start,
                                                   .end_address = module->end};
    coretrace_add_switcher(&module->switcher);
    coretrace_tell_debuggers(module);
    return CORETRACE_PATCHED;
}

/* Gives up a module's switcher and plan, after the loader has unmapped the module. */
void coretrace_forget_patches(struct coretrace_loaded *module) {
    struct coretrace_plan *plan = module->plan;
    if (!plan) return;
    coretrace_remove_switcher(&module->switcher);
    coretrace_untell_debuggers(module);
    __atomic_store_n(&module->plan, NULL, __ATOMIC_RELEASE);
    SYSTEM_CALL(SYS_munmap, plan, module->plan_size + coretrace_whole_pages(plan->functions.count + 1));
}

/* The address of a jump to `target` that the module's code can reach with a near jump, or 0. */
uint64_t coretrace_island_to(const struct coretrace_loaded *module, uint64_t target) {
    static const uint8_t jump_through_next[] = {0xff, 0x25, 0, 0, 0, 0};
    for (int index = 0; module->plan && index < CORETRACE_PLAN_ISLANDS; index++) {
        uint8_t *island = module->plan->islands[index];
        if (island[0]) continue;
        if (SYSTEM_CALL(SYS_mprotect, module->plan, sizeof *module->plan, PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
            return 0;
        memcpy(mempcpy(island, jump_through_next, sizeof jump_through_next), &target, sizeof target);
        SYSTEM_CALL(SYS_mprotect, module->plan, sizeof *module->plan, PROT_READ | PROT_EXEC);
        return (uintptr_t)island;
    }
    return 0;
}
#else
enum coretrace_verdict coretrace_patch(struct coretrace_loaded *module, long file,
                                       const struct coretrace_plan *header) {
    (void)module, (void)file, (void)header;
    return CORETRACE_OTHER_CPU;
}

void coretrace_forget_patches(struct coretrace_loaded *module) { (void)module; }

void coretrace_expect_threads(void) {}

uint64_t coretrace_island_to(const struct coretrace_loaded *module, uint64_t target) {
    return (void)module, (void)target, 0;
}
#endif
