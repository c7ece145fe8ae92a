//! Values that threads share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// What we keep behind a mutex is as good after a panic as before.
pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
