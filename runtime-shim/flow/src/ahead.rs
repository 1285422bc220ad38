//! Fetches many entries in one call, while hits follow each other closely in an order that the
//! daemon has seen before. The daemon is told of such hits by the next call.

use std::{
    collections::VecDeque,
    mem, process,
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use bytes::Bytes;
use jitcache_client::Endpoint;
use jitcache_proto::{
    Key,
    limits::MAX_FORESEEN,
    v1::{ForeseeRequest, Foreseen},
};

use crate::{Mode, cache::Daemon, files::Checker, question::Entry};

/// After a longer pause, a round trip is too small a part of the time to be worth saving.
const MAX_PAUSE: Duration = Duration::from_millis(2);
/// How long an entry may be used, though it may have been removed or replaced meanwhile.
const FRESH: Duration = Duration::from_millis(50);
/// How many hits in a row start it. This doubles whenever the order turns out to be another.
const FIRST_STREAK: u32 = 16;
const FIRST_WINDOW: usize = 8;

/// Only ever tried, never waited for: a `fork` can leave it locked for ever.
#[derive(Default)]
pub(crate) struct Ahead(Mutex<State>);

#[derive(Default)]
struct State {
    process: u32,
    streak: u32,
    failures: u32,
    last_hit: Option<Instant>,
    /// The entries that are expected, and when they were asked for.
    held: VecDeque<Foreseen>,
    asked: Option<Instant>,
    used: Vec<Bytes>,
}

fn is_within(time: Option<Instant>, limit: Duration) -> bool {
    time.is_some_and(|time| time.elapsed() < limit)
}

impl Ahead {
    fn state(&self) -> Option<MutexGuard<'_, State>> {
        let (mut state, process) = (self.0.try_lock().ok()?, process::id());
        if state.process != process {
            *state = State { process, ..State::default() };
        }
        Some(state)
    }

    /// Notes a hit that took a call of its own.
    pub fn count_hit(&self) {
        if let Some(mut state) = self.state() {
            state.streak = if is_within(state.last_hit, MAX_PAUSE) {
                state.streak.saturating_add(1)
            } else {
                1
            };
            state.last_hit = Some(Instant::now());
        }
    }
}

impl Daemon {
    /// The entry for the checker's key, if it was foreseen and its inputs hold.
    pub fn foreseen(&self, checker: &Checker) -> Option<Entry> {
        let (mut state, key) = (self.ahead.state()?, checker.key);
        let is_next = |state: &State| state.held.front().is_some_and(|it| it.key == key.0.0[..]);
        if !(is_next(&state) && is_within(state.asked, FRESH)) {
            if state.asked.is_some() && state.used.len() < 2 {
                (state.streak, state.failures) = (0, state.failures + 1);
            }
            let is_quick = state.streak >= FIRST_STREAK << state.failures.min(12)
                && is_within(state.last_hit, MAX_PAUSE)
                && matches!(self.settings.endpoint, Endpoint::Unix(_));
            let window = (2 * state.used.len()).clamp(FIRST_WINDOW, MAX_FORESEEN);
            self.ask_ahead(&mut state, is_quick.then_some((key, window)));
        }
        let entry = is_next(&state).then(|| state.held.pop_front()).flatten().and_then(|it| {
            checker.check(&it.dependencies).ok()?;
            Some(Entry { hit: it.hit?.try_into().ok()?, dependencies: it.dependencies })
        });
        if entry.is_some() {
            state.used.push(key.0.to_bytes());
            state.last_hit = Some(Instant::now());
        }
        entry
    }

    /// Tells the daemon of the hits that it does not know of, and forgets what was foreseen.
    pub fn settle(&self) {
        if let Some(mut state) = self.ahead.state() {
            self.ask_ahead(&mut state, None);
        }
    }

    fn ask_ahead(&self, state: &mut State, wanted: Option<(Key, usize)>) {
        (state.held, state.asked) = (VecDeque::new(), wanted.map(|_| Instant::now()));
        if wanted.is_some() || !state.used.is_empty() {
            let request = ForeseeRequest {
                used: mem::take(&mut state.used),
                first: wanted.map(|it| it.0.0.to_bytes()).unwrap_or_default(),
                count: wanted.map_or(0, |it| it.1 as u32),
                read_only: self.settings.mode == Mode::ReadOnly,
                program: self.program.clone(),
            };
            // An older daemon refuses it, which counts as another order.
            state.held = self.client.foresee(request).unwrap_or_default().into();
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.settle();
    }
}
