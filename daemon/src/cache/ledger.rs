//! Counters and recent misses. They change in memory, and are saved in batches.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use jitcache_proto::{
    Key,
    v1::{Counters, Explanation},
};

use super::usage::Usage;
use crate::{
    namespace::Namespace,
    store::{Books, Note},
};

/// For all namespaces together. The one that has most gives way.
const MAX_NOTES: usize = 2048;
/// Distinct bypass reasons of one namespace. Further ones count as "other".
const MAX_REASONS: usize = 64;

#[derive(Default)]
pub struct Ledger {
    pub(super) usage: Usage,
    pub(super) waits: super::waits::Waits,
    counters: HashMap<Namespace, Counters>,
    notes: BTreeMap<u16, Note>,
    /// Each namespace's places in `notes`, oldest first.
    places: HashMap<Namespace, VecDeque<u16>>,
    sequence: u64,
    unsaved_counters: HashSet<Namespace>,
    unsaved_notes: BTreeSet<u16>,
}

impl Ledger {
    pub fn new(mut books: Books) -> Self {
        let mut ledger = Self { counters: books.counters.into_iter().collect(), ..Self::default() };
        books.notes.sort_by_key(|(_, note)| note.sequence);
        for (place, note) in books.notes {
            let Some(namespace) = Namespace::parse(&note.namespace) else { continue };
            ledger.places.entry(namespace).or_default().push_back(place);
            ledger.sequence = note.sequence;
            ledger.notes.insert(place, note);
        }
        ledger
    }

    pub fn count(&mut self, namespace: &Namespace) -> &mut Counters {
        self.unsaved_counters.insert(namespace.clone());
        self.counters.entry(namespace.clone()).or_default()
    }

    pub fn count_bypass(&mut self, namespace: &Namespace, reason: &str) {
        add_bypasses(self.count(namespace), reason, 1);
    }

    pub fn note(&mut self, namespace: &Namespace, explanation: Explanation) {
        let place = if self.notes.len() < MAX_NOTES {
            self.notes.len() as u16
        } else {
            let longest = self.places.values_mut().max_by_key(|places| places.len());
            longest.and_then(VecDeque::pop_front).unwrap_or_default()
        };
        let note = self.stamp(namespace, explanation);
        self.places.entry(namespace.clone()).or_default().push_back(place);
        self.notes.insert(place, note);
        self.unsaved_notes.insert(place);
    }

    /// A note that comes after all others, and is not kept here.
    pub fn stamp(&mut self, namespace: &Namespace, explanation: Explanation) -> Note {
        self.sequence += 1;
        Note { sequence: self.sequence, namespace: namespace.to_string(), explanation }
    }

    /// Makes new notes come after one that was kept elsewhere.
    pub fn follow(&mut self, note: &Note) {
        self.sequence = self.sequence.max(note.sequence);
    }

    /// The latest note on `key`, to be corrected.
    pub fn amend(&mut self, namespace: &Namespace, key: Key) -> Option<&mut Explanation> {
        let concerns = |place: &&u16| self.notes[place].explanation.key == key.0.0[..];
        let place = *self.places.get(namespace)?.iter().rev().find(concerns)?;
        self.unsaved_notes.insert(place);
        self.notes.get_mut(&place).map(|note| &mut note.explanation)
    }

    /// The sum over the namespaces that `counts` picks.
    pub fn sum(&self, counts: impl Fn(&Namespace) -> bool) -> Counters {
        let mut sum = Counters::default();
        for (_, one) in self.counters.iter().filter(|(namespace, _)| counts(namespace)) {
            sum.hits += one.hits;
            sum.misses += one.misses;
            sum.waits += one.waits;
            sum.saved_micros = sum.saved_micros.saturating_add(one.saved_micros);
            sum.stores += one.stores;
            sum.evictions += one.evictions;
            sum.damaged += one.damaged;
            sum.rejected += one.rejected;
            sum.audits += one.audits;
            sum.mismatches += one.mismatches;
            sum.unjudged += one.unjudged;
            one.bypasses.iter().for_each(|(reason, count)| add_bypasses(&mut sum, reason, *count));
        }
        sum
    }

    /// The notes of the namespaces that `counts` picks, newest first.
    pub fn recent(&self, counts: impl Fn(&Namespace) -> bool, limit: usize) -> Vec<Note> {
        let places = self.places.iter().filter(|(namespace, _)| counts(namespace));
        let mut notes: Vec<_> =
            places.flat_map(|(_, places)| places).map(|place| &self.notes[place]).collect();
        notes.sort_by_key(|note| std::cmp::Reverse(note.sequence));
        notes.into_iter().take(limit).cloned().collect()
    }

    /// What has changed since the last call, if anything.
    pub fn take_unsaved(&mut self) -> Option<Books> {
        let counters = self.unsaved_counters.drain();
        let notes = std::mem::take(&mut self.unsaved_notes).into_iter();
        let books = Books {
            counters: counters.map(|name| (name.clone(), self.counters[&name].clone())).collect(),
            notes: notes.map(|place| (place, self.notes[&place].clone())).collect(),
        };
        (!books.counters.is_empty() || !books.notes.is_empty()).then_some(books)
    }

    /// Makes the next save a complete one.
    pub fn mark_unsaved(&mut self) {
        self.unsaved_counters.extend(self.counters.keys().cloned());
        self.unsaved_notes.extend(self.notes.keys());
    }
}

fn add_bypasses(counters: &mut Counters, reason: &str, count: u64) {
    let known = counters.bypasses.len() < MAX_REASONS || counters.bypasses.contains_key(reason);
    *counters.bypasses.entry(if known { reason } else { "other" }.into()).or_default() += count;
}
