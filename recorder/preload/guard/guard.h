/* The guard: it puts heap blocks next to pages that fault, and keeps freed ones out of reach. docs/why.md describes it.

   It takes no lock, so neither a fork nor a signal handler can find one held. Whatever it cannot do safely goes to the
   program's own allocator. */
#ifndef CORETRACE_GUARD_H
#define CORETRACE_GUARD_H

#include "../preload.h"

#pragma GCC visibility push(hidden)

#define CORETRACE_MAX_SITE_RULES 16
#define CORETRACE_TOLD_SITES 4

/* Blocks that are always guarded. A `module` of 0 matches every call. */
struct coretrace_site_rule {
    uint64_t module; /* 1 for the program, or the checksum of a library's file name up to its first dot. */
    uint64_t offset; /* Of the return address in that module. */
    uint64_t least_size, most_size;
};

enum coretrace_guard_reach { CORETRACE_GUARD_SOME, CORETRACE_GUARD_MANY, CORETRACE_GUARD_ALL };

/* CORETRACE_GUARD has these words in hex, in this order. src/launch/record/guard.rs writes it. */
struct coretrace_guard_settings {
    uint64_t reach;
    uint64_t guards_start; /* Whether a block starts at a page that faults. Otherwise it ends at one. */
    uint64_t counts_blocks;
    uint64_t program; /* The checksum of the path of the one program to guard, or 0 for all. */
    /* The supervisor is told of these sites' blocks, from the ordinal `first` up to `end`. */
    struct coretrace_told_site {
        uint64_t site, first, end;
    } told[CORETRACE_TOLD_SITES];
    uint64_t rule_count;
    struct coretrace_site_rule rules[CORETRACE_MAX_SITE_RULES];
};

/* What is decided about one allocation. */
struct coretrace_choice {
    uint64_t caller;
    uint32_t site, ordinal;
    bool is_wanted, is_told;
};

/* guard_slots.c */
extern struct coretrace_guard_settings coretrace_guard_settings;
extern struct coretrace_guard_table coretrace_guard_table;
extern uint64_t coretrace_slots_start, coretrace_slots_size;
bool coretrace_start_slots(void);
struct coretrace_guarded_block *coretrace_block_of_slot(uint64_t address);
struct coretrace_guarded_block *coretrace_open_slot(uint64_t size, bool is_wanted);
void coretrace_close_slot(struct coretrace_guarded_block *block);

/* guard_choice.c */
void coretrace_start_choosing(void);
void coretrace_stop_choosing(void);
bool coretrace_choose(size_t size, void *const *frame, struct coretrace_choice *choice);

/* guard_blocks.c */
void *coretrace_guard_allocate(size_t size, size_t alignment, bool is_zeroed, const struct coretrace_choice *choice);
void coretrace_guard_check(struct coretrace_guarded_block *block, const void *pointer);
void coretrace_guard_release(struct coretrace_guarded_block *block, const void *pointer, bool is_reallocated);
void coretrace_guard_check_all(void *unused);
void coretrace_guard_note_fault(const siginfo_t *info, const ucontext_t *context);

/* guard_calls.c. The list ends with a null name, and begins with the functions that every allocator has. */
#define CORETRACE_ESSENTIAL_GUARD_CALLS 4
extern const struct coretrace_import coretrace_guard_calls[];

/* guard_interposition.c */
enum coretrace_guard_refusal coretrace_interpose_guard(void);
bool coretrace_uses_allocators_own_names(const struct dl_phdr_info *module);

/* guard_start.c */
void coretrace_start_guard(char **environment);
void coretrace_fit_guard_to(const struct dl_phdr_info *opened);

#pragma GCC visibility pop

/* The record of the slot that holds the address, or null if the address is none of the guard's. */
ALWAYS_INLINE struct coretrace_guarded_block *coretrace_guarded(const void *address) {
    if (__builtin_expect((uintptr_t)address - coretrace_slots_start >= coretrace_slots_size, 1)) return NULL;
    return coretrace_block_of_slot((uintptr_t)address);
}

#endif
