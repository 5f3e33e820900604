/* Decides which allocations are guarded: those of rare sites, those that the settings name, and samples of the rest.

   A site is a call, a range of sizes and the open calls, so that the callers of a wrapper such as `xmalloc` differ. It
   is rare until it has made a few allocations in the present epoch, which lasts a second or two. */
#include "guard.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#define HEAT_BITS 16
#define RARE_BLOCKS 8
#define HOT_BLOCKS 64

/* A guarded block takes some microseconds. Each is paid for with far more time in which no other is guarded. */
struct pace {
    uint32_t blocks_per_second;
    uint32_t credit_for_rare; /* How many blocks of rare sites may be guarded before they are paid for. */
    uint32_t sample_interval;
    int32_t unpaid_at_start;
};
static const struct pace paces[] = {
    [CORETRACE_GUARD_SOME] = {4000, 1024, 1024, 0},
    [CORETRACE_GUARD_MANY] = {40000, 16384, 32, 16384},
    [CORETRACE_GUARD_ALL] = {4000, 1024, 1024, 0},
};

static bool is_choosing;
static struct pace pace;
static uint64_t ticks_per_block, ticks_per_epoch, paid_until;
static uint32_t epoch = 1;
/* By a hash of the site: the epoch in the high byte, and its count of allocations in the low one. */
static uint16_t *heat;
static uint32_t *site_counts;

extern const char __ehdr_start[] __attribute__((visibility("hidden"))), __etext[] __attribute__((visibility("hidden")));

