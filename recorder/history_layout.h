/* What the recorder keeps of the heap, locks and library calls.
   As in layout.h, fields may be appended, and none may move or change its meaning. */
#ifndef CORETRACE_HISTORY_LAYOUT_H
#define CORETRACE_HISTORY_LAYOUT_H

#include "layout.h"

#define CORETRACE_HISTORY_MAGIC 0x747369686374c0deULL

/* Each word that holds an address has it in its low 48 bits. */
#define CORETRACE_TAG_SHIFT 48
#define CORETRACE_HEAP_KIND_SHIFT 62
#define CORETRACE_IS_ESTIMATE 1ULL

/* Where a table is indexed by a hash of an address, that is the top bits of its product with 0x9e3779b97f4a7c15. */

/* Where and when the program made a call. After a tail call, one more than the jump's address stands in for the return
   address. */
struct coretrace_site {
    uint64_t callers; /* The return address, and in bits 48-61 the index of the traced calls that were open, or 0. */
    uint64_t ticks;   /* With CORETRACE_IS_ESTIMATE set, the call came at this time or later. */
};

#define CORETRACE_STACKS 16384
#define CORETRACE_STACK_DEPTH 7

struct coretrace_stack {
    uint64_t hash;                             /* 0 while the slot is free. A slot is never reused. */
    uint64_t functions[CORETRACE_STACK_DEPTH]; /* Innermost first. */
};

enum coretrace_heap_kind { CORETRACE_ALLOCATED, CORETRACE_FREED, CORETRACE_DELETED, CORETRACE_REALLOCATED };

/* A size from CORETRACE_LARGE_SIZE up is rounded down: that bit, a shift in bits 10-14, and the size's top ten bits. */
#define CORETRACE_LARGE_SIZE 0x8000

/* A release is written before the call, and an allocation after it. Among threads each has an exact time. */
struct coretrace_heap_event {
    uint64_t block;             /* The address, and an allocation's size in bits 48-63. */
    struct coretrace_site site; /* The top two bits of `callers` are the kind. */
};

enum coretrace_lock_kind {
    CORETRACE_MUTEX = 1,
    CORETRACE_READ_LOCK,
    CORETRACE_WRITE_LOCK,
    CORETRACE_CONDITION,
    CORETRACE_TIMED_CONDITION
};

struct coretrace_hold {
    uint64_t lock; /* The address, and the kind from bit 48. */
    struct coretrace_site site;
};

/* The last thing that happened to an object, in a table that is indexed by a hash of its address. */
struct coretrace_object_call {
    uint64_t object; /* 0 while the entry is being written. */
    struct coretrace_site site;
    uint32_t tid;
    uint32_t reserved;
};

#define CORETRACE_STACK_COPY_BITS 6
#define CORETRACE_STACK_COPY_WORDS 250

/* The top of a stack at a call on an object, in a table that is indexed by a hash of the object's address. */
struct coretrace_stack_copy {
    uint64_t object; /* 0 while the entry is being written. */
    uint64_t ticks;
    uint64_t pc; /* A return address in the watcher. The next two fields are the registers there. */
    uint64_t sp; /* Where `words` lay. */
    uint64_t frame_pointer;
    uint64_t count;
    uint64_t words[CORETRACE_STACK_COPY_WORDS]; /* A word that cannot be an address is 0. */
};

#define CORETRACE_NAME_ROOM 128

/* A library call that failed, or that changed what addresses mean. */
struct coretrace_library_call {
    struct coretrace_site site; /* Its ticks are 0 while the entry is being written. */
    uint64_t address;
    uint64_t length;
    uint32_t tid;
    int32_t error; /* 0 if the call succeeded, or does not set errno. */
    int32_t descriptor;
    char function[20];
    char name[CORETRACE_NAME_ROOM]; /* A path, or the name that was looked up. A long one keeps its end. */
};

#define CORETRACE_DESCRIPTOR_CALLS 1024
#define CORETRACE_DESCRIPTOR_FAILURES 16
#define CORETRACE_PANICS 16

/* A call that failed with EMFILE, or with EBADF for a descriptor that had been closed. */
struct coretrace_descriptor_failure {
    struct coretrace_library_call call;
    struct coretrace_object_call closing; /* Only for EBADF. */
};

/* How often one kind of call reads the clock. Not read from outside. */
struct coretrace_pace {
    uint64_t estimate;
    uint64_t read_ticks;
    int32_t countdown;
    uint32_t quick_readings;
};

/* Enough for 10,000 blocks to be allocated and freed after the one that matters. */
#define CORETRACE_HEAP_EVENTS 20480
#define CORETRACE_HOLDS 64
#define CORETRACE_RELEASE_BITS 6
#define CORETRACE_FAILURES 32

/* Part of a thread's block, at its `history_offset`. */
struct coretrace_thread_history {
    /* A copy of the thread's `started_ticks`. While the two differ, nothing else here is valid. */
    uint64_t started_ticks;
    uint32_t next_heap_event;
    uint32_t heap_laps;
    uint32_t hold_count;
    uint32_t failure_count;
    uint64_t awaited; /* The lock or condition that the thread is waiting for with no timeout, as in a hold. */

