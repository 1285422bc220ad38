//! The object store that a cluster shares. It knows nothing of the local store.

mod ahead;
mod bucket;
mod census;
mod download;
mod folder;
mod health;
mod job;
mod layout;
mod lease;
mod marks;
mod pace;
mod packs;
mod pool;
pub mod prune;
mod upload;

use std::{
    collections::HashMap,
    io,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

pub use bucket::Location;
pub use download::Held;
use jitcache_proto::{
    Key,
    seal::{KeyError, SigningKey, TrustedKeys},
    v1::{Problem, RemoteState},
};
pub use lease::{Claim, Turn, Verdict};
pub use pace::Outlook;
use tokio::{sync::Semaphore, time::Instant};
use tokio_util::task::TaskTracker;

use crate::namespace::{Caller, EntryId, Namespace};

/// Leaves room for the rest within the promised 2 seconds.
pub const DEFAULT_PATIENCE: Duration = Duration::from_millis(1200);

/// Requests at once for what no application has asked for yet.
const MAX_FETCHES: usize = 64;
const MAX_FAILED_BIDS: u64 = 3;
const NO_TRUST: &str = "this shared daemon trusts no key and none of the store's writers";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Failed(String),
    #[error("the remote store is paused: {0}")]
    Paused(String),
    #[error("the remote entry was refused: {0}")]
    Refused(String),
    #[error("the remote entry has the unknown format {0}, and was left untouched")]
    Format(String),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    pub fn altered_content() -> Self {
        Self::Refused("its content is altered or cut short".into())
    }

    /// Whether the store answered, with an object that cannot be used.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Format(_))
    }
}

pub type Result<T> = std::result::Result<T, Error>;

pub struct Options {
    pub location: Location,
    pub read_only: bool,
    pub patience: Duration,
    /// How often a lease is rewritten.
    pub renewal: Duration,
    pub signing_key_file: Option<PathBuf>,
    pub trusted_keys_file: Option<PathBuf>,
    /// Whether a record needs no signature, unless there are keys.
    pub trust_writers: bool,
}

pub struct Remote {
    location: Location,
    bucket: bucket::Bucket,
    pub health: health::Health,
    read_only: bool,
    renewal: Duration,
    signing: Option<SigningKey>,
    trusted: TrustedKeys,
    trusts_nobody: bool,
    jobs: job::Jobs,
    censuses: census::Censuses,
    pool: pool::Pool,
    marks: marks::Marks,
    fetches: Semaphore,
    upload_memory: Semaphore,
    /// The tasks that write what ended jobs leave.
    scribes: TaskTracker,
    /// Names this daemon in its leases.
    node: String,
    /// The nodes whose leases were found silent, and when.
    dead: Mutex<HashMap<String, Instant>>,
    /// The tasks that renew and remove leases.
    keepers: TaskTracker,
    /// Leases that could not be written, since the last upload.
    failed_bids: AtomicU64,
    downloads: AtomicU64,
    uploads: AtomicU64,
    refused: AtomicU64,
}

impl Remote {
    pub fn start(options: Options) -> Result<Arc<Self>> {
        let signing = options.signing_key_file.as_deref().map(SigningKey::read).transpose()?;
        let trusted = options.trusted_keys_file.as_deref().map(TrustedKeys::read).transpose()?;
        let mut trusted = trusted.unwrap_or_default();
        signing.iter().for_each(|own| trusted.add(own));
        let (keepers, failed_bids, downloads, uploads, refused) = Default::default();
        let (censuses, pool, marks, dead) = Default::default();
        let scribes = TaskTracker::new();
        scribes.close();
        let remote = Arc::new(Self {
            bucket: bucket::Bucket::open(&options.location)?,
            location: options.location,
            health: health::Health::new(options.patience),
            // Its unsigned records would replace signed ones, and its peers would refuse them.
            read_only: options.read_only || (signing.is_none() && !trusted.is_empty()),
            trusts_nobody: trusted.is_empty() && !options.trust_writers,
            renewal: options.renewal,
            signing,
            trusted,
            jobs: job::Jobs::new(options.patience),
            censuses,
            pool,
            marks,
            fetches: Semaphore::new(MAX_FETCHES),
            upload_memory: Semaphore::new(upload::MEMORY),
            scribes,
            node: format!("{:016x}", fastrand::u64(..)),
            dead,
            keepers,
            failed_bids,
            downloads,
            uploads,
            refused,
        });
        if remote.trusts_nobody {
            let Problem { cause, remedy } = no_trust();
            tracing::warn!("{cause}; {remedy}");
        }
        let prober = remote.clone();
        tokio::spawn(async move { prober.health.recover(|| prober.probe()).await });
        Ok(remote)
    }

