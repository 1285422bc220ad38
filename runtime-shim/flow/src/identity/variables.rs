//! Variables that a compiler reads, and that its table does not know.
//!
//! It may read one in its first build only. So each is an input of all later builds in the process,
//! and one that has changed since is of uncertain value.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use bytes::Bytes;
use jitcache_proto::{Hasher, Key};

use super::Values;
use crate::{environ::value_of, process::Lock};

/// The values that one compiler first read, or would have read but for a hit.
#[derive(Default)]
pub(crate) struct Variables(Lock<Values>);

impl Variables {
    pub fn already_read(values: Values) -> Self {
        Self(Lock::new(values))
    }

    pub fn remember(&self, name: &OsStr) {
        self.0.lock().entry(name.into()).or_insert_with(|| value_of(name));
    }

    pub fn all(&self) -> Values {
        self.0.lock().clone()
    }

    pub fn has_changed(&self, name: &OsStr) -> bool {
        self.0.lock().get(name).is_some_and(|first| *first != value_of(name))
    }
}

/// What an entry holds of a value, which may be a secret.
pub(crate) fn salted(key: Key, name: &OsStr, value: Option<&OsStr>) -> Bytes {
    let hash = |value: &OsStr| {
        Hasher::default().piece(key.0.0).piece(name.as_bytes()).piece(value.as_bytes()).finish()
    };
    value.map(|value| hash(value).to_bytes()).unwrap_or_default()
}
