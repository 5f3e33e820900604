/* `prctl` and `syscall`, through which a program names a thread or gives up rights. */
#include "intercept.h"

#include <stdarg.h>
#include <sys/prctl.h>

/* From the kernel's seccomp.h, which musl comes without. */
enum { PRCTL_STRICT = 1, PRCTL_FILTER = 2, SECCOMP_STRICT = 0, SECCOMP_FILTER = 1 };

int __real_prctl(int option, ...);
long __real_syscall(long number, ...);

struct request {
    long number;
    long arguments[5];
};

static long call_prctl(void *request) {
    const long *arguments = ((struct request *)request)->arguments;
    return __real_prctl((int)arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]);
}

static long call_syscall(void *context) {
    const struct request *request = context;
    const long *arguments = request->arguments;
    return __real_syscall(request->number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4]);
}

/* Returns false if the request gives up nothing. Both calls have a filter as their third argument. */
static bool is_confinement(const struct request *request, enum coretrace_confinement *how) {
    int operation = (int)request->arguments[0], mode = (int)request->arguments[1];
    bool is_prctl = request->number == SYS_prctl;
    if (is_prctl ? operation == PR_SET_SECCOMP && mode == PRCTL_FILTER : operation == SECCOMP_FILTER) *how = CORETRACE_FILTER;
    else if (is_prctl ? operation == PR_SET_SECCOMP && mode == PRCTL_STRICT : operation == SECCOMP_STRICT && mode == 0) *how = CORETRACE_STRICT_MODE;
    else if (is_prctl && operation == PR_SET_TSC && mode == PR_TSC_SIGSEGV) *how = CORETRACE_COUNTER_OFF;
    else return false;
    return true;
}

static long pass_on(struct request *request, long (*call)(void *)) {
    if (!coretrace_process) return call(request);
    enum coretrace_confinement how = CORETRACE_FILTER;
    if (CORETRACE_OWNER_HAS(confine) && is_confinement(request, &how)) {
        return coretrace_process->owner->confine(how, (const void *)request->arguments[2], call, request);
    }
    long result = call(request);
    if (result == 0 && request->number == SYS_prctl && (int)request->arguments[0] == PR_SET_NAME) {
        coretrace_process->owner->rename(pthread_self(), (const char *)request->arguments[1]);
    }
    return result;
}

WRAPPER int __wrap_prctl(int option, ...) {
    struct request request = {SYS_prctl, {option}};
    va_list list;
    va_start(list, option);
    for (int i = 1; i < 5; i++) request.arguments[i] = va_arg(list, long);
    va_end(list);
    return (int)pass_on(&request, call_prctl);
}

__attribute__((used, visibility("hidden"))) long coretrace_watched_syscall(long number, long a, long b, long c, long d, long e) {
    return pass_on(&(struct request){(int)number, {a, b, c, d, e}}, call_syscall);
}

/* Every other call goes on by a jump. A frame of the wrapper's would be wrong in a child of clone or vfork. */
__asm__(".pushsection .text\n"
        ".weak __wrap_syscall\n"
        ".hidden __wrap_syscall\n"
        ".type __wrap_syscall, %function\n"
        ".balign 16\n"
        "__wrap_syscall:\n"
        ".cfi_startproc\n"
#ifdef __x86_64__
        "endbr64\n"
        "cmp $" EXPANDED_STRING(SYS_prctl) ", %edi\n"
        "je coretrace_watched_syscall\n"
        "cmp $" EXPANDED_STRING(SYS_seccomp) ", %edi\n"
        "je coretrace_watched_syscall\n"
        "jmp __real_syscall@PLT\n"
#else
        "hint 34\n" /* bti c */
        "cmp w0, " EXPANDED_STRING(SYS_prctl) "\n"
        "b.eq 1f\n"
        "cmp w0, " EXPANDED_STRING(SYS_seccomp) "\n"
        "b.eq 1f\n"
        "b __real_syscall\n"
        "1: b coretrace_watched_syscall\n"
#endif
        ".cfi_endproc\n"
        ".size __wrap_syscall, . - __wrap_syscall\n"
        ".popsection");

static long install_nothing(void *unused) {
    (void)unused;
    return 0;
}

/* libseccomp installs its filters by calls that no wrapper sees, so its presence stands for one. */
__attribute__((weak)) int seccomp_load(void *context);

void coretrace_expect_unseen_filters(void) {
    if (seccomp_load && CORETRACE_OWNER_HAS(confine)) coretrace_process->owner->confine(CORETRACE_UNSEEN_FILTER, NULL, install_nothing, NULL);
}
