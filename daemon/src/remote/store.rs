//! One remote store, as the cache uses it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::Stream;
use jitcache_proto::{
    Digest, Key,
    v1::{Entry, Problem, RemoteState},
};
use tokio_util::sync::CancellationToken;

use super::{
    breaker::CircuitBreaker,
    bucket::Bucket,
    cost::Presence,
    error::Result,
    job::Jobs,
    layout::{self, Stem},
    lease::{Claim, Leases, Turn},
    link::Link,
    listing::Listings,
    location::Location,
    options::Options,
    packs::Packs,
    prefetch::Prefetcher,
    reader::Reader,
    revocations::Revocations,
    trust::NO_TRUST,
    writer::Writer,
};
use crate::namespace::{Caller, EntryId, Namespace};

/// How old a listing may be for a node that is just behind another.
const FOLLOWING: Duration = Duration::from_millis(300);

/// How to go about a key that this node lacks.
pub struct Plan {
    pub presence: Presence,
    pub looks: bool,
}

pub struct Remote {
    location: Location,
    /// Names the store in the index, as the place that entries came from.
    pub id: Digest,
    /// Names it there together with the signing key, as the place that uploads are meant for.
    pub destination: Digest,
    pub patience: Duration,
    pub revocations: Arc<Revocations>,
    stopped: CancellationToken,
    pub link: Arc<Link>,
    pub reader: Reader,
    pub writer: Writer,
    pub prefetcher: Arc<Prefetcher>,
    pub leases: Arc<Leases>,
    jobs: Arc<Jobs>,
    listings: Arc<Listings>,
    packs: Arc<Packs>,
    downloads: AtomicU64,
    refused: AtomicU64,
}

impl Remote {
    /// It works in the background until [`Self::stop`].
    pub fn start(options: Options, bucket: Bucket) -> Arc<Self> {
        let (destination, read_only) =
            (options.destination(), options.read_only || !options.trust.may_upload());
        if options.trust.trusts_nobody {
            let Problem { cause, remedy } = no_trust();
            tracing::warn!("{cause}; {remedy}");
        }
        let link =
            Arc::new(Link::new(bucket, CircuitBreaker::new(options.patience), options.trust));
        let revocations = Arc::new(Revocations::new(link.clone(), read_only));
        let (jobs, listings) =
            (Arc::new(Jobs::new(options.patience)), Arc::new(Listings::new(link.clone())));
        let (reader, leases) =
            (Reader { link: link.clone() }, Arc::new(Leases::new(link.clone(), options.renewal)));
        let writer = Writer::new(
            link.clone(),
            listings.clone(),
            jobs.clone(),
            leases.clone(),
            revocations.clone(),
            read_only,
        );
        let packs = Arc::new(Packs::new(link.clone(), writer.read_only));
        let prefetcher = Arc::new(Prefetcher {
            link: link.clone(),
            reader: reader.clone(),
            listings: listings.clone(),
            packs: packs.clone(),
            jobs: jobs.clone(),
        });
        let (downloads, refused, stopped) = Default::default();
        let remote = Arc::new(Self {
            location: options.target.location,
            id: options.target.id,
            destination,
            patience: options.patience,
            revocations,
            stopped,
            link,
            reader,
            writer,
            prefetcher,
            leases,
            jobs,
            listings,
            packs,
            downloads,
            refused,
        });
        let prober = remote.clone();
        remote.spawn(async move { prober.link.breaker.recover(|| prober.probe()).await });
        remote
    }

