//! What a process remembers of the application's objects and libraries.

use std::{collections::BTreeMap, sync::Arc};

use jitcache_drivers::ffi::Handle;
use jitcache_flow::process::Lock;

use crate::preload::Library;

/// What we know of the application's objects. A forked child forgets one that was in use.
pub struct Registry<T>(Lock<BTreeMap<usize, Arc<Lock<Option<T>>>>>);

impl<T> Registry<T> {
    pub const fn new() -> Self {
        Self(Lock::new(BTreeMap::new()))
    }

    pub fn insert(&self, handle: Handle, object: T) {
        self.0.lock().insert(handle as usize, Arc::new(Lock::new(Some(object))));
    }

    pub fn with<R>(&self, handle: Handle, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        let object = self.0.lock().get(&(handle as usize))?.clone();
        object.lock().as_mut().map(action)
    }

    /// Forgets an object before `destroy` frees its handle for another thread to get.
    pub fn remove<R>(&self, handle: Handle, destroy: impl FnOnce(&T) -> R) -> Option<R> {
        let object = self.0.lock().remove(&(handle as usize))?;
        object.lock().as_ref().map(destroy)
    }
}

/// One value for each copy of a library in the process.
pub struct PerLibrary<T: 'static>(Lock<Vec<(Library, &'static T)>>);

impl<T> PerLibrary<T> {
    pub const fn new() -> Self {
        Self(Lock::new(Vec::new()))
    }

    pub fn get(
        &self,
        library: Library,
        make: impl FnOnce(Library) -> Option<T>,
    ) -> Option<&'static T> {
        let known = self.0.lock().iter().find(|known| known.0 == library).map(|known| known.1);
        known.or_else(|| {
            let value = &*Box::leak(Box::new(make(library.clone())?));
            self.0.lock().push((library, value));
            Some(value)
        })
    }
}

/// A value that takes long to make. Other threads wait for it, and a forked child makes its own.
pub struct Memo<T>(Lock<Option<T>>);

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Lock::new(None))
    }
}

impl<T: Clone> Memo<T> {
    /// A failure is not kept: its cause may pass, as a lack of descriptors does.
    pub fn get_or_make<E>(&self, make: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let mut known = self.0.lock();
        match &*known {
            Some(known) => Ok(known.clone()),
            None => Ok(known.insert(make()?).clone()),
        }
    }
}
