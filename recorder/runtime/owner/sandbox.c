/* What the recorder does before the program gives up rights: it takes note, so that it makes no forbidden call
   afterwards, and it takes out a handler that could no longer let the process die in the same way. */
#include "owner.h"

struct coretrace_sandbox coretrace_own_sandbox MOSTLY_UNUSED;

/* The kernel's struct sock_fprog. */
struct program {
    unsigned short length;
    const struct coretrace_instruction *code;
};

/* How to undo a note, should the kernel refuse the program's request. */
struct note {
    struct coretrace_instruction *heading;
    bool bans_all_calls;
    bool bans_counter;
};

/* Programs pass bad pointers on purpose, to learn what the kernel supports. */
static bool is_readable_program(const struct program *program) {
    if (!coretrace_is_readable(program) || !coretrace_is_readable(&program->code) || !program->length) return false;
    for (uint32_t at = 0; at < program->length; at += 4096 / sizeof *program->code) {
        if (!coretrace_is_readable(program->code + at)) return false;
    }
    return coretrace_is_readable(&program->code[program->length - 1].constant);
}

/* Threads often install the same filter one by one. */
static bool is_known(const struct program *program) {
    const struct coretrace_instruction *filters = coretrace_own_sandbox.filters;
    for (const struct coretrace_instruction *heading = filters; heading < filters + coretrace_own_sandbox.used;
         heading += 1 + heading->constant) {
        if (heading->code && heading->constant == program->length &&
            !memcmp(heading + 1, program->code, program->length * sizeof *heading))
            return true;
    }
    return false;
}

static struct note note_filter(const struct program *program) {
    struct coretrace_sandbox *sandbox = &coretrace_own_sandbox;
    if (is_known(program)) return (struct note){0};
    if (sandbox->used + 1 + program->length > FILTER_ROOM) return (struct note){.bans_all_calls = true};
    struct coretrace_instruction *heading = &sandbox->filters[sandbox->used];
    *heading = (struct coretrace_instruction){.code = 1, .constant = program->length};
    memcpy(heading + 1, program->code, program->length * sizeof *heading);
    __atomic_store_n(&sandbox->used, sandbox->used + 1 + program->length, __ATOMIC_RELEASE);
    return (struct note){.heading = heading};
}

/* Whether the sandbox allows every call that the handler of fatal signals needs. A filter cannot follow a pointer, so
   any address will do for a pointer argument. */
static bool handler_can_finish(void) {
    uint32_t pid = coretrace_process->pid;
    bool can = coretrace_may_read_counter() && MAY_CALL(SYS_rt_sigreturn) && MAY_CALL(SYS_getpid);
    static const int signals[] = {SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS, SIGFPE,
                                  SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS,  SIGTERM};
    for (const int *signo = signals; can && signo < signals + sizeof signals / sizeof *signals; signo++) {
        can = MAY_CALL(SYS_rt_sigaction, *signo, signals, NULL, sizeof(uint64_t)) &&
              MAY_CALL(SYS_rt_sigaction, *signo, NULL, signals, sizeof(uint64_t)) &&
              (MAY_CALL(SYS_rt_tgsigqueueinfo, pid, pid, *signo, signals) || MAY_CALL(SYS_tgkill, pid, pid, *signo));
    }
    return can;
}

static void set_problem(enum coretrace_problem problem, bool is_there) {
    if (coretrace_is_cut_off) return;
    if (is_there)
        __atomic_fetch_or(&coretrace_process->problems, problem, __ATOMIC_RELAXED);
    else
        __atomic_fetch_and(&coretrace_process->problems, ~(uint32_t)problem, __ATOMIC_RELAXED);
}

/* Puts a note in force if `change` is 1, and undoes it if that is -1. Call with the lock held, and before the kernel
   enforces the restriction, since taking the handler out needs system calls. */
static void apply(struct note note, int change) {
    struct coretrace_sandbox *sandbox = &coretrace_own_sandbox;
    if (note.heading) note.heading->code = change > 0;
    sandbox->bans_on_all_calls += note.bans_all_calls ? change : 0;
    sandbox->bans_on_counter += note.bans_counter ? change : 0;
    bool forbids_handler = !handler_can_finish();
    if (forbids_handler != sandbox->forbids_handler) {
        sandbox->forbids_handler = forbids_handler;
        coretrace_watch_signals();
    }
    set_problem(CORETRACE_NO_HANDLER, forbids_handler);
    set_problem(CORETRACE_NO_COUNTER, sandbox->bans_on_counter);
}

/* Notes a restriction and then runs `install`, which asks the kernel for it and returns -1 if that refuses. `install`
   runs without the lock, since unlocking takes system calls that may be forbidden by then. */
long coretrace_confine(enum coretrace_confinement how, const void *filter, long (*install)(void *), void *context) {
    /* Where an earlier filter forbids the probe, this one cannot be read safely, and must be taken to forbid all calls.
     */
    bool is_unknown = how == CORETRACE_FILTER && !coretrace_can_probe();
    if (coretrace_holds_lock() || (how == CORETRACE_FILTER && !is_unknown && !is_readable_program(filter)))
        return install(context);
    int saved = errno;
    struct coretrace_thread *thread = coretrace_this_thread(); /* It may be the last chance to get a ring. */
    uint64_t mask;
    coretrace_lock_process(&mask);
    coretrace_switch_on(); /* The sandbox may forbid changing code, and functions would then stay off for good. */
    struct note note = {NULL, how == CORETRACE_STRICT_MODE,
                        how == CORETRACE_STRICT_MODE || how == CORETRACE_COUNTER_OFF};
    if (how == CORETRACE_FILTER) note = is_unknown ? (struct note){.bans_all_calls = true} : note_filter(filter);
    if (how == CORETRACE_UNSEEN_FILTER) coretrace_own_sandbox.has_unseen_filter = true;
    apply(note, 1);
    struct coretrace_entry *stopped = note.bans_counter && thread ? coretrace_own_entry() : NULL;
    if (stopped) {
        coretrace_set_paused(thread, true);
        coretrace_close_fast_path(thread);
        coretrace_set_own_entry(NULL);
    }
    coretrace_unlock(&mask);
    errno = saved;

    long result = install(context);
    if (result != -1) return result;
    saved = errno;
    coretrace_lock_process(&mask);
    apply(note, -1);
    if (stopped) coretrace_set_own_entry(stopped);
    coretrace_unlock(&mask);
    errno = saved;
    return result;
}
