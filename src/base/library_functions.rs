//! What the symbols of the C and C++ libraries' functions stand for.

use crate::base::short_name::short_name;

/// The recorder's watcher for a function has this before that function's name.
pub const WATCHER_PREFIX: &str = "coretrace_watch_";
/// The same for a function that the linker sends to a wrapper.
const WRAPPER_PREFIX: &str = "__wrap_";

/// The functions that return a new block whose contents are the caller's to fill.
pub const ALLOCATORS: &[&str] =
    &["malloc", "calloc", "realloc", "reallocarray", "aligned_alloc", "memalign", "_Znwm", "_Znam"];
/// The functions that return a new block with a copy of a string.
pub const STRING_COPIERS: &[&str] = &["strdup", "strndup"];
pub const RELEASERS: &[&str] = &["free", "_ZdlPv", "_ZdlPvm", "_ZdaPv", "_ZdaPvm"];

/// The functions that show a thread to be inside the allocator.
#[rustfmt::skip]
pub const PARTS_OF_ALLOCATOR: &[&str] = &[
    "malloc", "calloc", "realloc", "free", "aligned_alloc", "memalign", "posix_memalign", "valloc",
    // glibc's entry points reach these by a jump, and so leave no frame.
    "_int_malloc", "_int_free", "_int_realloc", "_int_memalign",
];

#[rustfmt::skip]
pub const LOCKS: &[&str] = &[
    "pthread_mutex_lock", "pthread_mutex_trylock", "pthread_mutex_timedlock", "pthread_mutex_clocklock",
    "pthread_rwlock_rdlock", "pthread_rwlock_tryrdlock", "pthread_rwlock_timedrdlock", "pthread_rwlock_clockrdlock",
    "pthread_rwlock_wrlock", "pthread_rwlock_trywrlock", "pthread_rwlock_timedwrlock", "pthread_rwlock_clockwrlock",
];
pub const UNLOCKS: &[&str] = &["pthread_mutex_unlock", "pthread_rwlock_unlock"];

/// The function that a watcher stands for. Any other symbol stands for itself.
pub fn watched_by(symbol: &str) -> &str {
    symbol.strip_prefix(WATCHER_PREFIX).unwrap_or(symbol)
}

/// The function that a watcher or a wrapper stands for. Any other symbol stands for itself.
pub fn stood_in_for(symbol: &str) -> &str {
    symbol.strip_prefix(WRAPPER_PREFIX).unwrap_or_else(|| watched_by(symbol))
}

/// Whether a demangled name is that of a C++ constructor, such as `Pool<int>::Pool(int)`.
pub fn is_constructor(name: &str) -> bool {
    short_name(name).split_once("::").is_some_and(|(class, function)| class == function)
}
