/* CORETRACE_BUDGET: chooses the functions to switch off when a thread has spent its calls, and switches them all on
   again from time to time, to see whether they have cooled. */
#include "owner.h"

#include <sys/mman.h>

/* What an entry and an exit cost together on the slow path in a real program, where they find the caches cold. */
#define NS_PER_CALL 200
#define PROBES_PER_SECOND 4
/* A probe switches every function on again. Finding a hot one anew then costs calls and a switch, so each function that
   is switched off delays the next probe. */
#define PROBE_DELAY_MS_PER_FUNCTION 2
#define MOST_SECONDS_TO_PROBE 2

/* The choice rests on a thread's newest events. Where no function stands out among them, the next sample is larger. */
#define LEAST_SAMPLE 4096
#define MOST_DOUBLINGS 4
/* A function with fewer calls in the sample is rare, and always stays on. */
#define LEAST_HOT_CALLS 8

#define TALLY_BITS 12
#define MOST_TALLIES (3 << (TALLY_BITS - 2))

struct tallies {
    uint32_t count;
    uint16_t used[MOST_TALLIES];
    struct tally {
        uint64_t address;
        uint64_t calls;
    } slots[1 << TALLY_BITS];
};

static struct tallies *tallies;

void coretrace_start_budget(void) {
    if (!coretrace_settings.budget_ppm) return;
    struct memory {
        struct coretrace_budget budget;
        struct tallies tallies;
    } *memory = coretrace_map(NULL, sizeof *memory, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!memory) {
        coretrace_process->problems |= CORETRACE_BAD_BUDGET;
        return;
    }
    uint64_t ticks_per_second = coretrace_process->clocks[coretrace_process->current_clock & 1].ticks_per_second;
    memory->budget.ticks_per_call = ticks_per_second * NS_PER_CALL / 1000 / coretrace_settings.budget_ppm + 1;
    memory->budget.probe_ticks = UINT64_MAX;
    tallies = &memory->tallies;
    coretrace_settings.budget = coretrace_budget = &memory->budget;
    coretrace_process->budget_ppm = coretrace_settings.budget_ppm;
    coretrace_process->switched_offset = offsetof(struct coretrace_process, switched);
    coretrace_process->switched_size = sizeof(struct coretrace_switched);
}

static struct tally *tally_at(uint32_t index) { return &tallies->slots[tallies->used[index]]; }

static void add_call(uint64_t address) {
    uint64_t slot = coretrace_hash(address, TALLY_BITS);
    while (tallies->slots[slot].calls && tallies->slots[slot].address != address) slot = (slot + 1) % (1 << TALLY_BITS);
    if (!tallies->slots[slot].calls) {
        if (tallies->count == MOST_TALLIES) return;
        tallies->used[tallies->count++] = (uint16_t)slot;
        tallies->slots[slot].address = address;
    }
    tallies->slots[slot].calls++;
}

/* Counts the entries among the thread's newest events, and returns the time that they had to earn their calls. */
static uint64_t take_sample(const struct coretrace_thread *thread, uint64_t events, uint64_t ticks) {
    for (; tallies->count; tallies->count--) tally_at(tallies->count - 1)->calls = 0;
    uint64_t span = 0;
    uint64_t bytes = coretrace_least(coretrace_least(events * CORETRACE_EVENT_SIZE, thread->ring_size),
                                     thread->written - thread->kept_from);
    for (uint64_t back = CORETRACE_EVENT_SIZE; back <= bytes; back += CORETRACE_EVENT_SIZE) {
        const struct coretrace_event *event =
            &thread->ring[((thread->written - back) & thread->mask) / CORETRACE_EVENT_SIZE];
        if (event->word >> CORETRACE_KIND_SHIFT != CORETRACE_ENTER || !event->word) continue;
        add_call(coretrace_address_in(event->word));
        span += coretrace_earning_ticks(thread, event->ticks, ticks);
        ticks = event->ticks;
    }
    /* Another thread may have switched some of them off meanwhile. */
    for (uint32_t index = 0; index < tallies->count; index++) {
        if (coretrace_is_switched_off(tally_at(index)->address)) tally_at(index)->calls = 0;
    }
    return span;
}

static uint64_t calls_of_those_below(uint64_t calls) {
    uint64_t sum = 0;
    for (uint32_t index = 0; index < tallies->count; index++)
        sum += tally_at(index)->calls < calls ? tally_at(index)->calls : 0;
    return sum;
}

