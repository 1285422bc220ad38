//! The queue of entries that the remote store has not got yet. The index keeps a copy of it.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    io::{Cursor, Read},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join;
use jitcache_proto::v1::FlushResponse;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use super::{Cache, Error, Result, audit::BANS, lease::Subject};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    remote::{Claim, Remote, Verdict, jittered},
    store::{Ban, Check, Opened, Payload},
    sync::lock,
};

/// Further entries stay on this node.
pub const MAX_PENDING: usize = 65_536;
const WORKERS: usize = 64;
/// After this many failures in a row, over this long, nobody waits for uploads.
const MAX_FAILURES: u32 = 3;
const MAX_FAILING: Duration = Duration::from_millis(700);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// How long a daemon that stops goes on uploading.
const LAST_CALL: Duration = Duration::from_secs(20);

#[derive(Default)]
struct Queue {
    order: VecDeque<EntryId>,
    /// All of `order`, with the cluster's leases that end with their uploads.
    claims: HashMap<EntryId, Vec<Claim>>,
    /// A key's variants share an object, so they go one after another.
    busy: HashSet<Subject>,
    /// What is queued or under way.
    pending: HashMap<Namespace, u64>,
    failures: u32,
    failing_since: Option<Instant>,
}

impl Queue {
    fn push(&mut self, id: EntryId, claim: Option<Claim>) {
        let is_new = !self.claims.contains_key(&id);
        *self.pending.entry(id.namespace.clone()).or_default() += u64::from(is_new);
        // Other nodes wait for an entry that has a claim.
        if claim.is_some() {
            self.order.retain(|queued| is_new || *queued != id);
            self.order.push_front(id.clone());
        } else if is_new {
            self.order.push_back(id.clone());
        }
        self.claims.entry(id).or_default().extend(claim);
    }

    fn take(&mut self) -> Option<(EntryId, Vec<Claim>)> {
        let index = self.order.iter().position(|id| !self.busy.contains(&subject(id)))?;
        let id = self.order.remove(index)?;
        self.busy.insert(subject(&id));
        self.claims.remove_entry(&id)
    }

    fn finish(&mut self, id: EntryId, succeeded: bool) {
        self.busy.remove(&subject(&id));
        self.pending.entry(id.namespace.clone()).and_modify(|count| *count -= 1);
        self.failures = if succeeded { 0 } else { self.failures.saturating_add(1) };
        if succeeded {
            self.failing_since = None;
        } else {
            self.failing_since.get_or_insert_with(Instant::now);
            self.push(id, None);
        }
    }
}

fn subject(id: &EntryId) -> Subject {
    (id.namespace.clone(), id.key)
}

#[derive(Default)]
pub(super) struct Uploads {
    queue: Mutex<Queue>,
    work: Notify,
    /// Ends the wait after a failure.
    retry: Notify,
    progress: watch::Sender<()>,
}

impl Uploads {
    pub fn push(&self, id: EntryId, claim: Option<Claim>) {
        lock(&self.queue).push(id, claim);
        self.work.notify_one();
    }

    /// Cuts the waits after failures short.
    fn try_again(&self) {
        let mut queue = lock(&self.queue);
        (queue.failures, queue.failing_since) = (queue.failures.min(1), None);
        self.retry.notify_waiters();
    }

    /// For the namespaces that `counts` picks.
    pub fn pending(&self, counts: impl Fn(&Namespace) -> bool) -> u64 {
        lock(&self.queue).pending.iter().filter(|(name, _)| counts(name)).map(|(_, n)| n).sum()
    }

    /// Those that have any.
    pub fn namespaces(&self) -> Vec<Namespace> {
        let queue = lock(&self.queue);
        queue
            .pending
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn are_failing(&self) -> bool {
        lock(&self.queue).failures >= MAX_FAILURES
    }

    /// Returns when those uploads are done, or keep failing.
    async fn settled(&self, counts: impl Fn(&Namespace) -> bool) {
        self.try_again();
        let is_hopeless = || {
            let since = lock(&self.queue).failing_since;
            self.are_failing() && since.is_some_and(|since| since.elapsed() > MAX_FAILING)
        };
        let mut progress = self.progress.subscribe();
        while self.pending(&counts) > 0 && !is_hopeless() {
            let _ = timeout(FIRST_RETRY, progress.changed()).await;
        }
    }
}

impl Cache {
    /// Takes up what an earlier daemon left, and all that comes.
    pub fn start_uploads(self: &Arc<Self>) {
        let Some(remote) = self.cluster.remote.as_ref().filter(|remote| remote.is_writable())
        else {
            return;
        };
        for id in self.store.unsent(MAX_PENDING).unwrap_or_default() {
            self.cluster.uploads.push(id, None);
        }
        for id in self.bans.select(|namespace, key, ban| {
            ban.unsent.then(|| EntryId { namespace: namespace.clone(), key, variant: BANS })
        }) {
            self.cluster.uploads.push(id, None);
        }
        for _ in 0..WORKERS {
            tokio::spawn(self.clone().upload_for_ever(remote.clone()));
        }
    }

