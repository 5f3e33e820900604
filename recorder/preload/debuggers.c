/* Tells debuggers of each plan's unwind rules, through gdb's interface for JIT compilers. gdb finds the two symbols
   in each module's own symbol table. They are not exported, so a JIT compiler in the program keeps its own. */
#include "preload.h"

enum { NO_ACTION, FILE_ADDED, FILE_REMOVED };

__attribute__((used)) struct {
    uint32_t version, action;
    struct coretrace_debugger_file *changed, *first;
} __jit_debug_descriptor = {.version = 1};

/* A debugger has a breakpoint here. */
__attribute__((noinline, used)) void __jit_debug_register_code(void) { __asm__ volatile("" : : : "memory"); }

static void announce(struct coretrace_debugger_file *file, uint32_t action) {
    __jit_debug_descriptor.changed = file;
    __jit_debug_descriptor.action = action;
    __jit_debug_register_code();
    __jit_debug_descriptor.action = NO_ACTION;
}

/* The loader's lock guards the list. */
void coretrace_tell_debuggers(struct coretrace_loaded *module) {
    struct coretrace_debugger_file *file = &module->debugger_file, *next = __jit_debug_descriptor.first;
    *file = (struct coretrace_debugger_file){.next = next,
                                             .start = PLAN_TABLE(module->plan, debugger_file, char),
                                             .size = module->plan->debugger_file.count};
    if (next) next->previous = file;
    __jit_debug_descriptor.first = file;
    announce(file, FILE_ADDED);
}

void coretrace_untell_debuggers(struct coretrace_loaded *module) {
    struct coretrace_debugger_file *file = &module->debugger_file;
    if (file->next) file->next->previous = file->previous;
    if (file->previous)
        file->previous->next = file->next;
    else
        __jit_debug_descriptor.first = file->next;
    announce(file, FILE_REMOVED);
}
