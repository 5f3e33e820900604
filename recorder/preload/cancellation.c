/* Asynchronous cancellation unwinds a thread from whatever instruction its signal has struck. That may be one of a
   trampoline, where unwinding would end and skip every destructor. So glibc's handler for that signal gets a shim. */
#include "preload.h"

#ifdef __x86_64__
#define CANCELLATION_SIGNAL 32

static void *wait_until_set(void *flag) {
    while (!__atomic_load_n((uint32_t *)flag, __ATOMIC_ACQUIRE)) SYSTEM_CALL(SYS_futex, flag, FUTEX_WAIT_PRIVATE, 0);
    return NULL;
}

/* Since 2.34, glibc installs its handler in the first pthread_cancel, which then sends the signal at once. This makes
   that first call, on a thread that has no cancellation point. */
static void make_glibc_install_handler(void) {
    if (!MAY_CALL(SYS_clone) || !MAY_CALL(SYS_clone3)) return;
    uint64_t all = UINT64_MAX, mask = 0;
    if (SYSTEM_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &all, &mask, sizeof all) != 0) return;
    int state = 0;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state);
    pthread_t thread = 0;
    uint32_t may_end = 0;
    coretrace_expect_threads();
    if (pthread_create(&thread, NULL, wait_until_set, &may_end) == 0) {
        pthread_cancel(thread);
        __atomic_store_n(&may_end, 1, __ATOMIC_RELEASE);
        SYSTEM_CALL(SYS_futex, &may_end, FUTEX_WAKE_PRIVATE, 1);
        pthread_join(thread, NULL);
    }
    UNCHECKED_CALL(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
    pthread_setcancelstate(state, NULL);
}

static bool may_cancel_asynchronously;

WATCH(int, pthread_setcanceltype, (int type, int *old)) {
    if (type == PTHREAD_CANCEL_ASYNCHRONOUS) __atomic_store_n(&may_cancel_asynchronously, true, __ATOMIC_SEQ_CST);
    return REAL(pthread_setcanceltype)(type, old);
}

WATCH(int, pthread_cancel, (pthread_t thread)) {
    if (__atomic_load_n(&may_cancel_asynchronously, __ATOMIC_SEQ_CST) && thread != pthread_self()) {
        int saved = errno;
        if (!coretrace_shim_installed_handler(CANCELLATION_SIGNAL)) {
            make_glibc_install_handler();
            coretrace_shim_installed_handler(CANCELLATION_SIGNAL);
        }
        errno = saved;
    }
    return REAL(pthread_cancel)(thread);
}

const struct coretrace_import coretrace_cancellation_imports[] = {
    IMPORT(pthread_setcanceltype, CORETRACE_LIBC_ONLY),
    IMPORT(pthread_cancel, CORETRACE_LIBC_ONLY),
    {0},
};
#else
const struct coretrace_import coretrace_cancellation_imports[] = {{0}};
#endif
