/* Code that is built with `-fno-plt` calls a function through the slot that holds its address. If the module also uses
   that address, as in `destructor = free`, the slot must keep it. So each call is made to read another slot, in the
   plan, which leads to the watcher. */
#include "preload.h"

#include <sys/mman.h>

enum { CALL_SIZE = 6, OPCODE_SIZE = 2 };

/* If `bytes` are a call or jump through `from` when they lie at `address`, makes them go through `to`. */
static void retarget(uint8_t *bytes, uint64_t address, uint64_t from, uint64_t to) {
    int32_t distance = 0;
    __builtin_memcpy(&distance, bytes + OPCODE_SIZE, sizeof distance);
    bool is_call_or_jump = bytes[0] == 0xff && (bytes[1] == 0x15 || bytes[1] == 0x25);
    if (!is_call_or_jump || address + CALL_SIZE + (uint64_t)(int64_t)distance != from) return;
    distance = (int32_t)(to - (address + CALL_SIZE));
    __builtin_memcpy(bytes + OPCODE_SIZE, &distance, sizeof distance);
}

/* For a call that a trampoline has taken over. The original must change too, since the budget may put it back. */
static void retarget_original(const struct coretrace_loaded *module, struct coretrace_plan_site *site, uint32_t call,
                              uint64_t from, uint64_t to) {
    uint8_t *code = (uint8_t *)(module->bias + site->address), bytes[UINT8_MAX];
    size_t jump_size = site->jump_address == site->address ? 5 : 2;
    size_t covered = memcmp(code, site->original, jump_size) == 0 ? 0 : jump_size;
    memcpy(bytes, code, site->span);
    memcpy(bytes, site->original, covered);
    if (coretrace_checksum(bytes, site->span) != site->checksum) return;
    retarget(bytes + (call - site->address), module->bias + call, from, to);
    site->checksum = coretrace_checksum(bytes, site->span);
    memcpy(site->original, bytes, coretrace_least(site->span, sizeof site->original));
    memcpy(code + covered, bytes + covered, site->span - covered);
}

static void retarget_all(const struct coretrace_loaded *module, uint64_t from, uint64_t to) {
    struct coretrace_plan *plan = module->plan;
    const struct coretrace_plan_slot_call *calls = PLAN_TABLE(plan, slot_calls, struct coretrace_plan_slot_call);
    for (const struct coretrace_plan_slot_call *call = calls; call < calls + plan->slot_calls.count; call++) {
        if (module->bias + call->slot != from) continue;
        uint64_t address = module->bias + call->address;
        const struct coretrace_plan_site *site = coretrace_site_at(module, address);
        if (!site)
            retarget((uint8_t *)address, address, from, to);
        else if (call->address + CALL_SIZE <= site->address + site->span)
            retarget_original(module, (struct coretrace_plan_site *)site, call->address, from, to);
    }
    const uint32_t *distances = PLAN_TABLE(plan, distances, uint32_t);
    for (uint32_t i = 0; i < plan->distances.count; i++) {
        uint8_t *moved = (uint8_t *)plan + distances[i] - OPCODE_SIZE;
        retarget(moved, (uintptr_t)moved, from, to);
    }
}

static bool is_called(const struct coretrace_loaded *module, const uint64_t *slot) {
    const struct coretrace_plan_slot_call *calls =
        PLAN_TABLE(module->plan, slot_calls, struct coretrace_plan_slot_call);
    for (uint32_t i = 0; i < module->plan->slot_calls.count; i++) {
        if (module->bias + calls[i].slot == (uintptr_t)slot) return true;
    }
    return false;
}

/* Call before any of the module's code can be running. */
void coretrace_reroute_calls(const struct coretrace_loaded *module, const uint64_t *slot, uint64_t watcher) {
    if (!module->plan || !is_called(module, slot)) return;
    /* An island is a jump through the word that follows it. */
    uint64_t island = coretrace_island_to(module, watcher);
    if (!island || SYSTEM_CALL(SYS_mprotect, module->plan, module->plan_size, PROT_READ | PROT_WRITE | PROT_EXEC) != 0)
        return;
    if (coretrace_protect_code(module, true)) retarget_all(module, (uintptr_t)slot, island + CALL_SIZE);
    coretrace_protect_code(module, false);
    SYSTEM_CALL(SYS_mprotect, module->plan, module->plan_size, PROT_READ | PROT_EXEC);
}
