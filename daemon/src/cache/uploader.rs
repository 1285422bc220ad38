//! Takes the local store's new entries and bans to a remote store.

use std::{
    collections::HashMap,
    io::{Cursor, Read},
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::join;
use jitcache_proto::{
    Key,
    v1::{Entry, FlushResponse},
};
use tokio::time::timeout;

use super::{
    bans::BANS,
    error::{Error, Result, blocking},
    queue::Queue,
    revoker::Revoker,
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    remote::{self, DEFAULT_REFRESH, Mode, Remote, Verdict, Waiter},
    resource_limits,
    store::{Check, Opened, Payload, Source, Store, Upload},
    sync::lock,
};

/// Further entries stay on this node.
const MAX_PENDING: usize = 65_536;
const WORKERS: usize = 64;
/// How long a daemon that stops goes on uploading.
const STOP_LIMIT: Duration = Duration::from_secs(20);

pub(super) struct Uploader {
    remote: Arc<Remote>,
    store: Arc<Store>,
    revoker: Revoker,
    destination: Bytes,
    pub queue: Queue,
    /// The local hits that may not be in the remote store, each with its payload's digest.
    used: Mutex<HashMap<EntryId, Bytes>>,
    /// Held while those are queued, so that a flush cannot overtake them.
    queueing: tokio::sync::Mutex<()>,
}

impl Uploader {
    pub fn start(remote: Arc<Remote>, revoker: Revoker) -> Arc<Self> {
        let (store, destination) = (revoker.catalog.store.clone(), remote.destination.to_bytes());
        let (queue, used, queueing) = Default::default();
        let uploader =
            Arc::new(Self { remote, store, revoker, destination, queue, used, queueing });
        if uploader.remote.is_writable() {
            (0..resource_limits::share_of(WORKERS))
                .for_each(|_| uploader.remote.spawn(uploader.clone().work()));
        }
        uploader
    }

    /// Takes up the uploads to this destination that an earlier daemon left, or a job whose
    /// credentials have expired.
    pub async fn adopt(&self) {
        if !self.remote.is_writable() {
            return;
        }
        let bans = self.revoker.bans.select(|namespace, key, ban| {
            (ban.pending == self.destination).then(|| EntryId {
                namespace: namespace.clone(),
                key,
                variant: BANS,
            })
        });
        let (store, destination) = (self.store.clone(), self.destination.clone());
        let entries = blocking(move || Ok(store.pending(&destination, MAX_PENDING)?)).await;
        bans.into_iter().chain(entries.unwrap_or_default()).for_each(|id| self.queue.offer(id));
    }

    /// How the index notes an upload of ours.
    pub fn upload_of(&self, mode: Mode) -> Upload {
        Upload { destination: self.destination.clone(), mode: mode.into() }
    }

    /// Notes a local hit, which the job's store is to get too.
    pub fn note_use(&self, id: EntryId, digest: &[u8]) {
        let mut used = lock(&self.used);
        if self.remote.is_writable() && used.len() < MAX_PENDING {
            used.insert(id, Bytes::copy_from_slice(digest));
        }
    }

    /// Queues those hits, unless the store is known to have them.
    pub async fn queue_used(&self) {
        let _turn = self.queueing.lock().await;
        let used = std::mem::take(&mut *lock(&self.used));
        if used.is_empty() || !self.has_room() {
            return;
        }
        let (store, upload) = (self.store.clone(), self.upload_of(Mode::Add));
        let signs = self.remote.link.trust.signing.is_some();
        let mark = blocking(move || {
            let mut marked = Vec::new();
            for (id, digest) in used {
                let Some(stored) =
                    store.find(&id)?.filter(|it| !it.slot.shared.contains(&upload.destination))
                else {
                    continue;
                };
                let is_ours_to_give =
                    |source| source != Source::Remote && !(signs && source == Source::Unknown);
                if store.record(&id)?.is_some_and(|it| {
                    it.entry.digest == digest && is_ours_to_give(it.origin.source())
                }) && store.add_upload(&stored, upload.clone())?
                {
                    marked.push(id);
                }
            }
            Ok(marked)
        });
        // After a failure, the next hit tries again.
        mark.await.unwrap_or_default().into_iter().for_each(|id| self.queue.offer(id));
    }

    /// Whether a new entry is to be uploaded.
    pub fn has_room(&self) -> bool {
        let is_full = self.queue.pending(|_| true) >= MAX_PENDING as u64;
        if is_full {
            let full = "the upload queue is full, so a new entry stays on this node";
            self.remote.link.breaker.note(&remote::Error::Failed(full.into()));
        }
        self.remote.is_writable() && !is_full
    }

    /// Waits for the caller's uploads while they get on, and then ends the caller's job.
    pub async fn flush(&self, caller: &Caller, limit: Duration) -> FlushResponse {
        let counts = |name: &Namespace| caller.oversees(name) || caller.may_write(name);
        let mut have_arrived = false;
        let finish = async {
            self.queue_used().await;
            self.adopt().await;
            self.queue.settled(counts).await;
            have_arrived = self.queue.pending(counts) == 0;
            if have_arrived {
                self.remote.end_jobs(|name| caller.oversees(name)).await;
            }
        };
        let progressing = tokio::select! {
            outcome = timeout(limit, finish) => outcome.is_err(),
            () = self.remote.stalled() => false,
        };
        // What was queued since is another rank's, which will wait for it.
        let pending_uploads = if have_arrived { 0 } else { self.queue.pending(counts) };
        FlushResponse { pending_uploads, progressing }
    }

    /// The last work of a daemon that stops.
    pub async fn finish(&self) {
        let finish = async {
            self.queue_used().await;
            self.queue.settled(|_| true).await;
            self.queue.drop_claims();
            tokio::select! {
                _ = join(self.remote.leases.released(), self.remote.end_jobs(|_| true)) => {}
                () = self.remote.stalled() => {}
            }
        };
        let _ = timeout(STOP_LIMIT, finish).await;
        if let pending @ 1.. = self.queue.pending(|_| true) {
            tracing::warn!(pending, "some uploads wait for the next job that names their store");
        }
    }

    async fn work(self: Arc<Self>) {
        loop {
            let (id, claims) = self.queue.next().await;
            let outcome = self.upload(id.clone()).await;
            for claim in claims {
                let _ = claim.end(*outcome.as_ref().unwrap_or(&Verdict::Failed)).await;
            }
            self.queue.finish(id, outcome.is_ok()).await;
        }
    }

    /// An error is worth another try.
    async fn upload(&self, id: EntryId) -> Result<Verdict> {
        let (namespace, key) = (&id.namespace, id.key);
        if id.variant == BANS {
            return self.upload_bans(namespace, key).await.map(|()| Verdict::Visible);
        }
        // Without a listing, a revoked entry can get into the store. No reader accepts it there.
        if self.remote.revocations.refresh(namespace, DEFAULT_REFRESH, Waiter::Nobody).await.is_ok()
        {
            self.revoker.apply(namespace, key, Waiter::Uploader).await?;
        }
        let (store, catalog) = (self.store.clone(), self.revoker.catalog.clone());
        let (wanted, destination) = (id.clone(), self.destination.clone());
        let open = blocking(move || {
            let Some((stored, record)) = store.entry(&wanted)? else { return Ok(None) };
            // The entry may now be another job's, with another store.
            let Some(upload) = stored.slot.pending.iter().find(|it| it.destination == destination)
            else {
                return Ok(None);
            };
            let mode = Mode::try_from(upload.mode).unwrap_or(Mode::Add);
            let payload: Box<dyn Read + Send> = match store.payload(&record, Check::IfChanged)? {
                Opened::Sound(Payload::Inline(bytes)) => Box::new(Cursor::new(bytes)),
                Opened::Sound(Payload::File(file) | Payload::Sealed(file)) => Box::new(file),
                Opened::Damaged(how) => return catalog.discard_damaged(&stored, how).map(|_| None),
                Opened::Unchecked => return Err(Error::NoEntry),
            };
            Ok(Some((stored, record.entry, payload, mode)))
        });
        // An entry that was evicted or removed meanwhile needs no upload.
        let Some((stored, entry, payload, mode)) = open.await? else { return Ok(Verdict::Failed) };
        // The audit may have run in a job that had another store, or none.
        self.upload_bans(namespace, key).await?;
        let is_wrong = |entry: &Entry| self.revoker.bans.forbid(namespace, key, entry);
        let verdict = match self.remote.writer.upload(&id, entry, payload, mode, &is_wrong).await {
            Ok(()) => Verdict::Visible,
            Err(error) if error.is_refusal() => Verdict::Failed,
            // It stays pending in the index, for the next job's flush to try once more.
            Err(remote::Error::NoMultipart(_)) => return Ok(Verdict::Failed),
            Err(error) => return Err(error.into()),
        };
        // If this is not noted, the next try finds the entry in the remote store.
        let (store, destination) = (self.store.clone(), self.destination.clone());
        let _ = blocking(move || Ok(store.finish_upload(&stored, destination)?)).await;
        Ok(verdict)
    }

    /// Sends what this node's own audits have found.
    async fn upload_bans(&self, namespace: &Namespace, key: Key) -> Result<()> {
        let mut bans = self.revoker.bans.of(namespace, key);
        bans.retain(|ban| ban.note.is_some() || ban.pending == self.destination);
        if bans.is_empty() {
            return Ok(());
        }
        let entries = bans.iter().map(|ban| ban.entry.clone().redacted()).collect();
        match self.remote.writer.upload_bans(namespace, key, entries).await {
            Err(error) if !error.is_refusal() => return Err(error.into()),
            _ => {}
        }
        let (all, namespace, destination) =
            (self.revoker.bans.clone(), namespace.clone(), self.destination.clone());
        // If this is not noted, they are sent again.
        let _ = blocking(move || {
            bans.into_iter().try_for_each(|ban| all.mark_sent(&namespace, key, ban, &destination))
        })
        .await;
        Ok(())
    }
}
