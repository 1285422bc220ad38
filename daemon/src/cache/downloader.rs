//! Lookups that go on to the remote store, and fill the local one from it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{TryStreamExt, future::join_all};
use jitcache_proto::{
    Key,
    limits::MAX_VARIANTS,
    v1::{Candidate, Entry},
};
use tokio::time::{Instant, timeout};

use super::{
    bans::Bans,
    error::{Error, Result, blocking},
    lease::Lease,
    query::{Found, Obstacles, Query, RemoteMiss},
    search::Search,
    writer::{Arrival, Via, Writer},
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    remote::{self, Held, Presence, Remote, Turn, Waiter},
    store::{Origin, Source},
    sync::lock,
};

/// How long offered candidates are remembered, for the request that picks one of them.
const MEMORY: Duration = Duration::from_secs(5);
/// How many other nodes' builds of one key a node waits for, when none of them suits it.
const MAX_WAITS: u32 = 3;
/// How long the speed of a download that was given up is taken for that of the next ones.
const SLOW_MEMORY: Duration = Duration::from_secs(60);
/// The time of a smaller download is mostly latency.
const LARGE: u64 = 1 << 20;

/// What the remote store last had for one user's key. Its lock makes one request do the reading.
#[derive(Default)]
struct Look {
    at: Option<Instant>,
    entries: Vec<Offered>,
    miss: Option<RemoteMiss>,
    waits: u32,
}

/// An entry that the remote store has.
#[derive(Clone)]
struct Offered {
    namespace: Namespace,
    entry: Entry,
    origin: Origin,
}

type SharedLook = Arc<tokio::sync::Mutex<Look>>;

impl Look {
    fn is_recent(&self) -> bool {
        self.at.is_some_and(|at| at.elapsed() < MEMORY)
    }
}

pub(super) struct Downloader {
    remote: Arc<Remote>,
    search: Arc<Search>,
    writer: Arc<Writer>,
    bans: Arc<Bans>,
    max_lease: Duration,
    /// When a download was last given up, and its bytes a second.
    slow: Mutex<Option<(Instant, f64)>>,
    looks: Mutex<HashMap<(Namespace, Key), SharedLook>>,
}

impl Downloader {
    pub fn new(
        remote: Arc<Remote>,
        search: Arc<Search>,
        writer: Arc<Writer>,
        max_lease: Duration,
    ) -> Self {
        Self {
            remote,
            bans: search.bans.clone(),
            search,
            writer,
            max_lease,
            slow: Mutex::default(),
            looks: Mutex::default(),
        }
    }

    pub fn forget_old(&self) {
        let is_recent = |look: &SharedLook| look.try_lock().is_ok_and(|look| look.is_recent());
        lock(&self.looks).retain(|_, look| Arc::strong_count(look) > 1 || is_recent(look));
    }

    /// Goes on after a local miss, as far as that is likely to pay. With a `lease`, which makes this
    /// request speak for its node, it may wait for another node's build or take the cluster's lease.
    pub async fn consult(
        &self,
        caller: &Caller,
        query: &Arc<Query>,
        lease: Option<&Lease>,
        obstacles: &mut Obstacles,
    ) -> Result<Found> {
        let must_look = query.variant.is_some() || query.rejected.is_some();
        let plan = self.remote.plan(caller, query.key, must_look);
        let start = Instant::now();
        let look =
            lock(&self.looks).entry((caller.namespace.clone(), query.key)).or_default().clone();
        let mut found = Found::Nothing;
        if plan.looks {
            self.remote.prefetcher.wait_for(caller, query.key).await;
            found = self.read_through(&look, caller, query, obstacles).await?;
        } else if plan.presence == Presence::Present {
            let text = "the remote store has it, but further away than a build takes".into();
            obstacles.remote = Some(RemoteMiss { text, is_refusal: false });
        }
        let failed = obstacles.remote_failed();
        if let (Found::Nothing, Some(held)) = (&found, lease) {
            if plan.looks && !failed && self.remote.is_worth_a_lease(caller, &plan) {
                found = self.contend(&look, caller, query, held, obstacles).await?;
            } else if let Some(claim) = self.remote.claim_later(caller, query.key) {
                held.attach(claim);
            }
        }
        let is_found = !matches!(found, Found::Nothing);
        if plan.looks {
            let has_met_a_lease = obstacles.waited || obstacles.busy;
            self.remote.count_lookup(caller, start.elapsed(), is_found, has_met_a_lease);
        }
        if !is_found && obstacles.remote.as_ref().is_some_and(|miss| miss.is_refusal) {
            self.remote.count_refusal();
        }
        Ok(found)
    }