    /* Not read from outside. */
    uint64_t written; /* One more than the thread's `written` when `stack` was found. 0 forces a new look. */
    uint64_t stack;
    uint64_t deleting;      /* What operator delete was given, while it runs. */
    uint64_t caller_of_new; /* The return address of operator new, while it runs. */
    struct coretrace_pace heap_pace, lock_pace;
    uint64_t jump_returns_to; /* If the innermost call has made a tail call, the low half of its return address. */
    uint64_t after_jump;      /* The address that then stands in for the return address of that tail call. */

    _Alignas(128) struct coretrace_site wait_site; /* Where the thread began to wait for a condition. */
    uint64_t wait_mutex;  /* The thread has let go of it while it awaits the condition, with or without a deadline. */
    uint64_t since_ticks; /* Nothing is known of earlier times. */

    /* By a hash of the mutex: when the thread last unlocked it, or woke from a wait with it. */
    _Alignas(256) uint64_t release_ticks[1 << CORETRACE_RELEASE_BITS];
    struct coretrace_hold holds[CORETRACE_HOLDS];
    struct coretrace_library_call failures[CORETRACE_FAILURES];
    struct coretrace_heap_event heap[CORETRACE_HEAP_EVENTS];
};

#define CORETRACE_OBJECT_CALL_BITS 10
#define CORETRACE_CHANGES 256
#define CORETRACE_DESCRIPTORS 256

enum coretrace_allocator { CORETRACE_NO_ALLOCATOR, CORETRACE_GLIBC_ALLOCATOR, CORETRACE_OTHER_ALLOCATOR };

#define CORETRACE_WATCHED_MODULES 1024

/* A block of its own, which the registry's `history` points to. An older recorder's ends sooner, as its size shows. */
struct coretrace_process_history {
    struct coretrace_block_header header;
    uint64_t unmapping_count;
    uint64_t file_change_count;
    uint8_t allocator;
    uint8_t misses_allocations; /* Some code or some thread allocates where the recorder does not see it. */
    uint16_t watched_count;     /* Of `watched_modules`. 0 in coretrace 0.1, which kept no such list. */
    uint32_t stack_count;       /* Not read from outside. */

    _Alignas(64) struct coretrace_object_call signals[1 << CORETRACE_OBJECT_CALL_BITS]; /* By condition variable. */
    struct coretrace_object_call throws[1 << CORETRACE_OBJECT_CALL_BITS];               /* By exception object. */
    struct coretrace_library_call unmappings[CORETRACE_CHANGES];   /* munmap, mremap and dlclose. */
    struct coretrace_library_call file_changes[CORETRACE_CHANGES]; /* Files that were mapped or truncated. */
    struct coretrace_stack stacks[CORETRACE_STACKS];

    /* Not read from outside. The path that each descriptor was last opened with. */
    struct coretrace_descriptor {
        int32_t number;
        char path[CORETRACE_NAME_ROOM];
    } descriptors[CORETRACE_DESCRIPTORS];

    /* By exception or block. That of a failed allocation is under its return address XOR its tid. */
    struct coretrace_stack_copy stack_copies[1 << CORETRACE_STACK_COPY_BITS];

    /* The load bias of each module whose calls are watched. The history has none of any other module's calls. */
    uint64_t watched_modules[CORETRACE_WATCHED_MODULES];

    /* By descriptor, modulo the size. The object is one more than the number, with bit 48 set if the call closed it. */
    struct coretrace_object_call descriptor_calls[CORETRACE_DESCRIPTOR_CALLS];
    struct coretrace_descriptor_failure descriptor_failures[CORETRACE_DESCRIPTOR_FAILURES];
    /* The first of Rust's panics that began to unwind. The object is the panic's number from 1, and the key of
       its stack's copy. */
    struct coretrace_object_call panics[CORETRACE_PANICS];
    uint64_t panic_count;
    uint64_t descriptor_failure_count;
    struct coretrace_object_call fork; /* In a child: its parent's call of fork. The object is then 1. */
    uint64_t reserved[2];
    /* By block, for a sample of the allocations. The event of such a block has an exact time. */
    struct coretrace_stack_copy allocation_samples[1 << CORETRACE_STACK_COPY_BITS];

    /* Not read from outside. `stacks` is filled in order from 1, so that a short process touches few of its pages. */
    uint16_t stack_by_hash[CORETRACE_STACKS];
};

_Static_assert(sizeof(struct coretrace_library_call) == 192, "library call");
_Static_assert(sizeof(struct coretrace_thread_history) <= CORETRACE_HISTORY_SIZE, "thread history");
CORETRACE_FIELD_AT(coretrace_thread_history, written, CORETRACE_HISTORY_WRITTEN);
CORETRACE_FIELD_AT(coretrace_thread_history, wait_site, 128);
CORETRACE_FIELD_AT(coretrace_thread_history, release_ticks, 256);
CORETRACE_FIELD_AT(coretrace_process_history, signals, 64);

#endif
