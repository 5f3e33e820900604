/* History: who allocated, freed, locked, signalled, threw and unmapped, and which library calls failed.

   Nothing here changes how a program is linked. At start-up, redirect.c points the slots through which modules
   call these functions at watchers, which take a note and call what the slot would have led to. A watcher makes no
   system call, takes no lock, leaves errno alone and never gives a thread its block. */
#ifndef CORETRACE_HISTORY_H
#define CORETRACE_HISTORY_H

#include "../runtime/events/events.h"

#include "../history_layout.h"

#include <link.h>

#pragma GCC visibility push(hidden)

enum coretrace_import_rule {
    CORETRACE_ANY_DEFINITION, /* The name is reserved, so whatever defines it has the standard's arguments. */
    CORETRACE_ALLOCATES,      /* As ANY_DEFINITION, and the heap's history is incomplete without it. */
    CORETRACE_ALLOCATOR_ONLY, /* It allocates if it is defined beside malloc. Elsewhere the name may mean anything. */
    CORETRACE_LIBC_ONLY,      /* Outside the C library, the name may mean anything. */
    /* As LIBC_ONLY, and only in this copy's module, since the function acts on the module that calls it. */
    CORETRACE_OWN_CALLS_ONLY,
    /* As LIBC_ONLY, and the program may come to harm if a call is missed. So in a module without a recorder, the slots
       that hold the function's address are redirected too: Rust and `-fno-plt` call through those. */
    CORETRACE_MUST_BE_SEEN,
    CORETRACE_UNWRAPPED_ONLY, /* As MUST_BE_SEEN, and only in a module that has no wrapper for it. */
    CORETRACE_SETS_HANDLERS,  /* As UNWRAPPED_ONLY, and a missed call would show the recorder's signal handler. */
};

/* A list of these ends with a null name. A watcher forwards to one function, so a name that glibc defines differently
   in two versions is listed twice in a row, with a watcher for each. */
struct coretrace_import {
    const char *name;
    void (*watcher)(void);
    void (**real)(void);
    enum coretrace_import_rule rule;
};

struct coretrace_definition {
    uint64_t address; /* 0 if there is no definition, or if only the loader can resolve it, as with an ifunc. */
    const Elf64_Phdr *module;
    bool is_in_libc;
    bool has_rival; /* A later module defines it too. */
};

/* definitions.c */
struct coretrace_definition coretrace_find_definition(const char *name, uint32_t version);

/* sites.c */
extern struct coretrace_process_history *coretrace_history;
bool coretrace_follow_thread(struct coretrace_thread *thread);
uint64_t coretrace_read_pace(struct coretrace_thread_history *history, struct coretrace_pace *pace);

/* entries.c */
struct coretrace_call {
    const char *function;
    uint64_t caller;
    const char *name;
    uint64_t address, length;
    int descriptor, error;
};
void coretrace_copy_end_of(volatile char *to, size_t room, const volatile char *from);
void coretrace_fill_call(volatile struct coretrace_library_call *entry, const struct coretrace_thread_history *history,
                         const struct coretrace_call *call);

/* stack_copies.c */
void coretrace_copy_stack_to(struct coretrace_stack_copy *table, const void *address, bool may_be_hot);

/* heap.c, locks.c, throws.c and library_calls.c */
extern const struct coretrace_import coretrace_heap_imports[], coretrace_lock_imports[], coretrace_throw_imports[],
    coretrace_library_imports[];
/* If set, it hears of each library that this module has opened. */
extern void (*coretrace_after_dlopen)(const struct link_map *library);
void coretrace_note_failure(const char *function, const char *name, uint64_t length, int error, uint64_t caller);

/* descriptors.c. Its functions leave errno alone, and take the error from it. */
extern const struct coretrace_import coretrace_descriptor_imports[];
int coretrace_note_opening(const char *function, int descriptor, uint64_t caller);
void coretrace_note_opening_of(const char *function, const void *handle, int descriptor, uint64_t caller);
int coretrace_close_noted(const char *function, int (*real)(uintptr_t), uintptr_t handle, int descriptor,
                          uint64_t caller);
