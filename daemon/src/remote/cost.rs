//! Whether asking the store is likely to cost less than it saves.
//!
//! | The key is | The node |
//! |---|---|
//! | likely to take 10 round trips to build, among the job's first, or being built elsewhere | looks it up, and takes or waits for its lease |
//! | in the store, or being fetched ahead | downloads it, unless building has proved quicker |
//! | not in the store | builds at once. If that takes unusually long, or 250 ms and 3 round trips, it takes the lease in the background |
//! | unknown | looks it up if the build takes 4 round trips, or if recent keys were there often enough to pay |

use std::{collections::VecDeque, time::Duration};

/// The builds that the next one's time is guessed from.
const HISTORY: usize = 16;
/// The share of the daemon's patience that a job may lose on asking before it knows better.
const ALLOWANCE: f64 = 0.25;
/// The share of a job's own build time that it may spend on questions that are unlikely to pay.
const OVERHEAD_SHARE: f64 = 0.02;
/// After this many hits in a row, another node is probably ahead of this one.
const STREAK: u32 = 8;
const LONG_BUILD: Duration = Duration::from_millis(250);
const FIRST_HITS: u32 = 3;

/// What is known of a key without asking.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Presence {
    Absent,
    Unknown,
    Present,
    /// Another node is building it.
    Leased,
    /// It is being fetched ahead.
    Expected,
}

/// One job's builds and lookups so far.
pub struct CostModel {
    builds: VecDeque<f64>,
    patience: f64,
    /// Time saved, less time spent asking, up to the patience. Both are in seconds.
    budget: f64,
    /// That the store has a key.
    chance: f64,
    streak: u32,
}

impl CostModel {
    pub fn new(patience: Duration) -> Self {
        let patience = patience.as_secs_f64();
        let budget = ALLOWANCE * patience;
        Self { builds: VecDeque::new(), patience, budget, chance: 0.5, streak: 0 }
    }

    pub fn built(&mut self, time: Duration) {
        self.remember(time);
        self.earn(OVERHEAD_SHARE * time.as_secs_f64());
        self.streak = 0;
    }

    pub fn fetched(&mut self, build_time: Duration) {
        self.remember(build_time);
        self.earn(build_time.as_secs_f64());
        self.streak = self.streak.saturating_add(1);
        self.learn(true);
    }

    pub fn spent(&mut self, time: Duration) {
        self.earn(-time.as_secs_f64());
    }

    /// Notes whether the store turned out to have a key.
    pub fn learn(&mut self, had_it: bool) {
        self.chance += (f64::from(had_it) - self.chance) / 4.0;
    }

    /// A miss takes one round trip, and a hit two.
    pub fn looks(&self, presence: Presence, latency: Duration) -> bool {
        let trip = latency.as_secs_f64();
        self.leases(presence, latency)
            || match (presence, self.build_time()) {
                (Presence::Expected, _) => true,
                (Presence::Absent, _) => false,
                // Fetching ahead takes a few hits to begin.
                _ if (1..=FIRST_HITS).contains(&self.streak) => true,
                (Presence::Unknown, Some(build)) => {
                    build >= 4.0 * trip || self.chance * build >= (1.0 + self.chance) * trip
                }
                (_, build) => self.has_budget(trip) || build >= Some(2.0 * trip),
            }
    }

    /// A lease takes up to three round trips, with the lookups before and after it.
    pub fn leases(&self, presence: Presence, latency: Duration) -> bool {
        let trip = latency.as_secs_f64();
        presence == Presence::Leased
            || self.budget >= 3.0 * trip
            || (self.streak >= STREAK && self.has_budget(trip))
            || match self.build_time() {
                Some(build) => build >= 10.0 * trip,
                None => 2.0 * trip <= self.patience && self.budget > -2.0 * trip,
            }
    }

    /// How long a build that took no lease runs before it does.
    pub fn long_build(&self, latency: Duration) -> Duration {
        let usual = LONG_BUILD.max(3 * latency).as_secs_f64();
        let unusual = self.build_time().map_or(usual, |build| (5.0 * build).max(usual / 4.0));
        Duration::from_secs_f64(usual.min(unusual))
    }

    /// A few lookups at a loss may find a hint.
    fn has_budget(&self, trip: f64) -> bool {
        self.budget > -6.0 * trip
    }

    fn build_time(&self) -> Option<f64> {
        let count = self.builds.len() as f64;
        (count > 0.0).then(|| self.builds.iter().sum::<f64>() / count)
    }

    fn remember(&mut self, build_time: Duration) {
        self.builds.truncate(HISTORY - 1);
        self.builds.push_front(build_time.as_secs_f64());
    }

    fn earn(&mut self, seconds: f64) {
        self.budget = (self.budget + seconds).min(self.patience);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time of a cold job over its time without a cache, and how many leases it took.
    fn cold(presence: Presence, count: u32, build_millis: u64, latency_millis: u64) -> (f64, u32) {
        let [build, latency] = [build_millis, latency_millis].map(Duration::from_millis);
        let (mut cost, mut trips, mut leases) =
            (CostModel::new(crate::remote::breaker::DEFAULT_PATIENCE), 0, 0);
        for _ in 0..count {
            let leased = u32::from(cost.leases(presence, latency));
            let now = u32::from(cost.looks(presence, latency)) + 2 * leased;
            (trips, leases) = (trips + now, leases + leased);
            cost.spent(latency * now);
            cost.built(build);
            cost.learn(false);
        }
        (1.0 + (latency * trips).div_duration_f64(build * count), leases)
    }

    #[test]
    fn cheap_builds_hardly_ask_and_dear_ones_take_leases() {
        for presence in [Presence::Absent, Presence::Unknown] {
            for latency in [1, 30, 100, 200] {
                assert!(
                    cold(presence, 2000, 10, latency).0 < if latency == 1 { 1.31 } else { 1.06 }
                );
                assert_eq!(cold(presence, 10, 3000, latency).1, 10);
            }
            assert!(cold(presence, 100, 150, 100).0 < 1.05);
        }
    }
}
