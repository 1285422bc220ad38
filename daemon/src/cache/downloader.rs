//! Lookups that go on to the remote store, and fill the local one from it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{TryStreamExt, future::join_all};
use jitcache_proto::{
    Key,
    limits::MAX_VARIANTS,
    v1::{Candidate, Entry},
};
use tokio::time::Instant;

use super::{
    bans::Bans,
    error::{Error, Result, blocking},
    lease::Lease,
    query::{Found, Obstacles, Query, RemoteMiss},
    search::Search,
    writer::{Origin, Writer},
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    remote::{self, Held, Presence, Remote, Turn},
    sync::lock,
};

/// How long offered candidates are remembered, for the request that picks one of them.
const MEMORY: Duration = Duration::from_secs(5);
/// How many other nodes' builds of one key a node waits for, when none of them suits it.
const MAX_WAITS: u32 = 3;

/// What the remote store last had for one user's key. Its lock makes one request do the reading.
#[derive(Default)]
struct Look {
    at: Option<Instant>,
    entries: Vec<(Namespace, Entry)>,
    miss: Option<RemoteMiss>,
    waits: u32,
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
            self.remote.count_lookup(caller, start.elapsed(), is_found, obstacles.waited);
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
            if look.lock().await.waits >= may_wait {
                limit = Duration::ZERO;
            }
            let turn =
                self.remote.turn(&namespace, query.key, limit, || held.set_waiting(true)).await;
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
        let found = self.search.thorough(caller, query, obstacles).await?;
        let Found::Nothing = found else { return Ok(found) };
        let offered = look
            .entries
            .iter()
            .any(|(_, entry)| !entry.dependencies.is_empty() && query.could_use(entry, obstacles));
        if look.at < Some(asked) && !(offered && look.is_recent()) {
            let (entries, miss) = self.read(caller, query.key).await?;
            *look = Look { at: Some(Instant::now()), entries, miss, waits: look.waits };
        }
        look.entries.retain(|(source, entry)| {
            let banned = self.bans.forbid(&query.reader, query.key, entry);
            obstacles.banned |= banned;
            !banned && query.sources(caller).any(|it| it == *source)
        });
        // A reading that failed tells nothing, and an earlier refusal still explains the miss.
        obstacles.remote = look.miss.clone().or(obstacles.remote.take().filter(|t| t.is_refusal));

        let wanted =
            |entry: &Entry| entry.dependencies.is_empty() || Some(entry.variant()) == query.variant;
        while let Some(index) = (look.entries.iter())
            .position(|(_, entry)| wanted(entry) && query.could_use(entry, obstacles))
        {
            let (namespace, entry) = look.entries[index].clone();
            obstacles.downloaded.push(entry.clone());
            let id = EntryId { namespace, key: query.key, variant: entry.variant() };
            let outcome = self.download(caller, id.clone(), entry).await;
            look.entries.remove(index);
            match outcome {
                Ok(()) => {
                    (look.waits, obstacles.remote) = (0, None);
                    return self.search.thorough(caller, query, obstacles).await;
                }
                Err(error) => look.miss = Some(error.into()),
            }
            self.remote.reader.forget(&id);
            obstacles.remote = look.miss.clone();
        }
        let entries = look.entries.iter().map(|(_, entry)| entry);
        // Only the variant that the client picks is downloaded.
        let usable = entries.filter(|entry| query.could_use(entry, obstacles)).take(MAX_VARIANTS);
        Ok(Found::offer(usable.map(|entry| Candidate {
            variant: entry.variant().0.to_bytes(),
            dependencies: entry.dependencies.clone(),
        })))
    }

    async fn download(&self, caller: &Caller, id: EntryId, entry: Entry) -> remote::Result<()> {
        let fill = async {
            let (_, digest) = entry.validate()?;
            let charge = self.writer.space.charge(&entry)?;
            let chunks = self.remote.content(caller, &id, digest, entry.size()).await?;
            let space = self.writer.space.reserve(&id.namespace, charge).await?;
            let content = self.writer.receive(entry.size(), digest, chunks.err_into()).await?;
            self.remote.count_download(caller, &id, &entry);
            self.writer.commit(Origin::Remote, id, entry, content, space).await
        };
        fill.await.map_err(|error| match error {
            Error::Remote(error) => error,
            Error::Malformed(_) | Error::Abandoned => remote::Error::altered_content(),
            other => remote::Error::Refused(format!("it cannot be kept here: {other}")),
        })
    }

    /// The caller's own entries and then the published ones, and why any were left out. It adopts
    /// the bans that the caller's audits on other nodes have left.
    async fn read(
        &self,
        caller: &Caller,
        key: Key,
    ) -> Result<(Vec<(Namespace, Entry)>, Option<RemoteMiss>)> {
        let sources = caller.sources();
        let readings =
            join_all(sources.iter().map(|source| self.remote.reader.entries(source, key))).await;
        let (mut entries, mut miss) = (Vec::new(), None);
        for (namespace, reading) in sources.iter().zip(readings) {
            for held in reading {
                match held {
                    Ok(Held::Entry(entry)) => entries.push((namespace.clone(), entry)),
                    Ok(Held::Ban(entry)) if !self.bans.forbid(namespace, key, &entry) => {
                        let (bans, namespace) = (self.bans.clone(), namespace.clone());
                        blocking(move || bans.add(&namespace, key, entry, None, false)).await?;
                    }
                    Ok(Held::Ban(_)) => {}
                    Err(error) => _ = miss.get_or_insert(error.into()),
                }
            }
        }
        Ok((entries, miss))
    }
}
