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
use prost::Message;
use tokio::time::Instant;

use super::{
    Cache, Error, Query, Result,
    get::{Found, Obstacles},
    lease::Lease,
    put::Origin,
    uploads::Uploads,
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    remote::{self, Held, Outlook, Remote, Turn},
    sync::lock,
};

/// How long offered candidates are remembered, for the request that picks one of them.
const MEMORY: Duration = Duration::from_secs(5);
/// How many other nodes' builds of one key a node waits for, when none of them suits it.
const MAX_WAITS: u32 = 3;

/// This node's dealings with the remote store.
pub(super) struct Cluster {
    pub remote: Option<Arc<Remote>>,
    pub looks: Looks,
    pub uploads: Uploads,
}

impl Cluster {
    pub fn new(remote: Option<Arc<Remote>>) -> Self {
        Self { remote, looks: Looks::default(), uploads: Uploads::default() }
    }
}

/// What the remote store last had for one user's key. Its lock makes one request do the reading.
#[derive(Default)]
struct Look {
    at: Option<Instant>,
    entries: Vec<(Namespace, Entry)>,
    trouble: Option<Trouble>,
    waits: u32,
}

/// Why the remote store gave nothing.
#[derive(Clone)]
pub(super) struct Trouble {
    pub text: String,
    is_refusal: bool,
}

impl From<remote::Error> for Trouble {
    fn from(error: remote::Error) -> Self {
        let text = match &error {
            remote::Error::Failed(how) => format!("the remote store failed: {how}"),
            other => other.to_string(),
        };
        Self { text, is_refusal: error.is_refusal() }
    }
}

type SharedLook = Arc<tokio::sync::Mutex<Look>>;

#[derive(Default)]
pub(super) struct Looks(Mutex<HashMap<(Namespace, Key), SharedLook>>);

impl Looks {
    fn of(&self, caller: &Caller, key: Key) -> SharedLook {
        lock(&self.0).entry((caller.namespace.clone(), key)).or_default().clone()
    }

    pub fn forget_old(&self) {
        let is_recent = |look: &SharedLook| look.try_lock().is_ok_and(|look| look.is_recent());
        lock(&self.0).retain(|_, look| Arc::strong_count(look) > 1 || is_recent(look));
    }
}

impl Look {
    fn is_recent(&self) -> bool {
        self.at.is_some_and(|at| at.elapsed() < MEMORY)
    }
}

impl Cache {
    /// Goes on after a local miss, as far as that is likely to pay. With a `lease`, which makes this
    /// request speak for its node, it may wait for another node's build or take the cluster's lease.
    pub(super) async fn consult(
        self: &Arc<Self>,
        remote: &Arc<Remote>,
        caller: &Caller,
        query: &Arc<Query>,
        lease: Option<&Lease>,
        obstacles: &mut Obstacles,
    ) -> Result<Found> {
        let must_look = query.variant.is_some() || query.rejected.is_some();
        let plan = remote.plan(caller, query.key, must_look);
        let (start, look) = (Instant::now(), self.cluster.looks.of(caller, query.key));
        let mut found = Found::Nothing;
        if plan.looks {
            remote.await_ahead(caller, query.key).await;
            found = self.read_through(remote, &look, caller, query, obstacles).await?;
        } else if plan.outlook == Outlook::Present {
            let text = "the remote store has it, but further away than a build takes".into();
            obstacles.remote = Some(Trouble { text, is_refusal: false });
        }
        let failed = obstacles.remote.as_ref().is_some_and(|it| !it.is_refusal);
        if let (Found::Nothing, Some(held)) = (&found, lease) {
            if plan.looks && !failed && remote.leases(caller, &plan) {
                found = self.contend(remote, &look, caller, query, held, obstacles).await?;
            } else if let Some(claim) = remote.claim_later(caller, query.key) {
                held.attach(claim);
            }
        }
        let is_found = !matches!(found, Found::Nothing);
        if plan.looks {
            remote.count_lookup(caller, start.elapsed(), is_found, obstacles.waited);
        }
        if !is_found && obstacles.remote.as_ref().is_some_and(|trouble| trouble.is_refusal) {
            remote.count_refusal();
        }
        Ok(found)
    }

    /// Takes the cluster's lease, or gets what its holder builds.
    async fn contend(
        self: &Arc<Self>,
        remote: &Arc<Remote>,
        look: &SharedLook,
        caller: &Caller,
        query: &Arc<Query>,
        held: &Lease,
        obstacles: &mut Obstacles,
    ) -> Result<Found> {
        let (start, mut target) = (Instant::now(), caller.target());
        while let Some(namespace) = target.take() {
            let may_wait = if query.rejected.is_some() { 1 } else { MAX_WAITS };
            let mut limit = self.limits.max_lease.saturating_sub(start.elapsed());
            if look.lock().await.waits >= may_wait {
                limit = Duration::ZERO;
            }
            let turn = remote.turn(&namespace, query.key, limit, || held.set_waiting(true)).await;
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
            let found = self.read_through(remote, look, caller, query, obstacles).await?;
            let Found::Nothing = found else { return Ok(found) };
            target.take_if(|_| obstacles.remote.as_ref().is_some_and(|it| !it.is_refusal));
        }
        Ok(Found::Nothing)
    }