void coretrace_note_descriptor_failure(const char *function, int descriptor, uint64_t caller);
int coretrace_descriptor_of_stream(const void *stream);
int coretrace_descriptor_of_folder(const void *folder);

/* untraced.c. Only its watchers may make system calls and take the lock, as the wrappers of the same functions do. */
extern const struct coretrace_import coretrace_runtime_imports[];
/* If set, it makes the execve and execveat that a program asks of `syscall`, by calling `real`. */
extern long (*coretrace_exec_by_syscall)(long (*real)(long, ...), long number, long *arguments);

/* slots.c */
struct coretrace_slots {
    const struct dl_phdr_info *module;
    uint64_t relro_start, relro_end;
    bool is_relro_open;
};
const Elf64_Phdr *coretrace_segment_at(const struct dl_phdr_info *module, uint64_t address);
struct coretrace_slots coretrace_slots_of(const struct dl_phdr_info *module);
bool coretrace_write_slot(struct coretrace_slots *slots, uint64_t *slot, uint64_t value);
void coretrace_close_slots(const struct coretrace_slots *slots);
uint8_t *coretrace_find_stub(const struct dl_phdr_info *module, size_t relocation_count, const uint64_t *slot);
bool coretrace_redirect_stub(const struct dl_phdr_info *module, uint8_t *jump, uint64_t target);

/* static_calls.c. The list ends with a null name, and is empty in a program that has a loader. */
extern const struct coretrace_static_call {
    const char *name;
    void (**slot)(void);
} coretrace_static_calls[];
bool coretrace_has_static_glibc_allocator(void);

/* redirect.c */
bool coretrace_start_history(bool in_every_module);
void coretrace_list_as_watched(const struct dl_phdr_info *module);

#define CORETRACE_MORE_IMPORTS 5

/* For the preloaded library, which meets modules one by one and has calls of its own to intercept. */
struct coretrace_redirection {
    /* Lists of imports that take precedence over the history's, and apply even if no history is kept. */
    const struct coretrace_import *more_imports[CORETRACE_MORE_IMPORTS];
    bool only_first_imports; /* For a module with a recorder: only the first two lists apply. */
    bool is_from_start_up;
    const uint32_t *called_slots; /* Slots for a function's address that the module only ever calls through. */
    uint32_t called_slot_count;
    /* For a slot that must keep the function's address: sends the calls through it to the watcher in another way. */
    void (*reroute_calls)(const void *context, const uint64_t *slot, uint64_t watcher);
    const void *context;
};
void coretrace_redirect_module(const struct dl_phdr_info *info, const struct coretrace_redirection *how);

#pragma GCC visibility pop

/* Assembly for a jump to where the variable `slot` points. */
#ifdef __x86_64__
#define JUMP_THROUGH(slot) "endbr64\njmp *" slot "(%rip)\n"
#else
#define JUMP_THROUGH(slot) "hint 34\nadrp x16, " slot "\nldr x16, [x16, :lo12:" slot "]\nbr x16\n"
#endif

/* Readers hide the frames of functions with this prefix. */
#define WATCHER(name) coretrace_watch_##name
#define REAL(name) ((__typeof__(&WATCHER(name)))real_##name)
#define RETURN_ADDRESS() ((uint64_t)(uintptr_t)__builtin_return_address(0))
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline))

