/* The runtime's top layer: how one executable or library joins the process's recorder. */
#ifndef CORETRACE_MODULE_H
#define CORETRACE_MODULE_H

#include "../owner/owner.h"

#include <link.h>
#include <stdarg.h>

#pragma GCC visibility push(hidden)

/* notes.c */
bool coretrace_is_own_module(const struct dl_phdr_info *module);
bool coretrace_has_recorder(const struct dl_phdr_info *module);
bool coretrace_has_recorder_of_any_version(const struct dl_phdr_info *module);
bool coretrace_is_beside_other_version(const void *code);
const char *coretrace_find_note(const struct dl_phdr_info *module, const char *name, uint32_t type, size_t *size);
struct coretrace_process *coretrace_find_process(bool *may_become_owner);

/* modules.c */
const char *coretrace_file_of(const struct dl_phdr_info *module);
bool coretrace_add_module(struct coretrace_module *own);
struct coretrace_module *coretrace_list_module(const struct dl_phdr_info *module);
void coretrace_mark_unloaded(struct coretrace_module *listed);
void coretrace_retire_module(void);
void coretrace_pin_module(void);

/* requests.c */
int coretrace_prctl(int (*real)(int, ...), int option, va_list list);
long coretrace_syscall(long (*real)(long, ...), long number, long a, long b, long c, long d, long e);
void coretrace_expect_unseen_filters(void);
sighandler_t coretrace_sigset(int signo, sighandler_t handler, sighandler_t (*real)(int, sighandler_t));
bool coretrace_leave_by_exec(void);
int coretrace_stay(bool had_file, int result);

/* join.c */
bool coretrace_join(char **arguments, char **environment, coretrace_sigaction_function *libc_sigaction);

#pragma GCC visibility pop

static inline bool coretrace_is_exec(long number) { return (int)number == SYS_execve || (int)number == SYS_execveat; }

/* Defines `name` as a stand-in for `syscall`. prctl, seccomp and the execs go to `watched`, and every other call jumps
   to where the variable `real` points. It has no frame, which would be wrong in a child of clone or vfork. */
/* clang-format off */
#define FOR_WATCHED_NUMBERS                                                              \
    ".irp number, " EXPANDED_STRING(SYS_prctl) ", " EXPANDED_STRING(SYS_seccomp) ", "    \
    EXPANDED_STRING(SYS_execve) ", " EXPANDED_STRING(SYS_execveat) "\n"
#ifdef __x86_64__
#define SYSCALL_BRANCHES(watched, real)                                   \
    "endbr64\n"                                                           \
    FOR_WATCHED_NUMBERS "cmp $\\number, %edi\n je " #watched "\n .endr\n" \
    "jmp *" #real "(%rip)\n"
#else
#define SYSCALL_BRANCHES(watched, real)                        \
    "hint 34\n" /* bti c */                                    \
    FOR_WATCHED_NUMBERS "cmp w0, \\number\n b.eq 1f\n .endr\n" \
    "adrp x16, " #real "\n ldr x16, [x16, :lo12:" #real "]\n br x16\n 1: b " #watched "\n"
#endif
#define DEFINE_SYSCALL(name, watched, real)                                                                   \
    __asm__(".pushsection .text\n .type " #name ", %function\n .balign 16\n" #name ":\n .cfi_startproc\n"      \
            SYSCALL_BRANCHES(watched, real) ".cfi_endproc\n .size " #name ", . - " #name "\n .popsection")
/* clang-format on */

/* A switcher must stay where it is until it is removed, which comes before its module is unmapped. */
static inline void coretrace_add_switcher(struct coretrace_switcher *switcher) {
    coretrace_process->owner->list_switcher(switcher, true);
}

static inline void coretrace_remove_switcher(struct coretrace_switcher *switcher) {
    coretrace_process->owner->list_switcher(switcher, false);
}

#endif
