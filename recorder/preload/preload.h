/* The library that `coretrace record` preloads: the runtime, with a way of its own to intercept calls.

   It rewrites the entries and exits of functions in memory, by plans that the planner has cached, and it points
   modules' import slots at the wrappers that `coretrace cc` would have linked. It exports nothing that a program
   uses. */
#ifndef CORETRACE_PRELOAD_H
#define CORETRACE_PRELOAD_H

#include "../history/history.h"
#include "../intercept/intercept.h"
#include "plan.h"

#include <ucontext.h>

/* The library is linked against nothing, so the variables that it shares with glibc are weak references. */
#pragma weak _r_debug
#pragma weak environ

#pragma GCC visibility push(hidden)

/* gdb's `struct jit_code_entry`. */
struct coretrace_debugger_file {
    struct coretrace_debugger_file *next, *previous;
    const char *start;
    uint64_t size;
};

/* A module that the loader has mapped. The slot is free while `headers` is null. */
struct coretrace_loaded {
    struct coretrace_switcher switcher; /* First, so that a switcher leads to its module. */
    const char *path;
    const Elf64_Phdr *headers;
    uint64_t bias, start, end;
    struct coretrace_plan *plan; /* Null unless its code has been patched. */
    uint64_t plan_size;
    uint8_t *states; /* An enum coretrace_patch_state for each of the plan's functions. */
    struct coretrace_module *listed;
    struct coretrace_debugger_file debugger_file;
    uint16_t header_count;
    bool is_prepared, is_present;
};

enum coretrace_patch_state {
    PATCH_ABSENT, /* The function's code was not what the plan expected. */
    PATCH_ON,
    PATCH_BYPASSED, /* Its jumps lead to the copies without hooks. */
    PATCH_REMOVED,  /* Its original bytes are back. */
};

#define PLAN_TABLE(plan, name, type) ((const type *)((const char *)(plan) + (plan)->name.offset))

/* FNV-1a, as a plan's sites have it. */
static inline uint32_t coretrace_checksum(const uint8_t *bytes, size_t size) {
    uint32_t checksum = 0x811c9dc5;
    for (size_t at = 0; at < size; at++) checksum = (checksum ^ bytes[at]) * 0x01000193;
    return checksum;
}

/* libc.c. With strings.c, it defines every standard function that the library may call. */
bool coretrace_find_libc(void);
void coretrace_find_thread_library(void);
extern void (*coretrace_libcs_sigaction)(void);

/* loaded.c */
extern struct coretrace_loaded coretrace_loaded[CORETRACE_MAX_MODULES];
extern uint32_t coretrace_loaded_count; /* The slots from here on have never been taken. */
extern bool coretrace_is_unloading, coretrace_may_have_threads, coretrace_may_have_unseen_filter;
#define FOR_EACH_LOADED(module)                                                                                       \
    for (struct coretrace_loaded * (module) = coretrace_loaded; (module) < coretrace_loaded + coretrace_loaded_count; \
         (module)++)
bool coretrace_has_other_threads(void);
bool coretrace_protect_code(const struct coretrace_loaded *module, bool is_writable);
bool coretrace_is_large(const struct coretrace_loaded *module);
bool coretrace_is_as_loaded(const struct coretrace_loaded *module);
bool coretrace_open_if_as_loaded(const struct coretrace_loaded *module, bool *may_be_open);

/* planner.c */
void coretrace_allow_progress(char **environment);
uint64_t coretrace_hash_of_limits(void);
bool coretrace_run_planner(char *planner, long module_file, char *plan_path);

/* plans.c */
#define OWN_PATH_ROOM (PATH_ROOM / 2) /* The other half is for a plan's name. */
extern char coretrace_own_path[OWN_PATH_ROOM];
void coretrace_find_own_folder(char **environment);
long coretrace_open_plan(const struct dl_phdr_info *module, bool is_whole, struct coretrace_plan *header);

/* choice.c */
enum coretrace_treatment {
    CORETRACE_CHOSEN,
    CORETRACE_SKETCHED,   /* It is not patched, and only the sketch of its plan is read. */
    CORETRACE_TOO_COSTLY, /* The same, and the report says so. */
    CORETRACE_UNWANTED,
};
const char *coretrace_name_of(const struct dl_phdr_info *module);
void coretrace_judge_process(char **environment);
bool coretrace_needs_plans(void);
bool coretrace_is_beneath_program(const struct dl_phdr_info *module); /* This library, the loader or the vDSO. */
bool coretrace_is_command(void);
bool coretrace_is_program_installed(void);
void coretrace_choose_none(void);
/* A plug-in is a module that dlopen loads. Call this only once for each library, since a chosen one uses up part of
   the allowance that the libraries share. */
enum coretrace_treatment coretrace_allot_treatment(const struct dl_phdr_info *module, bool is_plug_in);

/* places.c */
struct coretrace_place {
    struct coretrace_loaded *module;
    uint64_t address; /* Of the instruction in the module. */
    uint64_t lowered; /* By how much the stack pointer is below what it would be there. */
};
bool coretrace_find_place(uint64_t pc, struct coretrace_place *place);
const struct coretrace_plan_site *coretrace_site_at(const struct coretrace_loaded *module, uint64_t address);
uint64_t coretrace_copy_of(uint64_t pc);

/* handlers.c */
int coretrace_shimmed_sigaction(int signo, const struct sigaction *action, struct sigaction *old);
sighandler_t coretrace_shimmed_signal(int signo, sighandler_t handler, sighandler_t (*install)(int, sighandler_t));
bool coretrace_sees_every_handler(void);
/* Puts a handler that libc has installed for itself behind a shim. Returns false if there is none yet. */
bool coretrace_shim_installed_handler(int signo);
void coretrace_fault_in_true_place(ucontext_t *context);

/* announcements.c */
void coretrace_announce_start(char **environment);
void coretrace_announce_modules(void);

/* debuggers.c */
void coretrace_tell_debuggers(struct coretrace_loaded *module);
void coretrace_untell_debuggers(struct coretrace_loaded *module);

/* patches.c */
enum coretrace_verdict coretrace_patch(struct coretrace_loaded *module, long file, const struct coretrace_plan *header);
void coretrace_forget_patches(struct coretrace_loaded *module);
void coretrace_expect_threads(void);
uint64_t coretrace_island_to(const struct coretrace_loaded *module, uint64_t target);

/* call_sites.c */
void coretrace_reroute_calls(const struct coretrace_loaded *module, const uint64_t *slot, uint64_t watcher);

/* skip_patched.c */
void coretrace_skip_patched_functions(struct coretrace_loaded *module);

/* children.c */
extern const struct coretrace_import coretrace_child_imports[];
void coretrace_drop_from_environment(char **variables);
void coretrace_watch_children(char **variables);

/* unwatched.c */
enum coretrace_preloading { CORETRACE_PRELOADED, CORETRACE_NOT_LISTED, CORETRACE_OUT_OF_REACH };
void coretrace_note_child(char *const *variables, enum coretrace_preloading preloading);
/* cancellation.c */
extern const struct coretrace_import coretrace_cancellation_imports[];

/* watched_threads.c */
extern const struct coretrace_import coretrace_watched_thread_imports[];

/* kills.c */
extern const struct coretrace_import coretrace_kill_imports[];

/* panics.c */
extern const struct coretrace_import coretrace_panic_imports[];

/* imports.c */
void coretrace_redirect_imports(const struct coretrace_loaded *module, const struct dl_phdr_info *info,
                                bool is_from_start_up);

/* loader.c */
void coretrace_prepare_modules(void);

#pragma GCC visibility pop

#endif
