//! The cache's policy: lookups, leases, eviction and accounting. It knows neither gRPC nor RocksDB.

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

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use bytesize::ByteSize;
pub use catalog::Cursor;
pub use get::{Answer, Query};
use jitcache_proto::{
    Invalid, Variant,
    limits::MAX_MESSAGE,
    v1::{Explanation, StatsResponse},
};
pub use lease::{Lease, RENEWAL};
use prost::Message;
use tokio::sync::Notify;

use crate::{
    namespace::{Caller, EntryId, Namespace},
    remote::{self, Remote},
    store::{self, Store, Use},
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
        "the entry takes {}, and the whole store is limited to {}; raise --max-size",
        ByteSize(*size), ByteSize(*limit)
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
    pub leases_per_user: usize,
}

pub struct Cache {
    store: Store,
    remote: Option<Arc<Remote>>,
    bans: audit::Bans,
    looks: cluster::Looks,
    uploads: uploads::Uploads,
    limits: Limits,
    started: Instant,
    no_dependencies: Variant,
    leases: lease::Leases,
    ledger: Mutex<ledger::Ledger>,
    pub problems: problems::Problems,
    /// Hits that the store has not been told of.
    uses: Mutex<HashMap<EntryId, Use>>,
    /// Held while `uses` are written.
    saving: Mutex<()>,
    /// Held while space is made, reserved or filled.
    room: Mutex<()>,
    reserved: Mutex<BTreeMap<Namespace, u64>>,
    space_freed: Notify,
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
            remote,
            looks: Default::default(),
            uploads: Default::default(),
            limits,
            started: Instant::now(),
            no_dependencies: Variant::of(&[]),
            leases: lease::Leases::new(limits.max_lease, limits.leases_per_user),
            problems: Default::default(),
            uses: Default::default(),
            saving: Default::default(),
            room: Default::default(),
            reserved: Default::default(),
            space_freed: Default::default(),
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
        let remote = self.remote.as_ref();
        let mut problems = self.problems.current();
        problems.extend(remote.iter().flat_map(|it| it.problems(self.uploads.are_failing())));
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
            remote: remote.map(|remote| remote.state(self.uploads.pending(|_| true))),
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
            size < MAX_MESSAGE
        });
        notes.sort_by_key(|note| Reverse(note.sequence));
        notes.into_iter().take(limit).map(|note| note.explanation).collect()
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
