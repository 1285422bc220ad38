//! Tells `prune` what is in use, since a read leaves no trace in a store.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Mutex,
    time::Duration,
};

use bytes::Bytes;
use jitcache_proto::Digest;
use tokio::time::Instant;

use super::layout::{Stem, USED};
use crate::{namespace::Namespace, sync::lock};

/// How long marks gather when no job ends.
const DELAY: Duration = Duration::from_secs(60);
/// A hit on this node is told once in this time.
const MEMORY: Duration = Duration::from_secs(6 * 3600);
const MAX_MARKS: usize = 1 << 18;
pub const MAX_OBJECT: usize = USED.len() + size_of::<Mark>() * MAX_MARKS;

pub type Mark = [u8; 8];

pub fn mark(stem: &Stem) -> Mark {
    let digest = Digest::of(stem.as_str().as_bytes());
    std::array::from_fn(|index| digest.0[index])
}

#[derive(Default)]
struct State {
    unsent: HashMap<Namespace, BTreeSet<Mark>>,
    due: Option<Instant>,
    known: HashSet<Mark>,
    forgotten: Option<Instant>,
}

#[derive(Default)]
pub struct Marks(Mutex<State>);

impl Marks {
    pub fn add(&self, namespace: &Namespace, stem: &Stem) {
        let mut state = lock(&self.0);
        state.due.get_or_insert(Instant::now() + DELAY);
        let unsent = state.unsent.entry(namespace.clone()).or_default();
        if unsent.len() < MAX_MARKS {
            unsent.insert(mark(stem));
        }
    }

    pub fn add_unless_known(&self, namespace: &Namespace, stem: &Stem) {
        let mut state = lock(&self.0);
        if state.forgotten < Some(Instant::now()) || state.known.len() >= MAX_MARKS {
            (state.known, state.forgotten) = (HashSet::new(), Some(Instant::now() + MEMORY));
        }
        if state.known.insert(mark(stem)) {
            drop(state);
            self.add(namespace, stem);
        }
    }

    /// The objects to write, by name. Nodes that used the same keys write the same object.
    pub fn take(&self, even_early: bool) -> Vec<(String, Bytes)> {
        let mut state = lock(&self.0);
        state.due.take_if(|due| even_early || *due < Instant::now());
        if state.due.is_some() {
            return Vec::new();
        }
        let objects = state.unsent.drain().map(|(namespace, marks)| {
            let object = [USED, Vec::from_iter(marks).as_flattened()].concat();
            (Stem::of_marks(&namespace, Digest::of(&object)).used(), object.into())
        });
        objects.collect()
    }
}
