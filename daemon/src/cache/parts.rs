//! Puts the cache's parts together, and reports on them.

use std::{
    cmp::Reverse,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::join_all;
use jitcache_proto::{
    limits::{MAX_MESSAGE, MAX_TEXT},
    v1::{
        Explanation, FlushResponse, JobSettings, Problem, RemoteSettings, StatsResponse, Welcome,
    },
};
use prost::Message;
use tokio::time::sleep;

use super::{
    bans::Bans,
    catalog::Catalog,
    cluster::{Clusters, Connector},
    error::blocking,
    explain::explain_damage,
    lease::Leases,
    ledger::Ledger,
    limits::Limits,
    problems::Problems,
    recency::Recency,
    search::Search,
    session::{Configured, Session, Sessions},
    space::Space,
    upkeep::Upkeep,
    writer::Writer,
};
use crate::{advice, namespace::Caller, resource_limits, store::Store};

const UPKEEP_PERIOD: Duration = Duration::from_secs(1);
/// Freed memory goes back to the system once in so many rounds.
const ROUNDS_TO_RELEASE: u64 = 10;

pub struct Cache {
    pub catalog: Arc<Catalog>,
    pub upkeep: Arc<Upkeep>,
    pub problems: Arc<Problems>,
    pub(super) store: Arc<Store>,
    pub(super) limits: Limits,
    pub(super) leases: Leases,
    pub(super) search: Arc<Search>,
    pub(super) writer: Arc<Writer>,
    pub(super) space: Arc<Space>,
    pub(super) recency: Arc<Recency>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) bans: Arc<Bans>,
    pub sessions: Sessions,
    started: Instant,
}

impl Cache {
    pub async fn new(
        store: Arc<Store>,
        remote: Option<Configured>,
        connect: Connector,
        limits: Limits,
    ) -> Arc<Self> {
        let bans = Arc::new(Bans::new(store.clone()));
        let ledger = Arc::new(Ledger::new(store.statistics().unwrap_or_default()));
        bans.select(|_, _, ban| ban.note.as_ref().map(|note| ledger.follow(note)));
        let (recency, problems) =
            (Arc::new(Recency::new(store.clone())), Arc::<Problems>::default());
        let space =
            Arc::new(Space::new(store.clone(), recency.clone(), ledger.clone(), limits.max_bytes));
        let catalog = Arc::new(Catalog {
            store: store.clone(),
            recency: recency.clone(),
            ledger: ledger.clone(),
        });
        let upkeep = Arc::new(Upkeep {
            store: store.clone(),
            bans: bans.clone(),
            ledger: ledger.clone(),
            recency: recency.clone(),
            problems: problems.clone(),
            closed: Default::default(),
        });
        let search = Arc::new(Search {
            store: store.clone(),
            bans: bans.clone(),
            recency: recency.clone(),
            catalog: catalog.clone(),
            upkeep: upkeep.clone(),
        });
        let writer = Arc::new(Writer {
            store: store.clone(),
            space: space.clone(),
            recency: recency.clone(),
            ledger: ledger.clone(),
            problems: problems.clone(),
        });
        upkeep.heal();
        let clusters = Clusters::new(connect, search.clone(), writer.clone(), limits.max_lease);
        let sessions = Sessions::new(clusters, remote, 2 * limits.renewal).await;
        let (leases, started) = (Leases::new(limits), Instant::now());
        Arc::new(Self {
            catalog,
            upkeep,
            problems,
            store,
            limits,
            leases,
            search,
            writer,
            space,
            recency,
            ledger,
            bans,
            sessions,
            started,
        })
    }

    /// Makes a job's settings hold, as far as this daemon can. See [`Sessions::open`].
    pub async fn hello(
        &self,
        caller: &Caller,
        job: JobSettings,
        remote: Option<RemoteSettings>,
        is_own: bool,
    ) -> (Session, Welcome) {
        let (session, welcome) = self.sessions.open(job, remote, is_own).await;
        // The listing is then under way while the program starts.
        session
            .cluster
            .iter()
            .for_each(|it| _ = it.revoker.is_settled(caller, session.policy.refresh));
        (session, welcome)
    }

