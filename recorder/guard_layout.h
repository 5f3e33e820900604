/* What the guard keeps of heap blocks. The process block's `guard_offset` leads to its notes, which are all that a ring
   file has. They point to a table of rows, each an array of slots of one size with an array of their records.
   As in layout.h, fields may be appended, and none may move or change its meaning. */
#ifndef CORETRACE_GUARD_LAYOUT_H
#define CORETRACE_GUARD_LAYOUT_H

#include <stdint.h>

/* What a new block holds, and what the bytes on each side of it hold. Neither makes a pointer that can be followed. */
#define CORETRACE_UNSET_BYTE 0xc7
#define CORETRACE_SLACK_BYTE 0x9d
/* How many bytes on each side of a block are filled, as far as its pages reach. */
#define CORETRACE_SLACK_SIZE 256

#define CORETRACE_GUARD_CALL_WORDS 119

/* An allocation or a release, with the top of its stack. */
struct coretrace_guard_call {
    uint64_t ticks;
    uint64_t pc; /* A return address in the guard. The next two fields are the registers there. */
    uint64_t sp; /* Where `words` lay. */
    uint64_t frame_pointer;
    uint32_t tid;
    uint32_t count;
    uint64_t words[CORETRACE_GUARD_CALL_WORDS]; /* A word that cannot be an address is 0. */
};

enum coretrace_block_state {
    CORETRACE_SLOT_VACANT,
    CORETRACE_BLOCK_CHANGING,
    CORETRACE_BLOCK_LIVE,
    CORETRACE_BLOCK_FREED
};

/* The latest block of one slot. */
struct coretrace_guarded_block {
    uint64_t address;
    uint64_t size;
    uint64_t pages_start; /* The pages that hold the block. The rest of the slot faults. */
    uint64_t pages_end;
    uint64_t caller; /* The return address of the allocation. */
    uint32_t state;
    uint32_t uses;    /* How many blocks the slot has held. */
    uint32_t site;    /* A hash of the call and the size, which is the same in every run. */
    uint32_t ordinal; /* How many blocks that site had allocated before, if they are counted. */
    uint8_t is_zeroed;
    uint8_t is_reallocated; /* Whether realloc released it. */
    uint8_t is_wanted;      /* Whether its site is rare or was asked for. Its slot is then reused last. */
    uint8_t reserved[5];
    struct coretrace_guard_call allocated;
    struct coretrace_guard_call released;
};

/* A row of slots of one size. Each has a gap of pages that fault, room for a block, and another gap. */
struct coretrace_slot_row {
    uint64_t start;
    uint64_t slot_size;
    uint64_t gap_size;
    uint64_t blocks; /* The address of a coretrace_guarded_block for each slot. */
    uint32_t used;

    /* Not read from outside. */
    uint32_t mapped, capacity, freed, next_to_reuse, is_growing;
};

#define CORETRACE_SLOT_ROWS 19
#define CORETRACE_SITE_BITS 16

struct coretrace_guard_table {
    uint64_t site_counts; /* The address of a uint32_t for each site, or 0 if allocations are not counted. */
    uint32_t row_count;
    uint32_t has_run_out; /* Whether a block that should have been guarded found no slot. */
    struct coretrace_slot_row rows[CORETRACE_SLOT_ROWS];
};

enum coretrace_guard_error {
    CORETRACE_NO_GUARD_ERROR,
    CORETRACE_GUARD_FAULT,
    CORETRACE_SLACK_CHANGED,
    CORETRACE_RELEASED_TWICE,
    CORETRACE_RELEASED_INSIDE,
};

/* Why no block is guarded, though the guard was asked for. */
enum coretrace_guard_refusal {
    CORETRACE_NO_REFUSAL,
    CORETRACE_ALLOCATOR_IS_BUILT_IN,
    CORETRACE_ALLOCATOR_IS_USED_BY_NAME,
    CORETRACE_STARTED_LATE,
    CORETRACE_SYSTEM_FORBIDS,
};

/* The guard's part of the registry. It has a copy of the block that ended the process, for a ring file. */
struct coretrace_guard_notes {
    uint64_t table; /* The address of the coretrace_guard_table, or 0 if there is no guard. */
    uint32_t refusal;
    uint32_t error;
    uint64_t address;  /* That faulted, was changed, or was released. */
    uint64_t is_write; /* For a fault: 1 for a write, 0 for a read, and 2 if the CPU does not tell. */
    struct coretrace_guarded_block block;
};

_Static_assert(sizeof(struct coretrace_guarded_block) == 2048, "guarded block");

#endif
