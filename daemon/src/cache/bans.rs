//! The payloads that an audit found to be wrong, which a namespace is never served again.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use bytes::Bytes;
use jitcache_proto::{
    Digest, Key, Variant,
    v1::{Entry, Kind},
};

use super::{
    cause::Cause,
    error::{Error, Result},
};
use crate::{
    namespace::Namespace,
    store::{Ban, Note, Store},
    sync::lock,
};

/// Keys with a ban in one namespace. A ban is never forgotten, so further ones are refused.
pub const MAX_BANNED_KEYS: usize = 16_384;
const MAX_BANS_OF_A_KEY: usize = 64;
/// Stands for a key's bans in the upload queue.
pub const BANS: Variant = Variant(Digest([0; 32]));

pub(super) struct Bans {
    store: Arc<Store>,
    published: Namespace,
    /// A copy of the index's, since every hit is checked against them.
    all: Mutex<HashMap<Namespace, HashMap<Key, Vec<Ban>>>>,
}

impl Bans {
    pub fn new(store: Arc<Store>) -> Self {
        let bans = Self { store, published: Namespace::published(), all: Mutex::default() };
        bans.load();
        bans
    }

    /// Adds the index's. A failure is a fault of the store, whose repair repeats this.
    pub fn load(&self) {
        for (namespace, key, ban) in self.store.bans().unwrap_or_default() {
            let _ = self.remember(&namespace, key, ban);
        }
    }

    /// Keeps `entry`'s code from `namespace` for good, and removes that namespace's own copies. It
    /// blocks. The ban holds until a restart even if the store cannot be written.
    pub fn add(
        &self,
        namespace: &Namespace,
        key: Key,
        entry: Entry,
        note: Option<Note>,
        pending: Bytes,
    ) -> Result<()> {
        let ban =
            Ban { entry: Entry { dependencies: Vec::new(), ..entry.redacted() }, note, pending };
        let added = self.remember(namespace, key, ban.clone());
        let saved = added.and_then(|()| Ok(self.store.save_ban(namespace, key, &ban)?));
        for stored in self.store.variants(namespace, key)? {
            if let Some(record) = self.store.record(&stored.id)?
                && record.entry.kind() == Kind::Binary
                && ban.entry.has_the_code_of(&record.entry)
            {
                self.store.remove(&stored, &Cause::distrusted())?;
            }
        }
        saved
    }

    /// Notes that `destination` has learnt of a ban. It blocks.
    pub fn mark_sent(
        &self,
        namespace: &Namespace,
        key: Key,
        ban: Ban,
        destination: &[u8],
    ) -> Result<()> {
        if ban.pending != destination {
            return Ok(());
        }
        let ban = Ban { pending: Bytes::new(), ..ban };
        self.remember(namespace, key, ban.clone())?;
        Ok(self.store.save_ban(namespace, key, &ban)?)
    }

    /// Writes them into an index that was repaired. A failure is a fault again, and repeats this.
    pub fn save_all(&self) {
        for (namespace, key, ban) in
            self.select(|name, key, ban| Some((name.clone(), key, ban.clone())))
        {
            let _ = self.store.save_ban(&namespace, key, &ban);
        }
    }

    pub fn forbid(&self, reader: &Namespace, key: Key, entry: &Entry) -> bool {
        let all = lock(&self.all);
        // A publisher's ban holds for all readers.
        let lists = all.get(reader).into_iter().chain(all.get(&self.published));
        let mut bans = lists.filter_map(|keys| keys.get(&key)).flatten();
        bans.any(|ban| ban.entry.has_the_code_of(entry))
    }

    pub fn of(&self, namespace: &Namespace, key: Key) -> Vec<Ban> {
        lock(&self.all).get(namespace).and_then(|keys| keys.get(&key)).cloned().unwrap_or_default()
    }

    /// What `pick` makes of each ban.
    pub fn select<T>(&self, mut pick: impl FnMut(&Namespace, Key, &Ban) -> Option<T>) -> Vec<T> {
        let mut picked = Vec::new();
        for (namespace, keys) in lock(&self.all).iter() {
            for (key, bans) in keys {
                picked.extend(bans.iter().filter_map(|ban| pick(namespace, *key, ban)));
            }
        }
        picked
    }

    fn remember(&self, namespace: &Namespace, key: Key, ban: Ban) -> Result<()> {
        let mut all = lock(&self.all);
        let keys = all.entry(namespace.clone()).or_default();
        if keys.len() >= MAX_BANNED_KEYS && !keys.contains_key(&key) {
            return Err(Error::TooManyBans);
        }
        let bans = keys.entry(key).or_default();
        bans.retain(|old| old.entry.digest != ban.entry.digest);
        if bans.len() >= MAX_BANS_OF_A_KEY {
            return Err(Error::TooManyBans);
        }
        bans.push(ban);
        Ok(())
    }
}
