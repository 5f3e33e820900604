/* Translates between an instruction of a module and its copy in a trampoline. Safe in a signal handler. */
#include "preload.h"

static uint32_t offset_of(const struct coretrace_plan_place *place) {
    return place->offset & ((1U << CORETRACE_PLACE_OFFSET_BITS) - 1);
}

/* The last place that starts at or before `offset`. */
static const struct coretrace_plan_place *place_at(const struct coretrace_plan *plan, uint64_t offset) {
    const struct coretrace_plan_place *places = PLAN_TABLE(plan, places, struct coretrace_plan_place);
    uint32_t low = 0;
    for (uint32_t high = plan->places.count; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (offset_of(&places[middle]) <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &places[low - 1] : NULL;
}

/* The site whose moved instructions hold a runtime address, or the padding that starts there. */
const struct coretrace_plan_site *coretrace_site_at(const struct coretrace_loaded *module, uint64_t address) {
    const struct coretrace_plan_site *sites = PLAN_TABLE(module->plan, sites, struct coretrace_plan_site);
    uint32_t low = 0;
    for (uint32_t high = module->plan->sites.count; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (module->bias + sites[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    uint64_t into = low ? address - module->bias - sites[low - 1].address : UINT64_MAX;
    return low && (into == 0 || into < sites[low - 1].span) ? &sites[low - 1] : NULL;
}

/* Returns false unless `pc` is in a trampoline, or at a jump in padding. */
bool coretrace_find_place(uint64_t pc, struct coretrace_place *place) {
    FOR_EACH_LOADED(module) {
        const struct coretrace_plan *plan = __atomic_load_n(&module->plan, __ATOMIC_ACQUIRE);
        if (!plan) continue;
        if (pc >= module->start && pc < module->end) {
            const struct coretrace_plan_site *site = coretrace_site_at(module, pc);
            if (!site || site->span) return false;
            *place = (struct coretrace_place){module, module->bias + site->jump_address, 0};
            return true;
        }
        const struct coretrace_plan_place *found =
            pc - (uintptr_t)plan < module->plan_size ? place_at(plan, pc - (uintptr_t)plan) : NULL;
        if (!found) continue;
        *place = (struct coretrace_place){module, module->bias + found->address,
                                          8ULL * (found->offset >> CORETRACE_PLACE_OFFSET_BITS)};
        return true;
    }
    return false;
}

/* If `pc` lies within a site but not at its start, a patch's jump may overwrite it. Returns the address of that
   instruction's copy in the trampoline, and otherwise 0. */
uint64_t coretrace_copy_of(uint64_t pc) {
    FOR_EACH_LOADED(module) {
        const struct coretrace_plan *plan = __atomic_load_n(&module->plan, __ATOMIC_ACQUIRE);
        if (!plan || pc < module->start || pc >= module->end) continue;
        const struct coretrace_plan_site *site = coretrace_site_at(module, pc);
        if (!site || pc == module->bias + site->address) return 0;
        const struct coretrace_plan_place *end =
            PLAN_TABLE(plan, places, struct coretrace_plan_place) + plan->places.count;
        for (const struct coretrace_plan_place *place = place_at(plan, site->trampoline);
             place < end && place->address - site->address <= site->span; place++) {
            if (module->bias + place->address == pc) return (uintptr_t)plan + offset_of(place);
        }
    }
    return 0;
}
