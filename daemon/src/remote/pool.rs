//! Objects in memory: those fetched ahead of their use, and those that the next pack is made of.
//!
//! A reader checks them as if they came from the store. Records are handed out only shortly after
//! the store was seen to have those very ones, and only once.

use std::{
    collections::HashMap,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use jitcache_proto::{Digest, Key};
use tokio::time::Instant;

use super::bucket::Tag;
use crate::{namespace::Namespace, resource_limits, sync::lock};

/// How long records count as current.
pub const FRESH: Duration = Duration::from_secs(5);
/// Compressed content up to this size goes into packs.
pub const MAX_PACKED: usize = 256 << 10;
/// For the pools of all remote stores together.
const MAX_BYTES: usize = 64 << 20;
static ALL_BYTES: AtomicUsize = AtomicUsize::new(0);
/// About what a key takes beside its objects.
const OVERHEAD: usize = 256;
const MAX_IDLE: Duration = Duration::from_secs(600);

/// A key's objects in one namespace.
#[derive(Clone, Default)]
pub struct Objects {
    /// `None` when the store has none.
    pub records: Option<(Bytes, Tag)>,
    pub content: Option<(Digest, Bytes)>,
    /// When the store was seen to be so.
    pub confirmed: Option<Instant>,
    /// Whether a pack has these records.
    pub is_packed: bool,
}

impl Objects {
    pub fn set_records(&mut self, records: Option<(Bytes, Tag)>) {
        self.is_packed &= self.records == records;
        (self.records, self.confirmed) = (records, None);
    }

    pub fn is_fresh(&self) -> bool {
        self.confirmed.is_some_and(|time| time.elapsed() < FRESH)
    }

    fn size(&self) -> usize {
        let records = self.records.as_ref().map_or(0, |(bytes, _)| bytes.len());
        OVERHEAD + records + self.content.as_ref().map_or(0, |(_, bytes)| bytes.len())
    }
}

#[derive(Default)]
struct State {
    keys: HashMap<(Namespace, Key), (Instant, Objects)>,
    bytes: usize,
}

impl State {
    fn drop_until(&mut self, time: Instant) {
        self.keys.retain(|_, (changed, _)| *changed > time);
        self.set_bytes(self.keys.values().map(|(_, objects)| objects.size()).sum());
    }

    fn set_bytes(&mut self, bytes: usize) {
        ALL_BYTES.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes)), Relaxed);
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.set_bytes(0);
    }
}

#[derive(Default)]
pub struct Pool(Mutex<State>);

impl Pool {
    pub fn get(&self, namespace: &Namespace, key: Key) -> Objects {
        let state = lock(&self.0);
        state.keys.get(&(namespace.clone(), key)).map(|it| it.1.clone()).unwrap_or_default()
    }

    pub fn change<T>(
        &self,
        namespace: &Namespace,
        key: Key,
        change: impl FnOnce(&mut Objects) -> T,
    ) -> T {
        let (state, id) = (&mut *lock(&self.0), (namespace.clone(), key));
        let old = state.keys.remove(&id).map(|it| it.1);
        state.set_bytes(state.bytes - old.as_ref().map_or(0, Objects::size));
        let mut objects = old.unwrap_or_default();
        let result = change(&mut objects);
        let limit = resource_limits::share_of(MAX_BYTES);
        while ALL_BYTES.load(Relaxed) + objects.size() > limit && !state.keys.is_empty() {
            let mut times = Vec::from_iter(state.keys.values().map(|it| it.0));
            let quarter = times.len() / 4;
            state.drop_until(*times.select_nth_unstable(quarter).1);
        }
        if objects.size() > OVERHEAD || objects.is_fresh() {
            state.set_bytes(state.bytes + objects.size());
            state.keys.insert(id, (Instant::now(), objects));
        }
        result
    }

    /// Makes all records wait for another confirmation.
    pub fn invalidate(&self) {
        lock(&self.0).keys.values_mut().for_each(|(_, objects)| objects.confirmed = None);
    }

    pub fn forget_old(&self) {
        if let Some(time) = Instant::now().checked_sub(MAX_IDLE) {
            lock(&self.0).drop_until(time);
        }
    }
}