/* Begins a watcher's definition. Its body calls the real function as REAL(name). */
#define WATCH(result, name, parameters) \
    static void (*real_##name)(void);   \
    static result WATCHER(name) parameters
#define IMPORT_AS(name, watched, rule) {name, (void (*)(void))WATCHER(watched), &real_##watched, rule}
#define IMPORT(name, rule) IMPORT_AS(#name, name, rule)

ALWAYS_INLINE struct coretrace_thread_history *coretrace_history_of(struct coretrace_thread *thread) {
    return (struct coretrace_thread_history *)((char *)thread + thread->history_offset);
}

/* The calling thread's history, or null if it keeps none. The open calls are looked up again only if the thread has
   written an event since the last time. Do not keep the result across the real call, from which a fiber may return on
   another thread. */
ALWAYS_INLINE struct coretrace_thread_history *coretrace_own_history(void) {
    if (coretrace_is_in_fault_handler()) return NULL;
    struct coretrace_thread *thread = coretrace_known_thread();
    if (__builtin_expect(!thread || !thread->history_offset, 0)) return NULL;
    struct coretrace_thread_history *history = coretrace_history_of(thread);
    if (__builtin_expect(history->written != thread->written + 1, 0) && !coretrace_follow_thread(thread)) return NULL;
    return history;
}

/* A tail call writes no event, but changes what the open calls say about the next watched call. */
IN_HOOK ALWAYS_INLINE void coretrace_forget_open_calls(struct coretrace_thread *thread) {
    if (thread->history_offset)
        ((struct coretrace_thread_history *)((char *)thread + thread->history_offset))->written = 0;
}

/* After a tail call, the return address names the caller's caller, so the place of the jump stands in for it. */
ALWAYS_INLINE uint64_t coretrace_callers(const struct coretrace_thread_history *history, uint64_t caller) {
    return ((uint32_t)caller == history->jump_returns_to ? history->after_jump : caller) | history->stack;
}

/* Reading the clock costs more than the rest of a note, so in a hot loop most calls go without. */
ALWAYS_INLINE struct coretrace_site coretrace_paced_site(struct coretrace_thread_history *history,
                                                         struct coretrace_pace *pace, uint64_t caller) {
    uint64_t ticks = __builtin_expect(--pace->countdown > 0, 1) ? pace->estimate : coretrace_read_pace(history, pace);
    return (struct coretrace_site){coretrace_callers(history, caller), ticks};
}

ALWAYS_INLINE struct coretrace_site coretrace_exact_site(const struct coretrace_thread_history *history,
                                                         uint64_t caller) {
    return (struct coretrace_site){coretrace_callers(history, caller), coretrace_ticks() & ~CORETRACE_IS_ESTIMATE};
}

ALWAYS_INLINE void coretrace_copy_stack(const void *address, bool may_be_hot) {
    coretrace_copy_stack_to(coretrace_history->stack_copies, address, may_be_hot);
}

ALWAYS_INLINE uint64_t coretrace_tagged(const void *address, uint64_t tag) {
    return coretrace_address_in((uintptr_t)address) | tag << CORETRACE_TAG_SHIFT;
}

/* The entry is cleared even if this thread keeps no history, or an older call would pass for the latest. */
ALWAYS_INLINE void coretrace_fill_object_call(volatile struct coretrace_object_call *entry, uint64_t object,
                                              uint64_t caller) {
    entry->object = 0;
    const struct coretrace_thread_history *history = coretrace_own_history();
    if (!history) return;
    entry->site = coretrace_exact_site(history, caller);
    entry->tid = coretrace_known_thread()->tid;
    entry->object = object;
}

/* Field by field, so that this does not become a call of memcpy, which the program may have replaced. */
ALWAYS_INLINE void coretrace_copy_object_call(volatile struct coretrace_object_call *to,
                                              const volatile struct coretrace_object_call *from) {
    to->object = 0;
    to->site.callers = from->site.callers;
    to->site.ticks = from->site.ticks;
    to->tid = from->tid;
    to->object = from->object;
}

/* Records this call as the object's latest signal or throw. */
ALWAYS_INLINE void coretrace_note_object_call(struct coretrace_object_call *table, const void *object,
                                              uint64_t caller) {
    uint64_t address = coretrace_tagged(object, 0);
    coretrace_fill_object_call(&table[coretrace_hash(address, CORETRACE_OBJECT_CALL_BITS)], address, caller);
}

#endif