static void *map_table(size_t size) {
    return coretrace_map(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

void coretrace_start_choosing(void) {
    pace = paces[coretrace_guard_settings.reach];
    ticks_per_epoch = 2 * coretrace_process->clocks[coretrace_process->current_clock & 1].ticks_per_second;
    if (!ticks_per_epoch) ticks_per_epoch = 4 * NS_PER_SECOND;
    ticks_per_block = ticks_per_epoch / 2 / pace.blocks_per_second;
    heat = map_table(sizeof *heat << HEAT_BITS);
    if (coretrace_guard_settings.counts_blocks) site_counts = map_table(sizeof *site_counts << CORETRACE_SITE_BITS);
    coretrace_guard_table.site_counts = (uintptr_t)site_counts;
    is_choosing = heat;
}

/* Blocks that are guarded already stay so. */
void coretrace_stop_choosing(void) { __atomic_store_n(&is_choosing, false, __ATOMIC_RELAXED); }

/* The history's watchers come between the program and the guard, and have frame pointers. */
ALWAYS_INLINE uint64_t caller_beyond_watchers(void *const *frame) {
    while ((const char *)frame[1] >= __ehdr_start && (const char *)frame[1] < __etext) frame = frame[0];
    return coretrace_address_in((uintptr_t)frame[1]);
}

ALWAYS_INLINE uint64_t size_range(uint64_t size) {
    enum { FINELY_RANGED = 128 };
    if (size <= FINELY_RANGED) return (size + 7) / 8;
    unsigned shift = 61 - (unsigned)__builtin_clzll(size);
    return shift << 3 | size >> shift;
}

static bool is_at(const struct coretrace_site_rule *rule, uint64_t caller) {
    const uint64_t offset_in_page = 4095;
    if (!rule->module) return true;
    if ((caller ^ rule->offset) & offset_in_page) return false;
    FOR_EACH_LOADED(module) {
        if (!module->headers || module->bias + rule->offset != caller) continue;
        /* The program may have been started by another name. */
        if (!module->path[0]) return rule->module == 1;
        const char *slash = strrchr(module->path, '/'), *name = slash ? slash + 1 : module->path;
        return rule->module == coretrace_checksum((const uint8_t *)name, strcspn(name, "."));
    }
    return false;
}

OUT_OF_LINE bool is_asked_for(size_t size, struct coretrace_choice *choice) {
    const struct coretrace_guard_settings *settings = &coretrace_guard_settings;
    if (site_counts) {
        /* Only the call's offset in its page is the same wherever its module is loaded. */
        choice->site = (uint32_t)coretrace_hash((uint64_t)size << 12 | choice->caller % 4096, CORETRACE_SITE_BITS);
        choice->ordinal = __atomic_fetch_add(&site_counts[choice->site], 1, __ATOMIC_RELAXED);
        for (const struct coretrace_told_site *told = settings->told; told < settings->told + CORETRACE_TOLD_SITES;
             told++)
            choice->is_told |=
                choice->site == told->site && choice->ordinal >= told->first && choice->ordinal < told->end;
        if (choice->is_told) return true;
    }
    for (const struct coretrace_site_rule *rule = settings->rules; rule < settings->rules + settings->rule_count;
         rule++) {
        if (size >= rule->least_size && size <= rule->most_size && is_at(rule, choice->caller)) return true;
    }
    return false;
}

/* Threads may overwrite one another's payments, which costs a little time and does no harm. */
static bool pay(uint64_t blocks_on_credit) {
    if (!coretrace_may_read_counter()) return false;
    uint64_t now = coretrace_ticks(), paid = __atomic_load_n(&paid_until, __ATOMIC_RELAXED);
    uint32_t epoch_now = 1 + (uint32_t)(now / ticks_per_epoch % UINT8_MAX);
    if (epoch != epoch_now) __atomic_store_n(&epoch, epoch_now, __ATOMIC_RELAXED);
    if (paid > now && (paid - now) / ticks_per_block >= blocks_on_credit) return false;
    __atomic_store_n(&paid_until, (paid > now ? paid : now) + ticks_per_block, __ATOMIC_RELAXED);
    return true;
}

/* For a site that has made `count` allocations in this epoch, and is not hot yet. */
OUT_OF_LINE bool choose_by_count(uint16_t *entry, uint32_t count, struct coretrace_choice *choice) {
    bool is_new = *entry == 0, is_rare = count < RARE_BLOCKS;
    bool is_chosen = pay(is_new ? UINT64_MAX : is_rare ? pace.credit_for_rare : HOT_BLOCKS);
    __atomic_store_n(entry, (uint16_t)(epoch << 8 | (count + 1)), __ATOMIC_RELAXED);
    choice->is_wanted = is_chosen && is_rare;
    return is_chosen;
}

/* Intervals of random length keep a loop's samples from always falling on the same call. */
OUT_OF_LINE bool choose_sample(struct coretrace_local *local) {
    uint64_t chance = coretrace_may_read_counter() ? coretrace_hash(coretrace_ticks(), 32) : 0;
    local->allocations_until_sample = (int32_t)(pace.sample_interval / 2 + chance % pace.sample_interval);
    return pay(1);
}

/* `frame` is that of the function which stands in for the allocator's. */
bool coretrace_choose(size_t size, void *const *frame, struct coretrace_choice *choice) {
    const struct coretrace_guard_settings *settings = &coretrace_guard_settings;
    if (!__atomic_load_n(&is_choosing, __ATOMIC_RELAXED) || coretrace_is_in_fault_handler()) return false;
    const struct coretrace_thread_history *history = coretrace_history ? coretrace_own_history() : NULL;
    uint64_t caller = history && history->caller_of_new ? history->caller_of_new : caller_beyond_watchers(frame);
    *choice = (struct coretrace_choice){.caller = caller};
    if ((settings->counts_blocks | settings->rule_count) && is_asked_for(size, choice)) return choice->is_wanted = true;

    uint16_t *entry =
        &heat[coretrace_hash((caller | (history ? history->stack : 0)) + (size_range(size) << 32), HEAT_BITS)];
    uint32_t seen = __atomic_load_n(entry, __ATOMIC_RELAXED);
    uint32_t count = seen >> 8 == __atomic_load_n(&epoch, __ATOMIC_RELAXED) ? seen & UINT8_MAX : 0;
    if (count < HOT_BLOCKS && choose_by_count(entry, count, choice)) return true;
    if (settings->reach == CORETRACE_GUARD_ALL) return true;
    if (pace.unpaid_at_start > 0) return __atomic_sub_fetch(&pace.unpaid_at_start, 1, __ATOMIC_RELAXED) >= 0;
    struct coretrace_local *local = coretrace_local();
    return --local->allocations_until_sample <= 0 && choose_sample(local);
}
