//! The lookup: a hit, candidates to check, a wait, a lease or a miss.

use std::{
    cmp::Reverse,
    sync::{Arc, LazyLock},
};

use jitcache_proto::{
    Digest, Invalid, Key, PROBE_PROGRAM, Variant, field,
    limits::{KEEP_ALIVE, MAX_LABEL, MAX_MESSAGE, MAX_STALE, MAX_TEXT, clip},
    v1::{Candidate, Description, Entry, Explanation, GetRequest, Kind, get_request::Mode},
};
use prost::Message;
use tokio::{task::spawn_blocking, time::timeout};

use super::{
    Cache, Error, Result,
    cluster::Trouble,
    explain::Cause,
    lease::{Ending, Lease, Turn},
    now_seconds,
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    store::{self, Check, Opened, Payload, Stored},
    sync::lock,
};

pub(super) const ROOM_FOR_CANDIDATES: usize = MAX_MESSAGE - 1024;

static NO_DEPENDENCIES: LazyLock<Variant> = LazyLock::new(|| Variant::of(&[]));

/// A well-formed `GetRequest`.
pub struct Query {
    pub(super) description: Description,
    pub key: Key,
    pub(super) reader: Namespace,
    program: String,
    read_only: bool,
    /// For a rebuild, the store's clock when the request came.
    pub(super) newer_than: Option<u64>,
    pub(super) variant: Option<Variant>,
    pub(super) stale: Vec<(Variant, String)>,
    pub(super) rejected: Option<Digest>,
    /// Whether the client maps a large payload.
    maps: bool,
}

pub enum Answer {
    Hit { entry: Entry, payload: Payload, waited: bool },
    Candidates { candidates: Vec<Candidate>, waited: bool },
    Lease(Lease),
    Miss,
}

/// What a request has met that it could not use.
#[derive(Clone, Default)]
pub(super) struct Obstacles {
    /// By `Slot::born`.
    unusable: Vec<u64>,
    pub damage: Option<String>,
    /// Whether an audit has ruled an entry out.
    pub banned: bool,
    /// The build time of the payload that the driver refused.
    rejected_micros: u64,
    pub remote: Option<Trouble>,
    /// The remote entries that have been tried.
    pub downloaded: Vec<Entry>,
    /// Whether it waited for another node's build.
    pub waited: bool,
}

pub(super) enum Found {
    Hit(EntryId, Box<Entry>, Payload),
    Candidates(Vec<Candidate>),
    Nothing,
    /// Finding out takes a hash or a write.
    Undecided,
}

impl Cache {
    pub fn query(&self, caller: &Caller, request: GetRequest) -> Result<Arc<Query>> {
        if !caller.rights.read {
            return Err(Error::Denied("read"));
        }
        let optional = |bytes: &[u8]| (!bytes.is_empty()).then(|| Digest::try_from(bytes));
        let mode = Mode::try_from(request.mode).map_err(|_| Error::Malformed("unknown mode"))?;
        let description = request.description.ok_or(Invalid::Missing("the description"))?;
        Invalid::unless_within("the program's name", request.program.len(), MAX_LABEL)?;
        if request.stale.len() > MAX_STALE {
            return Err(Error::Malformed("too many stale variants"));
        }
        let stale = request.stale.into_iter().map(|stale| {
            Invalid::unless_within("a stale variant's reason", stale.reason.len(), MAX_TEXT)?;
            Ok((Variant(Digest::try_from(&stale.variant[..])?), stale.reason))
        });
        Ok(Arc::new(Query {
            key: description.validate()?,
            description,
            reader: caller.namespace.clone(),
            program: request.program,
            read_only: mode == Mode::ReadOnly,
            newer_than: (mode == Mode::Rebuild).then(|| self.store.tick()),
            variant: optional(&request.variant).transpose()?.map(Variant),
            stale: stale.collect::<Result<_>>()?,
            rejected: optional(&request.rejected).transpose()?,
            maps: request.accept_descriptor,
        }))
    }