    /// Runs `work` until [`Self::stop`].
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(work));
    }

    pub fn stop(&self) {
        self.stopped.cancel();
    }

    pub fn is_writable(&self) -> bool {
        !self.writer.read_only
    }

    /// Nobody should wait for a node that does not upload, nor a node for what it would refuse.
    fn takes_leases(&self) -> bool {
        self.is_writable() && self.leases.can_be_written() && !self.link.trust.trusts_nobody
    }

    /// An entry's payload. The caller checks its size and its hash, and may stop at any point.
    pub async fn content(
        &self,
        caller: &Caller,
        id: &EntryId,
        digest: Digest,
        size: u64,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<'_>> {
        self.reader.content(id, digest, size, &|| self.prefetcher.earn(caller, size)).await
    }

    /// Asks for the cluster's lease, and waits up to `limit` while another node has it.
    pub async fn turn(
        &self,
        namespace: &Namespace,
        key: Key,
        limit: Duration,
        on_wait: impl FnOnce(),
    ) -> Result<Turn> {
        if !self.takes_leases() || self.link.breaker.is_paused() {
            return Ok(Turn::Build(None));
        }
        self.leases.contend(Stem::new(namespace, key), limit, on_wait).await
    }

    /// A claim that takes the cluster's lease only if the build turns out to be long.
    pub fn claim_later(&self, caller: &Caller, key: Key) -> Option<Claim> {
        let stem = Stem::new(&caller.target().filter(|_| self.takes_leases())?, key);
        let latency = self.link.breaker.latency();
        Some(self.leases.bid_later(stem, self.jobs.of(caller, |job| job.cost.long_build(latency))))
    }

    async fn probe(&self) -> Result<()> {
        self.link.bucket.get(&format!("{}/published/probe", layout::ROOT)).await.map(drop)
    }

    /// Returns when uploads have stopped getting on.
    pub async fn stalled(&self) {
        self.link.breaker.stalled(|| self.probe()).await;
    }

    /// Notes a hit from the local store, so that `prune` spares the entry.
    pub fn count_use(&self, id: &EntryId) {
        self.link.marks.add_unless_known(&id.namespace, &Stem::new(&id.namespace, id.key));
    }

    pub fn count_refusal(&self) {
        self.refused.fetch_add(1, Relaxed);
    }

    pub fn state(&self, pending_uploads: u64) -> RemoteState {
        let (errors, last_error) = self.link.breaker.errors();
        RemoteState {
            url: self.location.to_string(),
            read_only: self.writer.read_only,
            paused: self.link.breaker.is_paused(),
            last_error,
            pending_uploads,
            downloads: self.downloads.load(Relaxed),
            uploads: self.writer.uploads.load(Relaxed),
            errors,
            refused: self.refused.load(Relaxed),
        }
    }

    pub fn warning(&self) -> Option<Problem> {
        self.link.bucket.keeps_versions().then(|| Problem {
            cause: "the remote store keeps old versions of objects, so leases pile up and `prune` frees no space".into(),
            remedy: "turn versioning off, or add a lifecycle rule that expires old versions and delete markers".into(),
        })
    }

    pub fn problems(&self, uploads_fail: bool) -> Vec<Problem> {
        let remedy = "check the store, the network and the credentials; it tries again";
        let failing = |what| Problem {
            cause: format!("{what}: {}", self.link.breaker.errors().1),
            remedy: remedy.into(),
        };
        let paused = self.link.breaker.is_paused().then(|| failing("the remote store is paused"));
        let uploads = uploads_fail.then(|| failing("uploads to the remote store fail"));
        let listings = self.revocations.failure().map(|cause| Problem {
            cause: format!("the remote store cannot be listed: {cause}"),
            remedy: remedy.into(),
        });
        paused
            .or(uploads)
            .or(listings)
            .into_iter()
            .chain(self.link.trust.trusts_nobody.then(no_trust))
            .collect()
    }

    /// Also starts whatever makes the job's next requests cheaper.
    pub fn plan(&self, caller: &Caller, key: Key, must_look: bool) -> Plan {
        let is_usable = !self.link.breaker.is_paused() && !self.link.trust.trusts_nobody;
        let mut presence = Presence::Unknown;
        if is_usable {
            let sources = caller.sources();
            // A node that has caught up with another must learn of its leases soon.
            let follows = self.jobs.of(caller, |job| job.downloads > 0);
            for source in &sources {
                let is_busy = follows && self.listings.recent(source).is_some_and(|it| it.is_busy);
                self.listings.renew(source, if is_busy { FOLLOWING } else { Duration::MAX });
            }
            let [own, published] = sources.map(|source| self.presence(&source, key));
            presence = if own < published { published } else { own };
            if self.prefetcher.read_ahead(caller, key, presence) && presence != Presence::Leased {
                presence = Presence::Expected;
            }
        }
        let latency = self.link.breaker.latency();
        self.jobs.of(caller, |job| {
            // An unusable store says why at once.
            let looks = must_look || !is_usable || job.cost.looks(presence, latency);
            tracing::debug!(%key, ?presence, ?latency, looks, "a key that this node lacks");
            if job.asked.insert(key, looks).is_none() {
                job.trail.push(key);
            }
            Plan { presence, looks }
        })
    }

    /// Whether the cluster's lease is worth waiting for.
    pub fn is_worth_a_lease(&self, caller: &Caller, plan: &Plan) -> bool {
        let latency = self.link.breaker.latency();
        self.jobs.of(caller, |job| job.cost.leases(plan.presence, latency))
    }

    fn presence(&self, namespace: &Namespace, key: Key) -> Presence {
        let Some(listing) = self.listings.recent(namespace) else { return Presence::Unknown };
        match listing.keys.get(&key) {
            Some(seen) if seen.is_leased => Presence::Leased,
            Some(seen) if seen.records.is_some() => Presence::Present,
            _ => Presence::Absent,
        }
    }

    pub fn count_build(&self, caller: &Caller, build_micros: u64) {
        self.jobs.of(caller, |job| {
            job.cost.built(Duration::from_micros(build_micros));
            job.builds += 1;
        });
    }

    pub fn count_download(&self, caller: &Caller, id: &EntryId, entry: &Entry) {
        self.downloads.fetch_add(1, Relaxed);
        self.link.marks.add(&id.namespace, &Stem::new(&id.namespace, id.key));
        self.jobs.of(caller, |job| {
            job.cost.fetched(Duration::from_micros(entry.build_micros));
            job.downloads += 1;
        });
    }

    /// Notes what a lookup cost, and whether it found the key or waited for another node.
    pub fn count_lookup(&self, caller: &Caller, time: Duration, found: bool, waited: bool) {
        self.jobs.of(caller, |job| {
            job.waits += u32::from(waited);
            job.cost.spent(if waited { Duration::ZERO } else { time });
            if !found {
                job.cost.learn(false);
            }
        });
    }

    /// Ends the jobs of the namespaces that `ends` picks, so that the next ones look at the store
    /// afresh. Returns when the store has what they leave for other nodes.
    pub async fn end_jobs(&self, ends: impl Fn(&Namespace) -> bool) {
        self.packs.leave(self.jobs.take(|job| ends(&job.caller.namespace)), true);
        self.listings.forget(true);
        self.link.pool.invalidate();
        self.packs.written().await;
    }

    /// Call it now and then. The `busy` namespaces have uploads under way.
    pub fn upkeep(&self, busy: &[Namespace]) {
        self.packs.leave(self.jobs.take_ended(busy), false);
        self.listings.forget(false);
        self.link.pool.forget_old();
        self.leases.forget_dead_nodes();
    }
}

fn no_trust() -> Problem {
    Problem {
        cause: format!("no remote entry is served: {NO_TRUST}"),
        remedy: "give it --signing-key-file, --trusted-keys-file or --trust-remote-writers".into(),
    }
}