    pub fn is_writable(&self) -> bool {
        !self.read_only
    }

    /// Asks for the cluster's lease, and waits up to `limit` while another node has it.
    pub async fn turn(
        self: &Arc<Self>,
        namespace: &Namespace,
        key: Key,
        limit: Duration,
        on_wait: impl FnOnce(),
    ) -> Result<Turn> {
        if !self.takes_leases() || self.health.is_paused() {
            return Ok(Turn::Build(None));
        }
        self.contend(layout::Stem::new(namespace, key), limit, on_wait).await
    }

    /// A claim that takes the cluster's lease only if the build turns out to be long.
    pub fn claim_later(self: &Arc<Self>, caller: &Caller, key: Key) -> Option<Claim> {
        let stem = layout::Stem::new(&caller.target().filter(|_| self.takes_leases())?, key);
        let latency = self.health.latency();
        Some(self.bid_later(stem, self.jobs.of(caller, |job| job.pace.long_build(latency))))
    }

    /// Nobody should wait for a node that does not upload, nor a node for what it would refuse.
    fn takes_leases(&self) -> bool {
        let uploads = !self.read_only && self.failed_bids.load(Relaxed) < MAX_FAILED_BIDS;
        uploads && !self.trusts_nobody
    }

    async fn probe(&self) -> Result<()> {
        self.bucket.get(&format!("{}/published/probe", layout::ROOT)).await.map(drop)
    }

    /// Returns when uploads have stopped getting on.
    pub async fn stalled(&self) {
        self.health.stalled(|| self.probe()).await;
    }

    /// Notes a hit from the local store, so that `prune` spares the entry.
    pub fn count_use(&self, id: &EntryId) {
        self.marks.add_unless_known(&id.namespace, &layout::Stem::new(&id.namespace, id.key));
    }

    pub fn count_refusal(&self) {
        self.refused.fetch_add(1, Relaxed);
    }

    /// Returns when no lease is held any more.
    pub async fn released(&self) {
        self.keepers.close();
        self.keepers.wait().await;
    }

    pub fn state(&self, pending_uploads: u64) -> RemoteState {
        let (errors, last_error) = self.health.errors();
        RemoteState {
            url: self.location.to_string(),
            read_only: self.read_only,
            paused: self.health.is_paused(),
            last_error,
            pending_uploads,
            downloads: self.downloads.load(Relaxed),
            uploads: self.uploads.load(Relaxed),
            errors,
            refused: self.refused.load(Relaxed),
        }
    }

    pub fn problems(&self, uploads_fail: bool) -> Vec<Problem> {
        let remedy = "check the store, the network and the daemon's credentials; it tries again";
        let failing = |what| Problem {
            cause: format!("{what}: {}", self.health.errors().1),
            remedy: remedy.into(),
        };
        let paused = self.health.is_paused().then(|| failing("the remote store is paused"));
        let uploads = uploads_fail.then(|| failing("uploads to the remote store fail"));
        paused.or(uploads).into_iter().chain(self.trusts_nobody.then(no_trust)).collect()
    }
}

fn no_trust() -> Problem {
    Problem {
        cause: format!("no remote entry is served: {NO_TRUST}"),
        remedy: "give it --signing-key-file, --trusted-keys-file or --trust-remote-writers".into(),
    }
}

/// Between half of `time` and all of it, so that nodes fall out of step.
pub fn jittered(time: Duration) -> Duration {
    time.mul_f64(0.5 + fastrand::f64() / 2.0)
}
