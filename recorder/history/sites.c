/* Works out the site of a watched call, which is its open calls and its time, as cheaply as possible. */
#include "history.h"

#define STACK_BITS 14
#define STACK_PROBES 8
/* A thread is in a hot loop after this many readings in a row with under 2 µs for each call. */
#define QUICK_READINGS 8
#define QUICK_CALLS_PER_SECOND_SHIFT 19
#define CALLS_PER_READING 64

_Static_assert(CORETRACE_STACKS == 1 << STACK_BITS, "stacks");

struct coretrace_process_history *coretrace_history;

/* Returns the new stack's index, or 0 if the table is full. */
static uint16_t add_stack(const struct coretrace_frame *top, uint64_t count, uint64_t hash) {
    if (__atomic_load_n(&coretrace_history->stack_count, __ATOMIC_RELAXED) >= CORETRACE_STACKS) return 0;
    uint32_t index = __atomic_add_fetch(&coretrace_history->stack_count, 1, __ATOMIC_RELAXED);
    if (index >= CORETRACE_STACKS) return 0;
    struct coretrace_stack *stack = &coretrace_history->stacks[index];
    stack->hash = hash;
    for (uint64_t i = 0; i < count; i++) stack->functions[i] = coretrace_address_in((top - i)->word);
    return (uint16_t)index;
}

/* The index of the innermost open calls in the process's table, or 0 if that has no room. A slot is never reused,
   so an index stays true. */
static uint64_t intern_stack(const struct coretrace_thread *thread) {
    uint64_t depth = coretrace_depth(thread);
    if (depth > CORETRACE_MAX_DEPTH) return 0;
    /* Leave out the innermost calls that may return without an event. They would be blamed for what their callers do
       afterwards. */
    while (depth > 0 && coretrace_may_end_unseen(&thread->frames[depth])) depth--;
    if (depth == 0) return 0;
    const struct coretrace_frame *top = &thread->frames[depth];
    uint64_t count = depth < CORETRACE_STACK_DEPTH ? depth : CORETRACE_STACK_DEPTH, hash = 0;
    for (uint64_t i = 0; i < count; i++)
        hash = ((hash << 5 | hash >> 59) ^ coretrace_address_in((top - i)->word)) * 0x517cc1b727220a95ULL;
    hash |= 1;
    for (uint64_t probe = 0; probe < STACK_PROBES; probe++) {
        uint16_t *place = &coretrace_history->stack_by_hash[((hash >> (64 - STACK_BITS)) + probe) % CORETRACE_STACKS];
        uint16_t index = __atomic_load_n(place, __ATOMIC_ACQUIRE) % CORETRACE_STACKS;
        if (index && coretrace_history->stacks[index].hash == hash) return index;
        if (index) continue;
        /* If another thread takes the place too, one of the two stacks is merely added again later. */
        index = add_stack(top, count, hash);
        __atomic_store_n(place, index, __ATOMIC_RELEASE);
        return index;
    }
    return 0;
}

/* Starts a thread's history afresh. Its block is new, or was copied without the history, or last belonged to another
   thread. */
static void begin(const struct coretrace_thread *thread, struct coretrace_thread_history *history) {
    /* Volatile, so that this does not become a call of memset, which the program may have replaced. */
    volatile uint64_t *words = (volatile uint64_t *)history;
    for (size_t i = 0; i < offsetof(struct coretrace_thread_history, holds) / sizeof *words; i++) words[i] = 0;
    history->since_ticks = coretrace_ticks();
    history->started_ticks = thread->started_ticks;
}

static void raise_estimate(struct coretrace_pace *pace, uint64_t ticks) {
    if (ticks > pace->estimate) pace->estimate = ticks | CORETRACE_IS_ESTIMATE;
}

/* Only the clock can order one thread's release and another's allocation of the same address. */
static bool has_company(const struct coretrace_thread *thread) {
    return thread->next || coretrace_process->threads != thread;
}

/* Catches up with the events that the thread has written. Returns whether its history can be kept. */
bool coretrace_follow_thread(struct coretrace_thread *thread) {
    struct coretrace_thread_history *history = coretrace_history_of(thread);
    if (thread->is_ignored) return false;
    if (history->started_ticks != thread->started_ticks) begin(thread, history);
    if (has_company(thread)) history->heap_pace.countdown = 0;
    coretrace_notice_switches(thread);
    bool has_jumped = coretrace_settle_jumps(thread);
    const struct coretrace_frame *top = &thread->frames[coretrace_depth(thread)];
    history->jump_returns_to = has_jumped ? top->return_address : UINT64_MAX;
    history->after_jump = coretrace_address_in(top->word) + top->jump_offset + 1;
    history->stack = intern_stack(thread) << CORETRACE_TAG_SHIFT;
    /* During a pause, and after a tail call, the open calls change without an event. */
    history->written = thread->is_paused || has_jumped ? 0 : thread->written + 1;
    if (!thread->written) return true;
    uint64_t ticks =
        thread->ring[((thread->written - CORETRACE_EVENT_SIZE) & thread->mask) / CORETRACE_EVENT_SIZE].ticks;
    raise_estimate(&history->heap_pace, ticks);
    raise_estimate(&history->lock_pace, ticks);
    return true;
}

/* Reads the clock, and decides how many calls may follow without a reading. */
uint64_t coretrace_read_pace(struct coretrace_thread_history *history, struct coretrace_pace *pace) {
    const struct coretrace_thread *thread = coretrace_known_thread();
    uint64_t ticks = coretrace_ticks() & ~CORETRACE_IS_ESTIMATE;
    uint64_t calls = pace->quick_readings < QUICK_READINGS ? 1 : CALLS_PER_READING;
    bool needs_order = pace == &history->heap_pace && has_company(thread);
    bool is_quick =
        !needs_order && ticks - pace->read_ticks < calls * (thread->ticks_per_second >> QUICK_CALLS_PER_SECOND_SHIFT);
    pace->quick_readings = is_quick ? pace->quick_readings + (calls == 1) : 0;
    pace->countdown = pace->quick_readings < QUICK_READINGS ? 1 : CALLS_PER_READING;
    pace->read_ticks = ticks;
    pace->estimate = ticks | CORETRACE_IS_ESTIMATE;
    return ticks;
}
