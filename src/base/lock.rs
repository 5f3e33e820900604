//! Caches that threads share.

use std::hash::Hash;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

/// Ignores poisoning: a cache holds only whole entries, whatever became of the thread that last held it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The key's value, from `make` unless the cache has it. `make` runs without the lock, so it may use the cache too.
pub fn cached<Key: Hash + Eq, Value: Clone>(
    cache: &Mutex<FxHashMap<Key, Value>>,
    key: Key,
    make: impl FnOnce(&Key) -> Value,
) -> Value {
    if let Some(known) = lock(cache).get(&key) {
        return known.clone();
    }
    let value = make(&key);
    lock(cache).insert(key, value.clone());
    value
}
