/* Switches functions off and on for the budget, through their modules' switchers. All of it runs under the lock.

   A function counts as off before its code changes and until all of it is back, and its entry hook records nothing
   meanwhile. So no call is recorded whose exit is already silent, and code that cannot change is off all the same. */
#include "owner.h"

static struct coretrace_switcher *switchers[CORETRACE_MAX_MODULES] MOSTLY_UNUSED;
static uint32_t switcher_count;
static struct coretrace_switcher *begun;

#define FOR_EACH_HOT_FUNCTION(function)                                            \
    for (struct coretrace_hot_function * (function) = coretrace_budget->functions; \
         (function) < coretrace_budget->functions + coretrace_budget->count; (function)++)

static bool covers(const struct coretrace_switcher *switcher, uint64_t address) {
    return address >= switcher->start && address < switcher->end_address;
}

static const struct coretrace_switcher *switcher_for(uint64_t address) {
    for (uint32_t at = 0; at < switcher_count; at++) {
        if (covers(switchers[at], address)) return switchers[at];
    }
    return NULL;
}

bool coretrace_has_switchers(void) { return switcher_count; }

/* Whether the address means the same function in the process's parent. */
bool coretrace_is_in_inherited_module(uint64_t address) {
    const struct coretrace_switcher *switcher = switcher_for(address);
    return switcher && switcher->is_inherited;
}

/* Copies a function's switching times to the registry, for readers. They are never read back, since a child's registry
   may be a copy from another moment than the fork. */
static void publish(const struct coretrace_hot_function *function) {
    if (coretrace_is_cut_off) return;
    coretrace_process->switched[function - coretrace_budget->functions] = function->times;
    __atomic_store_n(&coretrace_process->switched_count, coretrace_budget->count, __ATOMIC_RELEASE);
}

/* Null if the table is full. */
static struct coretrace_hot_function *add_function(uint64_t address, uint64_t ticks) {
    struct coretrace_budget *budget = coretrace_budget;
    if (budget->count == CORETRACE_MAX_SWITCHED) return NULL;
    struct coretrace_hot_function *function = &budget->functions[budget->count++];
    function->times = (struct coretrace_switched){.address = address, .first_off_ticks = ticks};
    uint64_t slot = coretrace_hash(address, HOT_INDEX_BITS);
    while (budget->index[slot]) slot = (slot + 1) % (1 << HOT_INDEX_BITS);
    __atomic_store_n(&budget->index[slot], (uint16_t)budget->count, __ATOMIC_RELEASE);
    return function;
}

bool coretrace_plan_to_switch_off(uint64_t address, uint64_t ticks) {
    if (!switcher_for(address)) return false;
    struct coretrace_hot_function *function = coretrace_find_hot_function(address);
    if (!function && !(function = add_function(address, ticks))) return false;
    function->times.off_ticks = ticks;
    function->off_at_switch = coretrace_budget->switches + 1;
    function->is_off = true;
    publish(function);
    return true;
}

/* A filter that the recorder has not seen may kill for making code writable. */
static bool begin(struct coretrace_switcher *switcher) {
    if (!begun && !coretrace_sandbox->has_unseen_filter && switcher->begin(switcher)) begun = switcher;
    if (!begun) switcher->may_be_open = false;
    return begun;
}

static void end(void) {
    if (!begun) return;
    begun->end(begun);
    begun->may_be_open = false;
    begun = NULL;
}

void coretrace_switch_off_as_planned(void) {
    uint32_t now = __atomic_add_fetch(&coretrace_budget->switches, 1, __ATOMIC_SEQ_CST);
    coretrace_refresh_histories(); /* Some of the open calls that they have cached may now return unseen. */
    for (struct coretrace_switcher **switcher = switchers; switcher < switchers + switcher_count; switcher++) {
        FOR_EACH_HOT_FUNCTION(function) {
            if (function->off_at_switch != now || !covers(*switcher, function->times.address)) continue;
            if (!begin(*switcher)) {
                if (!coretrace_is_cut_off) coretrace_process->patching.is_switching_refused = true;
                break;
            }
            function->is_code_changed = true; /* Set before the change, in case another thread forks during it. */
            function->is_code_changed = (*switcher)->set(*switcher, function->times.address, false);
        }
        end();
    }
}

static bool switch_on_in(struct coretrace_switcher *switcher) {
    bool are_all_on = true, is_refused = false;
    FOR_EACH_HOT_FUNCTION(function) {
        if (!function->is_off || !covers(switcher, function->times.address)) continue;
        if (function->is_code_changed && !is_refused) {
            is_refused = !begin(switcher);
            if (!is_refused && switcher->set(switcher, function->times.address, true))
                function->is_code_changed = false;
        }
        are_all_on &= !function->is_code_changed;
        if (function->is_code_changed) continue;
        function->times.on_ticks = coretrace_may_read_counter() ? coretrace_ticks() : function->times.off_ticks + 1;
        __atomic_store_n(&function->is_off, false, __ATOMIC_RELEASE);
        publish(function);
    }
    end();
    return are_all_on;
}

bool coretrace_switch_on(void) {
    bool are_all_on = true;
    for (uint32_t at = 0; coretrace_budget && at < switcher_count; at++) are_all_on &= switch_on_in(switchers[at]);
    return are_all_on;
}

/* Switches a module's functions on before its switcher goes, since its code may run on until the process ends.
   Functions that cannot be switched on are forgotten, since another module may take their addresses. */
static void remove_switcher(uint32_t at) {
    if (coretrace_budget && !switch_on_in(switchers[at])) {
        FOR_EACH_HOT_FUNCTION(function) {
            if (covers(switchers[at], function->times.address)) function->is_off = function->is_code_changed = false;
        }
    }
    switchers[at] = switchers[--switcher_count];
}

void coretrace_set_listed(struct coretrace_switcher *switcher, bool is_listed) {
    uint32_t at = 0;
    while (at < switcher_count && switchers[at] != switcher) at++;
    if (is_listed && at == switcher_count && at < CORETRACE_MAX_MODULES) switchers[switcher_count++] = switcher;
    if (!is_listed && at < switcher_count) remove_switcher(at);
}

/* Repairs the budget's state in a forked child. Another thread may have been switching at the fork, and have left code
   writable. */
void coretrace_adopt_switches(void) {
    if (!coretrace_budget) return;
    for (uint32_t at = 0; at < switcher_count; at++) {
        switchers[at]->is_inherited = true;
        if (switchers[at]->may_be_open) begun = switchers[at];
    }
    end();
    FOR_EACH_HOT_FUNCTION(function) {
        publish(function);
        if (function->is_off && coretrace_budget->probe_ticks == UINT64_MAX) coretrace_budget->probe_ticks = 0;
    }
}
