//! The C library's functions that the linker sends to the recorder. The build script reads this too.

/// The recorder's `WRAPPER` functions.
pub const WRAPPED: &[&str] = &[
    "longjmp",
    "_longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "swapcontext",
    "sigaction",
    "signal",
    "__sysv_signal",
    "sigaltstack",
    "prctl",
    "syscall",
    "mlockall",
    "pthread_setname_np",
    "_exit",
    "_Exit",
    "quick_exit",
    "_Fork",
    "execl",
    "execle",
    "execlp",
    "execv",
    "execve",
    "execveat",
    "execvp",
    "execvpe",
    "fexecve",
];

/// The functions that `recorder/history/static_calls.c` wraps, since a static program has no PLT slots to watch.
pub const WRAPPED_IF_STATIC: &[&str] = &[
    "malloc",
    "calloc",
    "realloc",
    "free",
    "fopen",
    "getenv",
    "pthread_mutex_lock",
    "pthread_mutex_trylock",
    "pthread_mutex_unlock",
];

pub const WRAPPED_IF_CXX: &str = "__cxa_begin_catch";