/* The greatest count such that the functions with fewer calls have no more than `allowed` together. */
static uint64_t least_calls_to_switch_off(uint64_t allowed, uint64_t events) {
    uint64_t low = LEAST_HOT_CALLS, high = events + 1;
    while (low < high) {
        uint64_t middle = (low + high + 1) / 2;
        if (calls_of_those_below(middle) <= allowed)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

static void put_off_probe(uint64_t functions, uint64_t ticks, uint64_t ticks_per_second) {
    static uint64_t latest;
    uint64_t probe = coretrace_budget->probe_ticks;
    if (probe == UINT64_MAX) {
        probe = ticks + ticks_per_second / PROBES_PER_SECOND;
        latest = ticks + ticks_per_second * MOST_SECONDS_TO_PROBE;
    }
    uint64_t later = coretrace_least(probe + functions * PROBE_DELAY_MS_PER_FUNCTION * ticks_per_second / 1000, latest);
    __atomic_store_n(&coretrace_budget->probe_ticks, later > probe ? later : probe, __ATOMIC_RELAXED);
}

/* Switches the hottest functions off, until those that stay on would use half of the budget. The other half pays for
   bursts, and for finding the hot functions again after a probe. */
static void switch_off_hottest(struct coretrace_thread *thread, uint64_t ticks) {
    uint64_t events = (uint64_t)LEAST_SAMPLE << coretrace_least(thread->sample_doublings, MOST_DOUBLINGS);
    uint64_t span = take_sample(thread, events, ticks);
    uint64_t least = least_calls_to_switch_off(span / coretrace_budget->ticks_per_call / 2, events);
    uint64_t switched = 0;
    for (uint32_t index = 0; index < tallies->count; index++) {
        uint64_t address = tally_at(index)->address;
        if (tally_at(index)->calls < least || !coretrace_plan_to_switch_off(address, ticks)) continue;
        switched++;
        if (coretrace_is_in_inherited_module(address)) coretrace_teach_parent(address);
    }
    if (switched) {
        coretrace_switch_off_as_planned();
        put_off_probe(switched, ticks, thread->ticks_per_second);
    }
    thread->sample_doublings = switched ? 0 : (uint8_t)coretrace_least(thread->sample_doublings + 1, MOST_DOUBLINGS);
    thread->calls_left = (LEAST_SAMPLE << thread->sample_doublings) / 4;
}

void coretrace_keep_budget(struct coretrace_thread *thread) {
    if (coretrace_holds_lock() || coretrace_is_cut_off) return;
    uint64_t saved;
    coretrace_lock_process(&saved);
    uint64_t ticks = coretrace_ticks();
    if (ticks >= coretrace_budget->probe_ticks) {
        bool are_all_on = coretrace_switch_on();
        __atomic_store_n(&coretrace_budget->probe_ticks,
                         are_all_on ? UINT64_MAX : ticks + thread->ticks_per_second / PROBES_PER_SECOND,
                         __ATOMIC_RELAXED);
        if (thread->calls_left < LEAST_SAMPLE / 2) thread->calls_left = LEAST_SAMPLE / 2;
    } else if (thread->calls_left < 0 && !coretrace_is_cut_off) {
        switch_off_hottest(thread, ticks);
    }
    coretrace_unlock(&saved);
}

static void before_fork(void) {
    const struct coretrace_thread *thread = coretrace_is_in_fault_handler() ? NULL : coretrace_known_thread();
    if (!thread || !coretrace_has_switchers() || coretrace_holds_lock() || !coretrace_may_read_counter()) return;
    uint64_t saved;
    coretrace_lock_process(&saved);
    uint64_t ticks = coretrace_ticks(), switched = coretrace_is_cut_off ? 0 : coretrace_learn_from_children(ticks);
    if (switched) {
        coretrace_switch_off_as_planned();
        put_off_probe(switched, ticks, thread->ticks_per_second);
    }
    coretrace_unlock(&saved);
}

void coretrace_keep_budget_across_forks(void) {
    if (coretrace_budget) pthread_atfork(before_fork, NULL, NULL);
}

void coretrace_list_switcher(struct coretrace_switcher *switcher, bool is_listed) {
    if (!coretrace_budget) return;
    uint64_t saved;
    coretrace_lock_process(&saved);
    coretrace_set_listed(switcher, is_listed);
    coretrace_unlock(&saved);
}
