/* `prctl`, `syscall` and the like, through which a program names a thread, gives up rights or becomes another. */
#include "module.h"

#include <sys/prctl.h>

/* From the kernel's seccomp.h, which musl comes without. */
enum { PRCTL_STRICT = 1, PRCTL_FILTER = 2, SECCOMP_STRICT = 0, SECCOMP_FILTER = 1 };

/* A call of `prctl` or `syscall` that the program has made. Only the matching one of the two function pointers is
   set. */
struct request {
    int (*real_prctl)(int option, ...);
    long (*real_syscall)(long number, ...);
    long number;
    long arguments[5];
};

static long call(void *context) {
    const struct request *request = context;
    const long *words = request->arguments;
    if (request->real_prctl) return request->real_prctl((int)words[0], words[1], words[2], words[3], words[4]);
    return request->real_syscall(request->number, words[0], words[1], words[2], words[3], words[4]);
}

/* Whether the request gives up rights, and if so how. A filter is the third argument of both `prctl` and `seccomp`. */
static bool is_confinement(const struct request *request, enum coretrace_confinement *how) {
    int operation = (int)request->arguments[0], mode = (int)request->arguments[1];
    bool is_prctl = request->number == SYS_prctl;
    if (is_prctl ? operation == PR_SET_SECCOMP && mode == PRCTL_FILTER : operation == SECCOMP_FILTER)
        *how = CORETRACE_FILTER;
    else if (is_prctl ? operation == PR_SET_SECCOMP && mode == PRCTL_STRICT : operation == SECCOMP_STRICT && mode == 0)
        *how = CORETRACE_STRICT_MODE;
    else if (is_prctl && operation == PR_SET_TSC && mode == PR_TSC_SIGSEGV)
        *how = CORETRACE_COUNTER_OFF;
    else
        return false;
    return true;
}

static long pass_on(struct request *request) {
    if (!coretrace_process) return call(request);
    enum coretrace_confinement how = CORETRACE_FILTER;
    if (is_confinement(request, &how)) {
        return coretrace_process->owner->confine(how, (const void *)request->arguments[2], call, request);
    }
    long result = call(request);
    if (result == 0 && request->number == SYS_prctl && (int)request->arguments[0] == PR_SET_NAME) {
        coretrace_process->owner->rename(pthread_self(), (const char *)request->arguments[1]);
    }
    return result;
}

int coretrace_prctl(int (*real)(int, ...), int option, va_list list) {
    struct request request = {real, NULL, SYS_prctl, {option}};
    for (int i = 1; i < 5; i++) request.arguments[i] = va_arg(list, long);
    return (int)pass_on(&request);
}

/* Call before an exec, so that no ring file is left behind to tell of a death. Returns whether there was one. */
bool coretrace_leave_by_exec(void) {
    if (!coretrace_process) return false;
    int saved = errno;
    bool had_file = coretrace_process->owner->prepare_for_exec();
    errno = saved;
    return had_file;
}

/* Call after an exec has failed. Returns `result`. */
int coretrace_stay(bool had_file, int result) {
    if (had_file) coretrace_process->owner->want_file();
    return result;
}

/* For the calls that DEFINE_SYSCALL picks out. */
long coretrace_syscall(long (*real)(long, ...), long number, long a, long b, long c, long d, long e) {
    struct request request = {NULL, real, (int)number, {a, b, c, d, e}};
    if (!coretrace_is_exec(number)) return pass_on(&request);
    bool had_file = coretrace_leave_by_exec();
    return coretrace_stay(had_file, (int)call(&request));
}

static long install_nothing(void *unused) {
    (void)unused;
    return 0;
}

/* libseccomp installs its filters by calls that no wrapper sees, so its presence stands for one. */
__attribute__((weak)) int seccomp_load(void *context);

void coretrace_expect_unseen_filters(void) {
    if (seccomp_load) coretrace_process->owner->confine(CORETRACE_UNSEEN_FILTER, NULL, install_nothing, NULL);
}

/* `coretrace_signal` sets SIG_DFL by itself, but `sigset` also unblocks the signal, and tells if it was blocked. */
sighandler_t coretrace_sigset(int signo, sighandler_t handler, sighandler_t (*real)(int, sighandler_t)) {
    sighandler_t old = coretrace_signal(signo, handler, real);
    if (handler != SIG_DFL || old == SIG_ERR) return old;
    uint64_t bit = 1ULL << (signo - 1), blocked = 0;
    UNCHECKED_CALL(SYS_rt_sigprocmask, SIG_UNBLOCK, &bit, &blocked, sizeof bit);
    return blocked & bit ? SIG_HOLD : old;
}
