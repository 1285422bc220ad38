//! Counters and recent misses. They change in memory, and are saved in batches.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Mutex,
};

use jitcache_proto::{
    Key,
    v1::{Counters, Explanation},
};

use super::usage::Usage;
use crate::{
    namespace::Namespace,
    store::{Note, Statistics},
    sync::lock,
};

/// For all namespaces together. The one that has most gives way.
const MAX_NOTES: usize = 2048;
/// Distinct bypass reasons of one namespace. Further ones count as "other".
const MAX_REASONS: usize = 64;

/// A program and a backend.
type Build<'a> = (&'a str, &'a str);

#[derive(Default)]
pub struct Ledger(Mutex<State>);

#[derive(Default)]
struct State {
    usage: Usage,
    counters: HashMap<Namespace, Counters>,
    notes: BTreeMap<u16, Note>,
    /// Each namespace's places in `notes`, oldest first.
    places: HashMap<Namespace, VecDeque<u16>>,
    sequence: u64,
    unsaved_counters: HashSet<Namespace>,
    unsaved_notes: BTreeSet<u16>,
}

impl Ledger {
    pub fn new(mut statistics: Statistics) -> Self {
        let mut state =
            State { counters: statistics.counters.into_iter().collect(), ..State::default() };
        statistics.notes.sort_by_key(|(_, note)| note.sequence);
        for (place, note) in statistics.notes {
            let Some(namespace) = Namespace::parse(&note.namespace) else { continue };
            state.places.entry(namespace).or_default().push_back(place);
            state.sequence = note.sequence;
            state.notes.insert(place, note);
        }
        Self(state.into())
    }

    pub fn count(&self, namespace: &Namespace, change: impl FnOnce(&mut Counters)) {
        change(lock(&self.0).count(namespace));
    }

    pub fn count_hit(
        &self,
        namespace: &Namespace,
        (program, backend): Build<'_>,
        saved_micros: u64,
        waited: bool,
    ) {
        let mut state = lock(&self.0);
        state.usage.of(namespace, program, backend).count_hit(saved_micros);
        let counters = state.count(namespace);
        counters.hits += 1;
        counters.waits += u64::from(waited);
        counters.saved_micros = counters.saved_micros.saturating_add(saved_micros);
    }

    /// For a hit that the driver refused, or that an audit built again.
    pub fn take_hit_back(
        &self,
        namespace: &Namespace,
        (program, backend): Build<'_>,
        saved_micros: u64,
    ) {
        let mut state = lock(&self.0);
        state.usage.of(namespace, program, backend).take_hit_back(saved_micros);
        let counters = state.count(namespace);
        counters.hits = counters.hits.saturating_sub(1);
        counters.saved_micros = counters.saved_micros.saturating_sub(saved_micros);
    }

    pub fn count_miss(&self, namespace: &Namespace, why: Explanation) {
        let mut state = lock(&self.0);
        state.count(namespace).misses += 1;
        state.usage.of(namespace, &why.program, &why.backend).misses += 1;
        state.note(namespace, why);
    }

    /// `why.field` is the reason.
    pub fn count_bypass(&self, namespace: &Namespace, why: Explanation) {
        let mut state = lock(&self.0);
        add_bypasses(state.count(namespace), &why.field, 1);
        state.usage.of(namespace, &why.program, &why.backend).bypasses += 1;
        state.note(namespace, why);
    }

    /// Makes a bypass of the latest miss of `key`.
    pub fn recount_as_bypass(&self, namespace: &Namespace, key: Key, why: Explanation) {
        let mut state = lock(&self.0);
        let counters = state.count(namespace);
        counters.misses = counters.misses.saturating_sub(1);
        add_bypasses(counters, &why.field, 1);
        if let Some(miss) = state.amend(namespace, key) {
            (miss.cause, miss.field, miss.detail) = (why.cause, why.field, why.detail);
            miss.micros = why.micros;
            let (program, backend) = (miss.program.clone(), miss.backend.clone());
            let usage = state.usage.of(namespace, &program, &backend);
            (usage.misses, usage.bypasses) = (usage.misses - 1, usage.bypasses + 1);
        }
    }

    /// Says how long the latest miss of `key` took to build.
    pub fn time_miss(&self, namespace: &Namespace, key: Key, micros: u64) {
        if let Some(miss) = lock(&self.0).amend(namespace, key) {
            miss.micros = micros;
        }
    }

    /// A note that comes after all others, and is not kept here.
    pub fn stamp(&self, namespace: &Namespace, explanation: Explanation) -> Note {
        lock(&self.0).stamp(namespace, explanation)
    }

    /// Makes new notes come after one that was kept elsewhere.
    pub fn follow(&self, note: &Note) {
        let mut state = lock(&self.0);
        state.sequence = state.sequence.max(note.sequence);
    }

    pub(super) fn take_usage(&self) -> Usage {
        std::mem::take(&mut lock(&self.0).usage)
    }

    /// The sum over the namespaces that `counts` picks.
    pub fn sum(&self, counts: impl Fn(&Namespace) -> bool) -> Counters {
        let state = lock(&self.0);
        let mut sum = Counters::default();
        for (_, one) in state.counters.iter().filter(|(namespace, _)| counts(namespace)) {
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
        let state = lock(&self.0);
        let places = state.places.iter().filter(|(namespace, _)| counts(namespace));
        let mut notes: Vec<_> =
            places.flat_map(|(_, places)| places).map(|place| &state.notes[place]).collect();
        notes.sort_by_key(|note| std::cmp::Reverse(note.sequence));
        notes.into_iter().take(limit).cloned().collect()
    }

    /// What has changed since the last call, if anything.
    pub fn take_unsaved(&self) -> Option<Statistics> {
        let state = &mut *lock(&self.0);
        let counters = state.unsaved_counters.drain();
        let notes = std::mem::take(&mut state.unsaved_notes).into_iter();
        let statistics = Statistics {
            counters: counters.map(|name| (name.clone(), state.counters[&name].clone())).collect(),
            notes: notes.map(|place| (place, state.notes[&place].clone())).collect(),
        };
        (!statistics.counters.is_empty() || !statistics.notes.is_empty()).then_some(statistics)
    }

    /// Makes the next save a complete one.
    pub fn mark_unsaved(&self) {
        let state = &mut *lock(&self.0);
        state.unsaved_counters.extend(state.counters.keys().cloned());
        state.unsaved_notes.extend(state.notes.keys());
    }
}

impl State {
    fn count(&mut self, namespace: &Namespace) -> &mut Counters {
        self.unsaved_counters.insert(namespace.clone());
        self.counters.entry(namespace.clone()).or_default()
    }

    fn note(&mut self, namespace: &Namespace, explanation: Explanation) {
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

    fn stamp(&mut self, namespace: &Namespace, explanation: Explanation) -> Note {
        self.sequence += 1;
        Note { sequence: self.sequence, namespace: namespace.to_string(), explanation }
    }

    /// The latest note on `key`, to be corrected.
    fn amend(&mut self, namespace: &Namespace, key: Key) -> Option<&mut Explanation> {
        let concerns = |place: &&u16| self.notes[place].explanation.key == key.0.0[..];
        let place = *self.places.get(namespace)?.iter().rev().find(concerns)?;
        self.unsaved_notes.insert(place);
        self.notes.get_mut(&place).map(|note| &mut note.explanation)
    }
}

fn add_bypasses(counters: &mut Counters, reason: &str, count: u64) {
    let known = counters.bypasses.len() < MAX_REASONS || counters.bypasses.contains_key(reason);
    *counters.bypasses.entry(if known { reason } else { "other" }.into()).or_default() += count;
}
