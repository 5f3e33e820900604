/* The modules whose functions the budget can switch off. */
#include "owner.h"

static struct coretrace_switcher *switchers[CORETRACE_MAX_MODULES];
static uint32_t count;

void coretrace_list_switcher(struct coretrace_switcher *switcher, bool is_listed) {
    sigset_t saved;
    coretrace_lock_process(&saved);
    uint32_t at = 0;
    while (at < count && switchers[at] != switcher) at++;
    if (is_listed && at == count && count < CORETRACE_MAX_MODULES) switchers[count++] = switcher;
    if (!is_listed && at < count) switchers[at] = switchers[--count];
    coretrace_unlock(&saved);
}

struct coretrace_switcher *coretrace_switcher_of(uint64_t address) {
    for (uint32_t at = 0; at < count; at++) {
        if (address >= switchers[at]->start && address < switchers[at]->end_address) return switchers[at];
    }
    return NULL;
}