    /// The answer, if it takes no wait, no write and no hash of a file. What is not in memory is
    /// read on another thread, so that a slow disk holds up no connection.
    pub async fn get_at_once(
        self: &Arc<Self>,
        caller: &Caller,
        query: &Arc<Query>,
    ) -> Option<Answer> {
        let quick = |cache: &Self, caller: &Caller, query: &Query, check| {
            let mut obstacles = Obstacles::default();
            let found = match cache.guess(caller, query, check)? {
                Some(found) => found,
                None => cache.look(caller, query, check, &mut obstacles)?,
            };
            store::Result::Ok((found, obstacles))
        };
        let (found, obstacles) = match quick(self, caller, query, Check::InMemory) {
            Err(store::Error::NotInMemory) => {
                let (cache, caller, query) = (self.clone(), caller.clone(), query.clone());
                let read =
                    spawn_blocking(move || quick(&cache, &caller, &query, Check::Remembered));
                timeout(KEEP_ALIVE, read).await.ok()?.ok()?.ok()?
            }
            other => other.ok()?,
        };
        self.deliver(caller, query, found, &obstacles, false)
    }

    /// Most requests tell which variant they will get, so its record is the only row to read.
    fn guess(&self, caller: &Caller, query: &Query, check: Check) -> store::Result<Option<Found>> {
        let variant = query.variant.unwrap_or(*NO_DEPENDENCIES);
        if query.newer_than.is_some() || query.rejected.is_some() || query.is_stale(variant) {
            return Ok(None);
        }
        self.exactly(caller, query.read_only, (query.key, variant), check, query.maps)
    }

    pub(super) fn exactly(
        &self,
        caller: &Caller,
        read_only: bool,
        (key, variant): (Key, Variant),
        check: Check,
        maps: bool,
    ) -> store::Result<Option<Found>> {
        for namespace in caller.sources().into_iter().filter(|it| reads(caller, it, read_only)) {
            let id = EntryId { namespace, key, variant };
            let record = self.store.record_for(&id, check)?;
            if let Some(record) = record.filter(|record| record.entry.kind() == Kind::Binary) {
                if self.bans.forbid(&caller.namespace, key, &record.entry) {
                    break;
                }
                let payload = self.store.payload_for(&record, check, maps)?;
                let Opened::Sound(payload) = payload else { break };
                return Ok(Some(Found::Hit(id, record.entry.into(), payload)));
            }
        }
        Ok(None)
    }

    pub async fn get(self: &Arc<Self>, caller: &Caller, query: Arc<Query>) -> Result<Answer> {
        let mut obstacles = Obstacles::default();
        let mut last_wait = None;
        loop {
            let mut found = self.search(caller, &query, &mut obstacles).await?;
            let mut lease = None;
            // A build that gave the refused binary again would be repeated by each waiter in turn.
            let futile = last_wait == Some(Ending::Failed)
                || (last_wait == Some(Ending::Stored) && query.rejected.is_some());
            if let (Found::Nothing, Some(target)) = (&found, caller.target())
                && !(query.read_only || futile || self.store.fault().is_some())
            {
                match self.leases.join((target, query.key), &caller.namespace) {
                    Turn::Wait(mut wait) => {
                        last_wait = Some(wait.ending().await);
                        continue;
                    }
                    Turn::Build(granted) => {
                        // The previous holder may have finished since the search.
                        found = self.search(caller, &query, &mut obstacles).await?;
                        lease = Some(granted);
                    }
                    Turn::Refused => {}
                }
            }
            if let (Found::Nothing, Some(remote)) = (&found, &self.cluster.remote)
                && !(futile || query.newer_than.is_some() || self.store.fault().is_some())
                && query.program != PROBE_PROGRAM
            {
                found =
                    self.consult(remote, caller, &query, lease.as_ref(), &mut obstacles).await?;
            }
            if let (Some(remote), Some(_)) = (&self.cluster.remote, query.newer_than) {
                remote.insist(caller, query.key);
            }
            let waited = last_wait.is_some() || obstacles.waited;
            if let Some(answer) = self.deliver(caller, &query, found, &obstacles, waited) {
                return Ok(answer);
            }
            let caller = caller.clone();
            self.blocking(move |cache| {
                cache.count_miss(&caller, &query, &obstacles);
                Ok(())
            })
            .await?;
            return Ok(lease.map_or(Answer::Miss, Answer::Lease));
        }
    }