    /// Takes the cluster's lease, or gets what its holder builds.
    async fn contend(
        &self,
        look: &SharedLook,
        caller: &Caller,
        query: &Arc<Query>,
        held: &Lease,
        obstacles: &mut Obstacles,
    ) -> Result<Found> {
        let (start, mut target) = (Instant::now(), caller.target());
        while let Some(namespace) = target.take() {
            let may_wait = if query.rejected.is_some() { 1 } else { MAX_WAITS };
            let mut limit = self.max_lease.saturating_sub(start.elapsed());
            if query.no_wait || look.lock().await.waits >= may_wait {
                limit = Duration::ZERO;
            }
            let on_wait = || {
                held.set_waiting(true);
                obstacles.busy = query.no_wait;
            };
            let turn = self.remote.turn(&namespace, query.key, limit, on_wait).await;
            held.set_waiting(false);
            match turn {
                // The previous holder may have finished since the reading, so there is one more.
                Ok(Turn::Build(Some(claim))) => held.attach(claim),
                Ok(Turn::Inherit(claim)) => {
                    held.attach(claim);
                    break;
                }
                Ok(Turn::Build(None)) => break,
                Ok(Turn::Waited) => {
                    obstacles.waited = true;
                    look.lock().await.waits += 1;
                    target = Some(namespace);
                }
                Err(error) => obstacles.remote = Some(error.into()),
            }
            let found = self.read_through(look, caller, query, obstacles).await?;
            let Found::Nothing = found else { return Ok(found) };
            target.take_if(|_| obstacles.remote_failed());
        }
        Ok(Found::Nothing)
    }

    async fn read_through(
        &self,
        look: &SharedLook,
        caller: &Caller,
        query: &Arc<Query>,
        obstacles: &mut Obstacles,
    ) -> Result<Found> {
        let asked = Instant::now();
        let mut look = look.lock().await;
        let found = self.search.find(caller, query, obstacles).await?;
        let Found::Nothing = found else { return Ok(found) };
        let is_offered = |it: &Offered| {
            !it.entry.dependencies.is_empty() && query.could_use(&it.entry, obstacles)
        };
        if look.at < Some(asked) && !(look.entries.iter().any(is_offered) && look.is_recent()) {
            let (entries, miss) = self.read(caller, query).await?;
            *look = Look { at: Some(Instant::now()), entries, miss, waits: look.waits };
        }
        // A reading that failed tells nothing, and an earlier refusal still explains the miss.
        obstacles.remote = look.miss.clone().or(obstacles.remote.take().filter(|t| t.is_refusal));

        let mut usable = Vec::from_iter(
            look.entries.iter().filter(|it| self.admits(caller, query, it, obstacles)).cloned(),
        );
        let is_wanted =
            |entry: &Entry| entry.dependencies.is_empty() || Some(entry.variant()) == query.variant;
        for offered in usable.extract_if(.., |it| is_wanted(&it.entry)) {
            if !query.could_use(&offered.entry, obstacles) {
                continue;
            }
            obstacles.downloaded.push(offered.entry.clone());
            look.entries
                .retain(|it| (&it.namespace, &it.entry) != (&offered.namespace, &offered.entry));
            let id = EntryId {
                namespace: offered.namespace.clone(),
                key: query.key,
                variant: offered.entry.variant(),
            };
            let start = Instant::now();
            let downloaded = self.download(caller, query, id.clone(), offered).await;
            obstacles.download_time += start.elapsed();
            match downloaded {
                Ok(()) => {
                    (look.waits, obstacles.remote) = (0, None);
                    return self.search.find(caller, query, obstacles).await;
                }
                Err(error) => look.miss = Some(error.into()),
            }
            self.remote.reader.forget(&id);
            obstacles.remote = look.miss.clone();
        }
        // Only the variant that the client picks is downloaded.
        let entries =
            usable.into_iter().map(|it| it.entry).filter(|entry| query.could_use(entry, obstacles));
        Ok(Found::offer(entries.take(MAX_VARIANTS).map(|entry| Candidate {
            variant: entry.variant().0.to_bytes(),
            dependencies: entry.dependencies,
        })))
    }