    pub async fn keep_up(self: Arc<Self>) {
        for round in 1_u64.. {
            if round % ROUNDS_TO_RELEASE == 0 {
                tokio::task::spawn_blocking(resource_limits::release_memory);
            }
            self.sessions.clusters.keep_up().await;
            let (upkeep, space) = (self.upkeep.clone(), self.space.clone());
            if let Err(error) = blocking(move || upkeep.run().and_then(|()| space.shrink())).await {
                tracing::debug!(%error, "upkeep is put off");
            }
            sleep(UPKEEP_PERIOD).await;
        }
    }

    /// Tries what a build would do to the job's remote store. A failure counts among its errors.
    pub async fn try_out(&self, caller: &Caller, session: &Session) {
        if let Some(remote) = &session.policy.remote {
            remote.writer.try_out(&caller.namespace, caller.target().as_ref()).await;
        }
    }

    pub async fn flush(
        &self,
        caller: &Caller,
        session: &Session,
        limit: Duration,
    ) -> FlushResponse {
        let Some(cluster) = &session.cluster else { return FlushResponse::default() };
        cluster.uploader.flush(caller, limit).await
    }

    /// Finishes the uploads, and lets another daemon have the store.
    pub async fn close(&self) {
        self.leases.drop_claims();
        join_all(self.sessions.clusters.all().iter().map(|it| it.uploader.finish())).await;
        self.upkeep.close();
    }

    pub fn stats(&self, caller: &Caller, session: &Session) -> StatsResponse {
        let totals = self.store.totals();
        let (leases, waiters) = self.leases.count(|holder| caller.oversees(holder));
        let cluster = session.cluster.as_ref();
        let mut problems = self.problems.current();
        problems.extend(self.sessions.problem.clone());
        problems.extend(
            cluster.iter().flat_map(|it| it.remote.problems(it.uploader.queue.are_failing())),
        );
        StatsResponse {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            directory: self.store.path().to_string_lossy().into_owned(),
            uptime_seconds: self.started.elapsed().as_secs(),
            namespace: caller.namespace.to_string(),
            max_bytes: self.limits.max_bytes,
            bytes: totals.values().map(|sum| sum.bytes).sum(),
            entries: totals.values().map(|sum| sum.entries).sum(),
            counters: Some(self.ledger.sum(|namespace| caller.oversees(namespace))),
            leases,
            waiters,
            problems,
            warnings: self
                .warnings()
                .into_iter()
                .chain(cluster.and_then(|it| it.remote.warning()))
                .collect(),
            remote: cluster.map(|it| it.remote.state(it.uploader.queue.pending(|_| true))),
            ..StatsResponse::default()
        }
    }

    pub fn explain(&self, caller: &Caller, limit: usize) -> Vec<Explanation> {
        let mut notes =
            self.bans.select(|name, _, ban| ban.note.clone().filter(|_| caller.oversees(name)));
        notes.sort_by_key(|note| Reverse(note.sequence));
        notes.extend(self.ledger.recent(|namespace| caller.oversees(namespace), limit));
        // Mismatches have the first claim on the reply's room.
        let mut size = 0;
        notes.retain(|note| {
            size += note.encoded_len();
            size < MAX_MESSAGE - MAX_TEXT
        });
        notes.sort_by_key(|note| Reverse(note.sequence));
        let mut all = Vec::from_iter(notes.into_iter().map(|note| note.explanation));
        if let Some(damage) = explain_damage(&self.store) {
            all.insert(all.partition_point(|later| later.time >= damage.time), damage);
        }
        all.truncate(limit);
        all
    }

    fn warnings(&self) -> Vec<Problem> {
        let damage = explain_damage(&self.store).map(|Explanation { time, detail, .. }| {
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(time);
            Problem {
                cause: format!("at {}, {detail}", humantime::format_rfc3339_seconds(time)),
                remedy: "check the disk; `jitcache verify` by its administrator ends this notice"
                    .into(),
            }
        });
        damage
            .into_iter()
            .chain(resource_limits::warnings())
            .chain(advice::warnings().to_vec())
            .collect()
    }
}
