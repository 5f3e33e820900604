/* CORETRACE_SKIP in patched code: switches the listed functions off. The budget never hears of them, so they stay off.
 */
#include "preload.h"

struct skipping {
    struct coretrace_switcher *switcher;
    uint64_t mask;
    bool is_open;
};

static bool open_code(struct coretrace_skipper *skipper) {
    struct skipping *skipping = skipper->context;
    coretrace_process->owner->lock(&skipping->mask);
    skipping->is_open = skipping->switcher->begin(skipping->switcher);
    return skipping->is_open;
}

/* A function goes by its second byte if one of its exits is not patched. */
static bool skip(struct coretrace_skipper *skipper, uint64_t address, uint64_t size) {
    struct coretrace_switcher *switcher = ((struct skipping *)skipper->context)->switcher;
    return switcher->set(switcher, address, false) || (size > 1 && switcher->set(switcher, address + 1, false));
}

static void close_code(struct coretrace_skipper *skipper) {
    struct skipping *skipping = skipper->context;
    if (skipping->is_open) skipping->switcher->end(skipping->switcher);
    skipping->switcher->may_be_open = false;
    coretrace_process->owner->unlock(&skipping->mask);
}

void coretrace_skip_patched_functions(struct coretrace_loaded *module) {
    if (!module->plan || !module->listed) return;
    struct skipping skipping = {.switcher = &module->switcher};
    coretrace_apply_skip_list(module->listed, &(struct coretrace_skipper){open_code, skip, close_code, &skipping});
}
