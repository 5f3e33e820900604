//! Locks a cache.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning: a cache holds only whole entries, whatever became of the thread that last held it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