    async fn read_through(
        self: &Arc<Self>,
        remote: &Remote,
        look: &SharedLook,
        caller: &Caller,
        query: &Arc<Query>,
        obstacles: &mut Obstacles,
    ) -> Result<Found> {
        let asked = Instant::now();
        let mut look = look.lock().await;
        let found = self.search(caller, query, obstacles).await?;
        let Found::Nothing = found else { return Ok(found) };
        let offered = look
            .entries
            .iter()
            .any(|(_, entry)| !entry.dependencies.is_empty() && query.could_use(entry, obstacles));
        if look.at < Some(asked) && !(offered && look.is_recent()) {
            let (entries, trouble) = self.read(remote, caller, query.key).await?;
            *look = Look { at: Some(Instant::now()), entries, trouble, waits: look.waits };
        }
        look.entries.retain(|(source, entry)| {
            let banned = self.bans.forbid(&query.reader, query.key, entry);
            obstacles.banned |= banned;
            !banned && query.reads(caller, source)
        });
        // A reading that failed tells nothing, and an earlier refusal still explains the miss.
        obstacles.remote =
            look.trouble.clone().or(obstacles.remote.take().filter(|t| t.is_refusal));

        let wanted =
            |entry: &Entry| entry.dependencies.is_empty() || Some(entry.variant()) == query.variant;
        while let Some(index) = (look.entries.iter())
            .position(|(_, entry)| wanted(entry) && query.could_use(entry, obstacles))
        {
            let (namespace, entry) = look.entries[index].clone();
            obstacles.downloaded.push(entry.clone());
            let id = EntryId { namespace, key: query.key, variant: entry.variant() };
            let outcome = self.download(remote, caller, id.clone(), entry).await;
            look.entries.remove(index);
            match outcome {
                Ok(()) => {
                    (look.waits, obstacles.remote) = (0, None);
                    return self.search(caller, query, obstacles).await;
                }
                Err(error) => look.trouble = Some(error.into()),
            }
            remote.forget(&id);
            obstacles.remote = look.trouble.clone();
        }
        let entries = look.entries.iter().map(|(_, entry)| entry);
        Ok(offer(entries.filter(|entry| query.could_use(entry, obstacles))))
    }

    async fn download(
        self: &Arc<Self>,
        remote: &Remote,
        caller: &Caller,
        id: EntryId,
        entry: Entry,
    ) -> remote::Result<()> {
        let fill = async {
            let (_, digest) = entry.validate()?;
            let charge = self.charge(&entry)?;
            let chunks = remote.content(caller, &id, digest, entry.size()).await?;
            let space = self.reserve(&id.namespace, charge).await?;
            let content = self.receive(entry.size(), digest, chunks.err_into()).await?;
            remote.count_download(caller, &id, &entry);
            self.blocking(move |cache| cache.commit(Origin::Remote, id, entry, content, space))
                .await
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
        self: &Arc<Self>,
        remote: &Remote,
        caller: &Caller,
        key: Key,
    ) -> Result<(Vec<(Namespace, Entry)>, Option<Trouble>)> {
        let sources = caller.sources();
        let readings = join_all(sources.iter().map(|source| remote.entries(source, key))).await;
        let (mut entries, mut trouble) = (Vec::new(), None);
        for (namespace, reading) in sources.iter().zip(readings) {
            for held in reading {
                match held {
                    Ok(Held::Entry(entry)) => entries.push((namespace.clone(), entry)),
                    Ok(Held::Ban(entry)) if !self.bans.forbid(namespace, key, &entry) => {
                        let namespace = namespace.clone();
                        self.blocking(move |cache| cache.ban(&namespace, key, entry, None, false))
                            .await?;
                    }
                    Ok(Held::Ban(_)) => {}
                    Err(error) => _ = trouble.get_or_insert(error.into()),
                }
            }
        }
        Ok((entries, trouble))
    }
}

/// Only the variant that the client picks is downloaded.
fn offer<'a>(entries: impl Iterator<Item = &'a Entry>) -> Found {
    let mut room = super::get::ROOM_FOR_CANDIDATES;
    let mut candidates: Vec<Candidate> = Vec::new();
    for entry in entries.take(MAX_VARIANTS) {
        let variant = entry.variant().0.to_bytes();
        let candidate = Candidate { variant, dependencies: entry.dependencies.clone() };
        let Some(left) = room.checked_sub(candidate.encoded_len()) else { break };
        if !candidates.contains(&candidate) {
            room = left;
            candidates.push(candidate);
        }
    }
    if candidates.is_empty() { Found::Nothing } else { Found::Candidates(candidates) }
}

impl Query {
    fn could_use(&self, entry: &Entry, obstacles: &Obstacles) -> bool {
        !self.is_stale(entry.variant())
            && self.rejected.is_none_or(|digest| entry.digest != digest.0[..])
            && !obstacles.downloaded.contains(entry)
    }
}
