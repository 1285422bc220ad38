//! The orders of keys that a job may be following, and how far each has been fetched.

use std::collections::{HashMap, HashSet, VecDeque};

use jitcache_proto::{Digest, Key};
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::namespace::Namespace;

const MAX_GUESSES: usize = 8;
/// Content that may be fetched and not used, beside the packs.
const FIRST_BUDGET: u64 = 4 << 20;

pub enum Step {
    Idle,
    /// The token is cancelled when the fetch has ended.
    Fetched(Instant, CancellationToken),
    Used,
}

#[derive(Default)]
pub struct Guess {
    pub steps: Vec<(Key, Step)>,
    pub places: HashMap<Key, usize>,
    /// The packs that go on from here, and where they are.
    pub sequel: Option<(Namespace, Vec<Digest>)>,
}

pub struct Guesses {
    /// The last one that was right comes first.
    pub guesses: VecDeque<Guess>,
    pub packs: HashSet<Digest>,
    /// The packs on their way.
    pub loading: TaskTracker,
    pub uses: VecDeque<Instant>,
    pub budget: u64,
}

impl Default for Guesses {
    fn default() -> Self {
        let (guesses, packs, uses) = Default::default();
        let loading = TaskTracker::new();
        loading.close();
        Self { guesses, packs, loading, uses, budget: FIRST_BUDGET }
    }
}

impl Guesses {
    pub fn add(&mut self, keys: Vec<Key>, sequel: Option<(Namespace, Vec<Digest>)>) {
        let places = keys.iter().enumerate().map(|(place, key)| (*key, place)).collect();
        let steps = keys.into_iter().map(|key| (key, Step::Idle)).collect();
        self.guesses.truncate(MAX_GUESSES - 1);
        self.guesses.push_front(Guess { steps, places, sequel });
    }

    /// Puts the guess that has `key` first, and returns the key's place in it.
    pub fn find(&mut self, key: Key) -> Option<usize> {
        let index = self.guesses.iter().position(|guess| guess.places.contains_key(&key))?;
        let guess = self.guesses.remove(index)?;
        self.guesses.push_front(guess);
        self.guesses[0].places.get(&key).copied()
    }
}
