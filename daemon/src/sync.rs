//! Locking that outlives a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// One request's panic must not fail every later one, so poisoning is ignored.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
