//! A map whose values are each made once, while other threads that want the same one wait.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use crate::error::{Error, Result};

pub(crate) struct OnceMap<K, V>(Mutex<HashMap<K, Arc<Slot<V>>>>);

struct Slot<V> {
    making: Mutex<()>,
    result: OnceLock<Result<Arc<V>>>,
}

impl<K: Eq + Hash, V> OnceMap<K, V> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// A compile error is kept as a value is. After any other error the next caller tries again.
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let empty = || Arc::new(Slot { making: Mutex::new(()), result: OnceLock::new() });
        let slot = lock(&self.0).entry(key).or_insert_with(empty).clone();
        let _turn = lock(&slot.making);
        if let Some(result) = slot.result.get() {
            return result.clone();
        }
        match make() {
            Err(error) if !matches!(error, Error::Compile(_)) => Err(error),
            result => slot.result.get_or_init(|| result.map(Arc::new)).clone(),
        }
    }

    /// The values made so far whose keys are `wanted`.
    pub fn values(&self, wanted: impl Fn(&K) -> bool) -> Vec<Arc<V>> {
        let map = lock(&self.0);
        let slots = map.iter().filter(|(key, _)| wanted(key));
        slots.filter_map(|(_, slot)| slot.result.get()?.clone().ok()).collect()
    }

    /// Drops the keys that are not to be kept. `keep` sees a value once it is made.
    pub fn retain(&self, keep: impl Fn(&K, Option<&V>) -> bool) {
        lock(&self.0).retain(|key, slot| {
            keep(key, slot.result.get().and_then(|result| result.as_deref().ok()))
        });
    }
}

/// A panic while making a value leaves its slot empty, which is a sound state.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