    pub(super) async fn search(
        self: &Arc<Self>,
        caller: &Caller,
        query: &Arc<Query>,
        obstacles: &mut Obstacles,
    ) -> Result<Found> {
        match self.look(caller, query, Check::InMemory, obstacles) {
            Ok(Found::Undecided) | Err(_) => {}
            Ok(found) => return Ok(found),
        }
        let (caller, query, mut met) = (caller.clone(), query.clone(), obstacles.clone());
        let thorough = self.blocking(move |cache| {
            match cache.look(&caller, &query, Check::IfChanged, &mut met) {
                Err(damage @ store::Error::Damaged(_)) => {
                    met.damage = Some(damage.to_string());
                    // The repaired index may have this entry, and lets its build be stored.
                    cache.heal();
                    let found = cache.look(&caller, &query, Check::IfChanged, &mut met);
                    Ok((found.unwrap_or(Found::Nothing), met))
                }
                found => Ok((found.inspect_err(|error| cache.problems.note(error, 0))?, met)),
            }
        });
        let found;
        (found, *obstacles) = thorough.await?;
        Ok(found)
    }

    fn look(
        &self,
        caller: &Caller,
        query: &Query,
        check: Check,
        obstacles: &mut Obstacles,
    ) -> store::Result<Found> {
        let mut open = Vec::new();
        for namespace in caller.sources().into_iter().filter(|it| query.reads(caller, it)) {
            for stored in self.store.variants_for(&namespace, query.key, check)? {
                if !query.admits(&stored) || obstacles.unusable.contains(&stored.slot.born) {
                    continue;
                }
                let variant = stored.id.variant;
                if Some(variant) != query.variant && variant != *NO_DEPENDENCIES {
                    open.push(stored);
                } else if let Some(found) = self.open(stored, query, check, obstacles)? {
                    return Ok(found);
                }
            }
        }
        self.candidates(open, query, check, obstacles)
    }

    fn open(
        &self,
        stored: Stored,
        query: &Query,
        check: Check,
        obstacles: &mut Obstacles,
    ) -> store::Result<Option<Found>> {
        let Some(record) = self.store.record_for(&stored.id, check)? else { return Ok(None) };
        if self.refuses(query, &record.entry, obstacles) {
            return Ok(None);
        }
        match self.store.payload_for(&record, check, query.maps)? {
            Opened::Sound(payload) => Ok(Some(Found::Hit(stored.id, record.entry.into(), payload))),
            Opened::Damaged(how) if check >= Check::IfChanged => {
                obstacles.unusable.push(stored.slot.born);
                // A file also goes missing when its entry is evicted or replaced just now.
                if self.discard_damaged(&stored, how).unwrap_or(true) {
                    obstacles.damage = Some(how.into());
                }
                Ok(None)
            }
            _ => Ok(Some(Found::Undecided)),
        }
    }

    fn candidates(
        &self,
        mut open: Vec<Stored>,
        query: &Query,
        check: Check,
        obstacles: &mut Obstacles,
    ) -> store::Result<Found> {
        open.sort_by_cached_key(|stored| Reverse(self.with_unsaved_use(stored).used));
        let mut candidates: Vec<Candidate> = Vec::new();
        let mut room = ROOM_FOR_CANDIDATES;
        for stored in open {
            let Some(record) = self.store.record_for(&stored.id, check)? else { continue };
            let variant = stored.slot.variant;
            if self.refuses(query, &record.entry, obstacles)
                || candidates.iter().any(|offered| offered.variant == variant)
            {
                continue;
            }
            let candidate = Candidate { variant, dependencies: record.entry.dependencies };
            let Some(left) = room.checked_sub(candidate.encoded_len()) else { break };
            room = left;
            candidates.push(candidate);
        }
        Ok(if candidates.is_empty() { Found::Nothing } else { Found::Candidates(candidates) })
    }

    pub(super) fn refuses(&self, query: &Query, entry: &Entry, obstacles: &mut Obstacles) -> bool {
        let rejected = query.rejected.is_some_and(|digest| entry.digest == digest.0[..]);
        if rejected {
            obstacles.rejected_micros = entry.build_micros;
        }
        let banned = self.bans.forbid(&query.reader, query.key, entry);
        obstacles.banned |= banned;
        rejected || banned
    }

