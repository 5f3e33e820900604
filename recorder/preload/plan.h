/* A plan: what `coretrace record` has worked out for one module, as it is cached and as it lies in memory.
   The planner writes it, the preloaded library applies it, and a reader uses it to trace a trampoline back.

   An address here is one in the module's file, and an offset counts from the start of the plan. */
#ifndef CORETRACE_PLAN_H
#define CORETRACE_PLAN_H

/* Offsets in `struct coretrace_hook_data`, for the hooks' assembly. */
#define CORETRACE_HOOK_FUNCTION 8
#define CORETRACE_HOOK_RETURN_SLOT 16
#define CORETRACE_HOOK_IS_FROM_FRAME_POINTER 20

#ifndef __ASSEMBLER__
#include <stddef.h>
#include <stdint.h>

#define CORETRACE_PLAN_MAGIC 0x6e616c706374c0deULL
#define CORETRACE_PLAN_ISLANDS 32
#define CORETRACE_NO_SITE UINT32_MAX
#define CORETRACE_PLACE_OFFSET_BITS 27

struct coretrace_plan_table {
    uint32_t offset;
    uint32_t count;
};

struct coretrace_plan {
    uint64_t magic;
    uint32_t size;
    uint32_t verdict;               /* An enum coretrace_verdict. A module that is left alone has no tables. */
    uint64_t bias;                  /* The preloaded library fills in `bias`, the hooks and `islands`. */
    uint64_t entry_hook, exit_hook; /* The trampolines call through these. */
    /* The offsets of the 64-bit addresses that lead into the module, and into the plan itself. */
    struct coretrace_plan_table module_addresses, own_addresses;
    uint32_t function_counts[5]; /* By enum coretrace_fate. */
    uint32_t may_confine_itself; /* Its code installs a seccomp filter by a system call of its own. */
    struct coretrace_plan_table functions, sites, places;
    struct coretrace_plan_table distances; /* The offsets of the 32-bit distances from the plan to the module. */
    struct coretrace_plan_table slots; /* The addresses of the GOT slots that are only ever called through. Sorted. */
    struct coretrace_plan_table debugger_file;   /* The bytes of an ELF file with the trampolines' unwind rules. */
    uint8_t islands[CORETRACE_PLAN_ISLANDS][16]; /* Room for far jumps, which a near one in the module can reach. */
    struct coretrace_plan_table slot_calls;
};

/* A `call *slot(%rip)` or `jmp *slot(%rip)`, where the module also uses the slot's value. */
struct coretrace_plan_slot_call {
    uint32_t slot;
    uint32_t address;
};

/* Sorted by address. */
struct coretrace_plan_function {
    uint32_t address; /* As its events have it: its first byte, or the second if one of its exits is not patched. */
    uint32_t first_site;
};

/* A run of instructions that a jump replaces. Sorted by address.

   The jump is a near one to the trampoline, or a short one to a near one in padding. That padding has an entry too,
   with a `span` of 0 and its site's address as `jump_address`. */
struct coretrace_plan_site {
    uint32_t address;
    uint32_t jump_address;
    uint32_t trampoline;
    uint32_t next;     /* The same function's next site. */
    uint32_t checksum; /* FNV-1a of the bytes of `span`. */
    uint8_t span;      /* The bytes of the instructions that are moved. */
    uint8_t skip;      /* Added to the lowest byte of the near jump's distance, it leads to a copy without hooks. */
    uint8_t original[5];
    uint8_t reserved;
};

/* What a trampoline tells a hook. It lies among the instructions. */
struct __attribute__((packed)) coretrace_hook_data {
    uint64_t place;      /* The address of the module's instruction that comes next. */
    int32_t function;    /* The distance from `place` to the function's address as its events have it. */
    int32_t late_target; /* The same for the target of a tail call, if its hook comes after registers have changed. */
    int32_t return_slot; /* How far the return address lies above rsp, or above rbp. */
    uint8_t is_from_frame_pointer;
    uint8_t may_end_unseen; /* One of the function's exits has no hook. */
    uint8_t may_loop;       /* A loop in the function jumps back to its entry. */
    uint8_t is_tail_call;
};

/* Which of the module's instructions an instruction of a trampoline stands for. Sorted by offset. */
struct coretrace_plan_place {
    uint32_t offset; /* The top five bits say by how many words the trampoline has lowered the stack pointer. */
    uint32_t address;
};

#endif
#endif
