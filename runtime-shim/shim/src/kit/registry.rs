//! What a process remembers of the application's objects and libraries.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use jitcache_drivers::ffi::Handle;

use crate::{guard::lock, preload::Library};

/// What we know of the application's objects.
pub struct Registry<T>(Mutex<BTreeMap<usize, Arc<Mutex<T>>>>);

impl<T> Registry<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn insert(&self, handle: Handle, object: T) {
        lock(&self.0).insert(handle as usize, Arc::new(Mutex::new(object)));
    }

    pub fn with<R>(&self, handle: Handle, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        let object = lock(&self.0).get(&(handle as usize))?.clone();
        Some(action(&mut lock(&object)))
    }

    /// Forgets an object before `destroy` frees its handle for another thread to get.
    pub fn remove<R>(&self, handle: Handle, destroy: impl FnOnce(&T) -> R) -> Option<R> {
        let object = lock(&self.0).remove(&(handle as usize))?;
        Some(destroy(&lock(&object)))
    }
}

/// One value for each copy of a library in the process.
pub struct PerLibrary<T: 'static>(Mutex<Vec<(Library, &'static T)>>);

impl<T> PerLibrary<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn get(
        &self,
        library: Library,
        make: impl FnOnce(Library) -> Option<T>,
    ) -> Option<&'static T> {
        let known = lock(&self.0).iter().find(|known| known.0 == library).map(|known| known.1);
        known.or_else(|| {
            let value = &*Box::leak(Box::new(make(library.clone())?));
            lock(&self.0).push((library, value));
            Some(value)
        })
    }
}