    /// Whether this job may have a remote entry.
    fn admits(
        &self,
        caller: &Caller,
        query: &Query,
        Offered { namespace, entry, origin }: &Offered,
        obstacles: &mut Obstacles,
    ) -> bool {
        let mut refuse =
            |why: &str| obstacles.remote = Some(remote::Error::Refused(why.into()).into());
        if self.bans.forbid(&query.reader, query.key, entry) {
            obstacles.banned = true;
        } else if !query.policy.accepts(origin) {
            refuse("its record is not signed by a key that this job trusts");
        } else if query.policy.suspects(&query.reader, namespace, query.key, entry) {
            obstacles.revoked = true;
        } else {
            return query.sources(caller).any(|it| it == *namespace);
        }
        false
    }

    async fn download(
        &self,
        caller: &Caller,
        query: &Query,
        id: EntryId,
        Offered { mut entry, origin, .. }: Offered,
    ) -> remote::Result<()> {
        // The store holds nothing for people, and the request has the same key.
        (entry.description, entry.program) =
            (Some(query.description.clone()), query.program.clone());
        let (size, build_time) = (entry.size(), Duration::from_micros(entry.build_micros));
        let limit =
            if build_time.is_zero() { Duration::MAX } else { build_time + self.remote.patience };
        let too_slow = || remote::Error::Failed("a download takes longer than the build".into());
        if lock(&self.slow).is_some_and(|(time, rate)| {
            time.elapsed() < SLOW_MEMORY && size > LARGE && size as f64 > rate * limit.as_secs_f64()
        }) {
            return Err(too_slow());
        }
        let mut received = 0;
        let fetch = async {
            let (_, digest) = entry.validate()?;
            let charge = self.writer.space.charge(&entry)?;
            let chunks = self.remote.content(caller, &id, digest, size).await?;
            let space = self.writer.space.reserve(&id.namespace, charge).await?;
            let chunks = chunks.inspect_ok(|chunk| received += chunk.len()).err_into();
            Ok((self.writer.receive(size, digest, chunks).await?, space))
        };
        let Ok(fetched) = timeout(limit, fetch).await else {
            if size > LARGE {
                *lock(&self.slow) = Some((Instant::now(), received as f64 / limit.as_secs_f64()));
            }
            return Err(too_slow());
        };
        let (content, space) = fetched.map_err(as_remote)?;
        self.remote.count_download(caller, &id, &entry);
        let via = Via::Download { origin, from: self.remote.destination.to_bytes() };
        self.writer.commit(Arrival { id, entry, content, space, via }).await.map_err(as_remote)
    }

    /// The caller's own entries and then the published ones, and why any were left out. It adopts
    /// the bans that audits on other nodes have left, and reads the revocations that may apply.
    async fn read(
        &self,
        caller: &Caller,
        query: &Query,
    ) -> Result<(Vec<Offered>, Option<RemoteMiss>)> {
        let (sources, key) = (caller.sources(), query.key);
        let readings =
            join_all(sources.iter().map(|source| self.remote.reader.entries(source, key))).await;
        let (mut entries, mut miss) = (Vec::new(), None);
        for (namespace, reading) in sources.iter().zip(readings) {
            for held in reading {
                match held {
                    Ok(Held::Entry(entry, signer)) => {
                        let origin = Origin {
                            source: Source::Remote.into(),
                            store: self.remote.id.to_bytes(),
                            signer,
                        };
                        entries.push(Offered { namespace: namespace.clone(), entry, origin });
                    }
                    Ok(Held::Ban(entry)) if !self.bans.forbid(namespace, key, &entry) => {
                        let (bans, namespace) = (self.bans.clone(), namespace.clone());
                        blocking(move || bans.add(&namespace, key, entry, None, Bytes::new()))
                            .await?;
                    }
                    Ok(Held::Ban(_)) => {}
                    Err(error) => _ = miss.get_or_insert(error.into()),
                }
            }
        }
        let Some(oldest) = entries.iter().map(|it| it.entry.built_at_micros).min() else {
            return Ok((entries, miss));
        };
        let check = async |source: &Namespace| {
            self.remote
                .revocations
                .refresh(source, query.policy.refresh, Waiter::Application)
                .await?;
            self.remote.revocations.read(source, key, oldest, Waiter::Application).await
        };
        let checked = tokio::try_join!(check(&sources[0]), check(&sources[1]));
        Ok(checked.map_or_else(|error| (Vec::new(), Some(error.into())), |_| (entries, miss)))
    }
}

fn as_remote(error: Error) -> remote::Error {
    match error {
        Error::Remote(error) => error,
        Error::Malformed(_) | Error::Abandoned => remote::Error::altered_content(),
        other => remote::Error::Refused(format!("it cannot be kept here: {other}")),
    }
}