    /// Whether a new entry is to be uploaded.
    pub(super) fn has_room_to_upload(&self) -> bool {
        let Some(remote) = self.cluster.remote.as_ref().filter(|remote| remote.is_writable())
        else {
            return false;
        };
        let room = self.cluster.uploads.pending(|_| true) < MAX_PENDING as u64;
        if !room {
            let full = "the upload queue is full, so a new entry stays on this node";
            remote.health.note(&crate::remote::Error::Failed(full.into()));
        }
        room
    }

    /// Waits for the caller's uploads while they get on, and then ends the caller's job.
    pub async fn flush(self: &Arc<Self>, caller: &Caller, limit: Duration) -> FlushResponse {
        let Some(remote) = &self.cluster.remote else { return FlushResponse::default() };
        let counts = |name: &Namespace| caller.oversees(name) || caller.may_write(name);
        let finish = async {
            self.cluster.uploads.settled(counts).await;
            if self.cluster.uploads.pending(counts) == 0 {
                let used = Vec::from_iter(lock(&self.recency.unsaved).keys().cloned());
                used.iter().for_each(|id| remote.count_use(id));
                remote.end_jobs(|name| caller.oversees(name)).await;
            }
        };
        let progressing = tokio::select! {
            outcome = timeout(limit, finish) => outcome.is_err(),
            () = remote.stalled() => false,
        };
        FlushResponse { pending_uploads: self.cluster.uploads.pending(counts), progressing }
    }

    /// The last work of a daemon that stops.
    pub async fn finish_uploads(&self) {
        let Some(remote) = &self.cluster.remote else { return };
        self.leases.drop_claims();
        let finish = async {
            self.cluster.uploads.settled(|_| true).await;
            lock(&self.cluster.uploads.queue).claims.values_mut().for_each(Vec::clear);
            tokio::select! {
                _ = join(remote.released(), remote.end_jobs(|_| true)) => {}
                () = remote.stalled() => {}
            }
        };
        let _ = timeout(LAST_CALL, finish).await;
        if let pending @ 1.. = self.cluster.uploads.pending(|_| true) {
            tracing::warn!(pending, "some uploads are left for the next start");
        }
    }

    async fn upload_for_ever(self: Arc<Self>, remote: Arc<Remote>) {
        let Uploads { queue, work, retry, progress } = &self.cluster.uploads;
        loop {
            let Some((id, claims)) = lock(queue).take() else {
                work.notified().await;
                continue;
            };
            // One wake-up may stand for several entries.
            work.notify_one();
            let succeeded = self.upload(&remote, id.clone()).await;
            let verdict = *succeeded.as_ref().unwrap_or(&Verdict::Failed);
            for claim in claims {
                let _ = claim.end(verdict).await;
            }
            lock(queue).finish(id, succeeded.is_ok());
            progress.send_replace(());
            if succeeded.is_err() {
                let doublings = lock(queue).failures.min(10);
                let pause = LONGEST_RETRY.min(FIRST_RETRY * (1 << doublings));
                let _ = timeout(jittered(pause), retry.notified()).await;
            } else {
                retry.notify_waiters();
            }
        }
    }

    /// An error is worth another try.
    async fn upload(self: &Arc<Self>, remote: &Remote, id: EntryId) -> Result<Verdict> {
        if id.variant == BANS {
            return self.upload_bans(remote, id).await;
        }
        let open = self.blocking(move |cache| {
            let (Some(stored), Some(record)) = (cache.store.find(&id)?, cache.store.record(&id)?)
            else {
                return Ok(None);
            };
            let payload: Box<dyn Read + Send> = match cache
                .store
                .payload(&record, Check::IfChanged)?
            {
                Opened::Sound(Payload::Inline(bytes)) => Box::new(Cursor::new(bytes)),
                Opened::Sound(Payload::File(file) | Payload::Sealed(file)) => Box::new(file),
                Opened::Damaged(how) => return cache.discard_damaged(&stored, how).map(|_| None),
                Opened::Unchecked => return Err(Error::NoEntry),
            };
            Ok(Some((stored, record.entry, payload)))
        });
        // An entry that was evicted or removed meanwhile needs no upload.
        let Some((stored, entry, payload)) = open.await? else { return Ok(Verdict::Failed) };
        let verdict = match remote.upload(&stored.id, entry, payload).await {
            Ok(()) => Verdict::Visible,
            Err(error) if error.is_refusal() => Verdict::Failed,
            Err(error) => return Err(error.into()),
        };
        // If this is not noted, the next daemon finds the entry in the remote store.
        let _ = self.blocking(move |cache| Ok(cache.store.mark_sent(&stored)?)).await;
        Ok(verdict)
    }

    async fn upload_bans(self: &Arc<Self>, remote: &Remote, id: EntryId) -> Result<Verdict> {
        let bans = self.bans.of(&id.namespace, id.key);
        let entries = bans.iter().map(|ban| ban.entry.clone()).collect();
        match remote.upload_bans(&id.namespace, id.key, entries).await {
            Err(error) if !error.is_refusal() => return Err(error.into()),
            _ => {}
        }
        let mark = self.blocking(move |cache| {
            let mut sent = bans.into_iter().map(|ban| Ban { unsent: false, ..ban });
            Ok(sent.try_for_each(|ban| cache.store.save_ban(&id.namespace, id.key, &ban))?)
        });
        // If this is not noted, the next daemon sends them again.
        let _ = mark.await;
        Ok(Verdict::Visible)
    }
}