    fn deliver(
        &self,
        caller: &Caller,
        query: &Query,
        found: Found,
        obstacles: &Obstacles,
        waited: bool,
    ) -> Option<Answer> {
        let (id, entry, payload) = match found {
            Found::Hit(id, entry, payload) => (id, *entry, payload),
            Found::Candidates(candidates) => {
                if waited {
                    lock(&self.ledger).waits.note(&caller.namespace, query.key);
                }
                return Some(Answer::Candidates { candidates, waited });
            }
            Found::Nothing | Found::Undecided => return None,
        };
        self.count_rejection(caller, query, obstacles);
        self.count_hit(caller, query, id, entry.build_micros, waited);
        Some(Answer::Hit { entry, payload, waited })
    }

    fn count_hit(
        &self,
        caller: &Caller,
        query: &Query,
        id: EntryId,
        build_micros: u64,
        waited: bool,
    ) {
        let (key, program) = (id.key, &query.program);
        // A use is told to the remote store too.
        if program != PROBE_PROGRAM {
            let mut uses = lock(&self.recency.unsaved);
            let used = uses.entry(id).or_default();
            used.clock = self.store.tick();
            used.seconds = now_seconds();
            used.hits += 1;
        }
        let mut ledger = lock(&self.ledger);
        ledger.usage.of(&caller.namespace, program, query.backend()).count_hit(build_micros);
        let has_waited = waited || ledger.waits.take(&caller.namespace, key);
        let counters = ledger.count(&caller.namespace);
        counters.hits += 1;
        counters.waits += u64::from(has_waited);
        counters.saved_micros = counters.saved_micros.saturating_add(build_micros);
    }

    fn count_miss(&self, caller: &Caller, query: &Query, obstacles: &Obstacles) {
        self.count_rejection(caller, query, obstacles);
        let cause = self.explain_miss(caller, query, obstacles);
        let explanation = Explanation {
            program: query.program.clone(),
            backend: query.backend().into(),
            key: query.key.0.to_bytes(),
            ..cause.unwrap_or_else(|error| Cause::Damaged.explanation("", &error.to_string()))
        };
        tracing::debug!(key = %query.key, cause = explanation.cause, "miss");
        let mut ledger = lock(&self.ledger);
        ledger.count(&caller.namespace).misses += 1;
        ledger.usage.of(&caller.namespace, &query.program, query.backend()).misses += 1;
        ledger.note(&caller.namespace, explanation);
    }

    /// Takes back the hit that delivered a refused binary.
    fn count_rejection(&self, caller: &Caller, query: &Query, obstacles: &Obstacles) {
        if query.rejected.is_some() {
            let mut ledger = lock(&self.ledger);
            let usage = ledger.usage.of(&caller.namespace, &query.program, query.backend());
            usage.take_hit_back(obstacles.rejected_micros);
            let counters = ledger.count(&caller.namespace);
            counters.rejected += 1;
            counters.hits = counters.hits.saturating_sub(1);
            counters.saved_micros = counters.saved_micros.saturating_sub(obstacles.rejected_micros);
        }
    }
}

/// A publisher's run must leave a published entry, and a private one may have been imported from
/// anywhere, so it builds afresh.
fn reads(caller: &Caller, source: &Namespace, read_only: bool) -> bool {
    source.is_published() || read_only || !caller.rights.publish
}

impl Query {
    fn backend(&self) -> &str {
        clip(self.description.summary(field::BACKEND), MAX_LABEL)
    }

    pub(super) fn reads(&self, caller: &Caller, source: &Namespace) -> bool {
        reads(caller, source, self.read_only)
    }

    fn admits(&self, Stored { id, slot }: &Stored) -> bool {
        // A rebuild is offered only fresh candidates, so the one that it names was fresh then.
        let fresh = self.newer_than.is_none_or(|start| slot.born > start);
        slot.kind() == Kind::Binary
            && (fresh || self.variant == Some(id.variant))
            && !self.is_stale(id.variant)
    }

    pub(super) fn is_stale(&self, variant: Variant) -> bool {
        self.stale.iter().any(|(stale, _)| *stale == variant)
    }
}
