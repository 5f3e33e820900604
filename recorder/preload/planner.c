/* Runs the planner without the program noticing. */
#include "preload.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define HELPER_STACK_SIZE 4096
#define PLANNERS_STACK_SIZE (8 * MIB)

struct errand {
    long module_file;
    char *words[4];
    bool has_run;
    _Alignas(16) char stacks[2][HELPER_STACK_SIZE];
};

/* The environment's entry for TERM while the planner may show progress, and otherwise null. */
static char *terminal;

/* Call with the environment while the command itself is starting, when no output of its own can be disturbed, and with
   null afterwards. */
void coretrace_allow_progress(char **environment) {
    const char *name = coretrace_value_of(environment, "TERM");
    terminal = *name ? (char *)name - strlen("TERM=") : NULL;
}

/* Runs `function` in a child that shares this memory, and returns the child's pid once it has exited or called exec.
   glibc's `clone` will not do: before 2.25 its child overwrites the thread's id, which the two share. */
static long run_child(int (*function)(struct errand *), struct errand *errand, char *stack, long exit_signal) {
    long flags = CLONE_VM | CLONE_VFORK | exit_signal;
    if (!MAY_CALL(SYS_clone, flags, stack)) return -EPERM;
#ifdef __x86_64__
    long result = SYS_clone;
    __asm__ volatile("syscall\n test %%rax, %%rax\n jnz 1f\n"
                     "mov %%rdx, %%rdi\n call *%%rbx\n mov %[exit], %%eax\n syscall\n 1:"
                     : "+a"(result)
                     : "D"(flags), "S"(stack + HELPER_STACK_SIZE), "d"(errand), "b"(function), [exit] "i"(SYS_exit)
                     : "rcx", "r11", "cc", "memory");
#else
    register long number __asm__("x8") = SYS_clone;
    register long result __asm__("x0") = flags;
    register char *top __asm__("x1") = stack + HELPER_STACK_SIZE;
    __asm__ volatile("svc 0\n cbnz x0, 1f\n"
                     "mov x0, %[errand]\n blr %[function]\n mov x8, %[exit]\n svc 0\n 1:"
                     : "+&r"(result)
                     : "r"(number), "r"(top), [errand] "r"(errand), [function] "r"(function), [exit] "i"(SYS_exit)
                     : "memory");
#endif
    return result;
}

/* The limits that were meant for the program. The planner is held to their hard values only. */
static const int limits[] = {RLIMIT_AS, RLIMIT_DATA, RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_NOFILE, RLIMIT_STACK};

static uint64_t hard_limit(int resource) {
    uint64_t soft_and_hard[2] = {0, 0};
    SYSTEM_CALL(SYS_prlimit64, 0, resource, NULL, soft_and_hard);
    return soft_and_hard[1];
}

/* Tells apart the limits under which a planner would run, since one that fails under some may succeed under others. */
uint64_t coretrace_hash_of_limits(void) {
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) hash = coretrace_hash(hash + hard_limit(limits[i]), 63);
    return hash;
}

static void set_planners_limits(void) {
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        uint64_t hard = hard_limit(limits[i]);
        uint64_t soft = limits[i] == RLIMIT_STACK ? coretrace_least(hard, PLANNERS_STACK_SIZE) : hard;
        if (hard) SYSTEM_CALL(SYS_prlimit64, 0, limits[i], ((uint64_t[]){soft, hard}), NULL);
    }
    /* One byte is too little for a core file, and it is the only limit that also stops a core that is piped. */
    SYSTEM_CALL(SYS_prlimit64, 0, RLIMIT_CORE, ((uint64_t[]){1, 1}), NULL);
}

static int become_planner(struct errand *errand) {
    set_planners_limits();
    if (errand->module_file == STDIN_FILENO)
        SYSTEM_CALL(SYS_fcntl, STDIN_FILENO, F_SETFD, 0);
    else
        SYSTEM_CALL(SYS_dup3, errand->module_file, STDIN_FILENO, 0);
    SYSTEM_CALL(SYS_close, STDOUT_FILENO);
    /* The planner shows its progress on standard output, if that is a terminal. Its errors go nowhere. */
    if (terminal) SYSTEM_CALL(SYS_dup3, STDERR_FILENO, STDOUT_FILENO, 0);
    SYSTEM_CALL(SYS_close, STDERR_FILENO);
    SYSTEM_CALL(SYS_execve, errand->words[0], errand->words, ((char *[]){terminal, NULL}));
    return 1;
}

static int wait_for_planner(struct errand *errand) {
    /* With SIGCHLD ignored, the wait still lasts until the planner ends, but its time and memory are not added to those
       of the program's children. */
    SYSTEM_CALL(SYS_rt_sigaction, SIGCHLD, ((uint64_t[4]){(uintptr_t)SIG_IGN}), NULL, sizeof(uint64_t));
    long planner = run_child(become_planner, errand, errand->stacks[1], SIGCHLD);
    errand->has_run = planner > 0;
    if (errand->has_run) SYSTEM_CALL(SYS_wait4, planner, NULL, __WALL, NULL);
    return 0;
}

/* After unshare(CLONE_NEWPID) the first child is the namespace's init, and no other can start once that has exited. */
static bool has_own_pid_namespace_for_children(void) {
    struct stat own, childrens;
    if (SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/pid", &own, 0) != 0) return true;
    return SYSTEM_CALL(SYS_newfstatat, AT_FDCWD, "/proc/self/ns/pid_for_children", &childrens, 0) == 0 &&
           own.st_ino == childrens.st_ino;
}

static bool is_in_sandbox(void) {
    const struct coretrace_sandbox *sandbox = coretrace_sandbox;
    if (coretrace_may_have_unseen_filter) return true;
    return sandbox && (sandbox->used || sandbox->bans_on_all_calls || sandbox->has_unseen_filter);
}

/* Returns whether the planner ran. A child that has called exec sends SIGCHLD and shows in the program's own
   waits, so a go-between that does neither starts the planner. */
bool coretrace_run_planner(char *planner, long module_file, char *plan_path) {
    static struct errand errand MOSTLY_UNUSED; /* Modules are prepared one at a time, under the loader's lock. */
    if (is_in_sandbox() || !has_own_pid_namespace_for_children()) return false;
    /* After seteuid alone, the planner would be a setuid program in effect. */
    if (SYSTEM_CALL(SYS_getuid) != SYSTEM_CALL(SYS_geteuid)) return false;
    if (SYSTEM_CALL(SYS_faccessat, AT_FDCWD, planner, X_OK) != 0) return false;
    errand.has_run = false;
    errand.module_file = module_file;
    memcpy(errand.words, (char *[]){planner, "plan", plan_path, NULL}, sizeof errand.words);
    uint64_t all = UINT64_MAX, mask = 0;
    if (SYSTEM_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof all) != 0) return false;
    long child = run_child(wait_for_planner, &errand, errand.stacks[0], 0);
    if (child > 0) SYSTEM_CALL(SYS_wait4, child, NULL, __WCLONE, NULL);
    SYSTEM_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    return errand.has_run;
}
