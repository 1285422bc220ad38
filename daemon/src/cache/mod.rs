//! The cache's policy: lookups, leases, eviction and accounting. It knows neither gRPC nor RocksDB.
//!
//! Locks are taken in this order, and only the last kind on a network thread:
//!
//! 1. `closed`, or `Space::room`; never both
//! 2. `Recency::saving`
//! 3. the store's own: its salvage, then its writer
//! 4. one of the rest: `Space::reserved`, `Recency::unsaved`, `ledger`, `bans`, `leases`,
//!    `problems` and the cluster's. None of them is held over disk work or while another
//!    is taken.

mod audit;
mod catalog;
mod cluster;
mod eviction;
mod explain;
mod get;
mod lease;
mod ledger;
mod problems;
mod put;
mod scrub;
mod space;
mod upkeep;
mod uploads;
mod usage;
mod waits;

use std::{
    cmp::Reverse,
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use bytesize::ByteSize;
pub use catalog::Cursor;
pub use get::{Answer, Query};
use jitcache_proto::{
    Invalid,
    limits::{MAX_MESSAGE, MAX_TEXT},
    v1::{Explanation, Problem, StatsResponse},
};
pub use lease::Lease;
use prost::Message;

use crate::{
    confines,
    namespace::{Caller, Namespace},
    remote::{self, Remote},
    settings::advice,
    store::{self, Store},
    sync::lock,
};

/// Keep-alives would otherwise make an application wait for ever on a disk that hangs.
const MAX_BLOCKING: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the payload stopped short of its size")]
    Abandoned,
    #[error(
        "the entry takes {}, and the whole store is limited to {}; raise {}",
        ByteSize(*size), ByteSize(*limit), advice::setting("max-size")
    )]
    OverLimit { size: u64, limit: u64 },
    #[error("the entry takes {}, more than one user's share of the full store", ByteSize(*size))]
    Share { size: u64 },
    #[error("writes that are under way hold all the store's space")]
    Crowded,
    #[error("the store's disk does not answer")]
    Stuck,
    #[error("this caller lacks the right to {0}")]
    Denied(&'static str),
    #[error("an audit found that this payload differs from a real build")]
    Banned,
    #[error("this user has too many mismatches for another to be remembered")]
    TooManyBans,
    #[error("there is no such lease")]
    NoLease,
    #[error("there is no such entry")]
    NoEntry,
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Remote(#[from] remote::Error),
    #[error("the request's work was cut short: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
}

impl Error {
    pub fn is_too_large(&self) -> bool {
        matches!(
            self,
            Self::OverLimit { .. } | Self::Share { .. } | Self::Invalid(Invalid::TooLarge { .. })
        )
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub max_bytes: u64,
    pub max_lease: Duration,
    pub renewal: Duration,
    pub leases_per_user: usize,
}

pub struct Cache {
    store: Store,
    limits: Limits,
    started: Instant,
    leases: lease::Leases,
    space: space::Space,
    recency: upkeep::Recency,
    ledger: Mutex<ledger::Ledger>,
    bans: audit::Bans,

    cluster: cluster::Cluster,
    pub problems: problems::Problems,
    /// Held while the store is reopened or closed.
    closed: Mutex<bool>,
}

impl Cache {
    pub fn new(store: Store, remote: Option<Arc<Remote>>, limits: Limits) -> Arc<Self> {
        let bans = audit::Bans::new(store.bans().unwrap_or_default());
        let mut ledger = ledger::Ledger::new(store.books().unwrap_or_default());
        bans.select(|_, _, ban| ban.note.as_ref().map(|note| ledger.follow(note)));
        let cache = Arc::new(Self {
            ledger: Mutex::new(ledger),
            bans,

            store,
            cluster: cluster::Cluster::new(remote),
            limits,
            started: Instant::now(),
            leases: lease::Leases::new(limits),
            space: Default::default(),
            recency: Default::default(),
            problems: Default::default(),
            closed: Default::default(),
        });
        cache.heal();
        cache
    }

    /// Runs `work` on a thread that may block.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let cache = self.clone();
        let work = tokio::task::spawn_blocking(move || work(&cache));
        tokio::time::timeout(MAX_BLOCKING, work).await.map_err(|_| Error::Stuck)??
    }

    pub fn stats(&self, caller: &Caller) -> StatsResponse {
        let totals = self.store.totals();
        let (leases, waiters) = self.leases.census(|holder| caller.oversees(holder));
        let remote = self.cluster.remote.as_ref();
        let mut problems = self.problems.current();
        problems
            .extend(remote.iter().flat_map(|it| it.problems(self.cluster.uploads.are_failing())));
        StatsResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            directory: self.store.path().to_string_lossy().into_owned(),
            uptime_seconds: self.started.elapsed().as_secs(),
            namespace: caller.namespace.to_string(),
            max_bytes: self.limits.max_bytes,
            bytes: totals.values().map(|sum| sum.bytes).sum(),
            entries: totals.values().map(|sum| sum.entries).sum(),
            counters: Some(lock(&self.ledger).sum(|namespace| caller.oversees(namespace))),
            leases,
            waiters,
            problems,
            warnings: self.warnings(),
            remote: remote.map(|remote| remote.state(self.cluster.uploads.pending(|_| true))),
            ..StatsResponse::default()
        }
    }

    /// The space that the namespaces that `covers` picks take up.
    pub fn bytes(&self, covers: impl Fn(&Namespace) -> bool) -> u64 {
        self.store.totals().iter().filter(|(name, _)| covers(name)).map(|(_, sum)| sum.bytes).sum()
    }

    pub fn explain(&self, caller: &Caller, limit: usize) -> Vec<Explanation> {
        let mut notes =
            self.bans.select(|name, _, ban| ban.note.clone().filter(|_| caller.oversees(name)));
        notes.sort_by_key(|note| Reverse(note.sequence));
        notes.extend(lock(&self.ledger).recent(|namespace| caller.oversees(namespace), limit));
        // Mismatches have the first claim on the reply's room.
        let mut size = 0;
        notes.retain(|note| {
            size += note.encoded_len();
            size < MAX_MESSAGE - MAX_TEXT
        });
        notes.sort_by_key(|note| Reverse(note.sequence));
        let mut all = Vec::from_iter(notes.into_iter().map(|note| note.explanation));
        if let Some(damage) = self.explain_damage() {
            all.insert(all.partition_point(|later| later.time >= damage.time), damage);
        }
        all.truncate(limit);
        all
    }

    /// Ends the reports of a repaired index. It blocks.
    pub fn acknowledge_damage(&self) -> Result<()> {
        Ok(self.store.acknowledge_damage()?)
    }

    fn warnings(&self) -> Vec<Problem> {
        let damage = self.explain_damage().map(|Explanation { time, detail, .. }| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(time);
            Problem {
                cause: format!("at {}, {detail}", humantime::format_rfc3339_seconds(time)),
                remedy: "check the disk; `jitcache verify` by its administrator ends this notice"
                    .into(),
            }
        });
        damage.into_iter().chain(confines::warnings()).chain(advice::doubts().to_vec()).collect()
    }

    /// Deletes the files that no entry names. It blocks.
    pub fn sweep(&self) -> Result<()> {
        Ok(self.store.sweep()?)
    }
}

fn now_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs())
}

#[cfg(test)]
mod tests;
