//! Takes the local store's new entries and bans to a remote store.

use std::{
    io::{Cursor, Read},
    sync::Arc,
    time::Duration,
};

use futures_util::future::join;
use jitcache_proto::v1::FlushResponse;
use tokio::time::timeout;

use super::{
    bans::{BANS, Bans},
    catalog::Catalog,
    error::{Error, Result, blocking},
    queue::Queue,
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    remote::{self, Remote, Verdict},
    store::{Ban, Check, Opened, Payload, Store},
};

/// Further entries stay on this node.
const MAX_PENDING: usize = 65_536;
const WORKERS: usize = 64;
/// How long a daemon that stops goes on uploading.
const STOP_LIMIT: Duration = Duration::from_secs(20);

pub(super) struct Uploader {
    remote: Arc<Remote>,
    store: Arc<Store>,
    bans: Arc<Bans>,
    catalog: Arc<Catalog>,
    pub queue: Queue,
}

impl Uploader {
    /// Takes up what an earlier daemon left, and all that comes.
    pub fn start(remote: Arc<Remote>, bans: Arc<Bans>, catalog: Arc<Catalog>) -> Arc<Self> {
        let (store, queue) = (catalog.store.clone(), Queue::default());
        let uploader = Arc::new(Self { remote, store, bans, catalog, queue });
        if uploader.remote.is_writable() {
            let bans = uploader.bans.select(|namespace, key, ban| {
                ban.unsent.then(|| EntryId { namespace: namespace.clone(), key, variant: BANS })
            });
            let entries = uploader.store.unsent(MAX_PENDING).unwrap_or_default();
            entries.into_iter().chain(bans).for_each(|id| uploader.queue.push(id, None));
            (0..WORKERS).for_each(|_| drop(tokio::spawn(uploader.clone().work())));
        }
        uploader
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
        let finish = async {
            self.queue.settled(counts).await;
            if self.queue.pending(counts) == 0 {
                self.remote.end_jobs(|name| caller.oversees(name)).await;
            }
        };
        let progressing = tokio::select! {
            outcome = timeout(limit, finish) => outcome.is_err(),
            () = self.remote.stalled() => false,
        };
        FlushResponse { pending_uploads: self.queue.pending(counts), progressing }
    }

    /// The last work of a daemon that stops.
    pub async fn finish(&self) {
        let finish = async {
            self.queue.settled(|_| true).await;
            self.queue.drop_claims();
            tokio::select! {
                _ = join(self.remote.leases.released(), self.remote.end_jobs(|_| true)) => {}
                () = self.remote.stalled() => {}
            }
        };
        let _ = timeout(STOP_LIMIT, finish).await;
        if let pending @ 1.. = self.queue.pending(|_| true) {
            tracing::warn!(pending, "some uploads are left for the next start");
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
        if id.variant == BANS {
            return self.upload_bans(id).await;
        }
        let (store, catalog) = (self.store.clone(), self.catalog.clone());
        let open = blocking(move || {
            let (Some(stored), Some(record)) = (store.find(&id)?, store.record(&id)?) else {
                return Ok(None);
            };
            let payload: Box<dyn Read + Send> = match store.payload(&record, Check::IfChanged)? {
                Opened::Sound(Payload::Inline(bytes)) => Box::new(Cursor::new(bytes)),
                Opened::Sound(Payload::File(file) | Payload::Sealed(file)) => Box::new(file),
                Opened::Damaged(how) => return catalog.discard_damaged(&stored, how).map(|_| None),
                Opened::Unchecked => return Err(Error::NoEntry),
            };
            Ok(Some((stored, record.entry, payload)))
        });
        // An entry that was evicted or removed meanwhile needs no upload.
        let Some((stored, entry, payload)) = open.await? else { return Ok(Verdict::Failed) };
        let verdict = match self.remote.writer.upload(&stored.id, entry, payload).await {
            Ok(()) => Verdict::Visible,
            Err(error) if error.is_refusal() => Verdict::Failed,
            Err(error) => return Err(error.into()),
        };
        // If this is not noted, the next daemon finds the entry in the remote store.
        let store = self.store.clone();
        let _ = blocking(move || Ok(store.mark_sent(&stored)?)).await;
        Ok(verdict)
    }

    async fn upload_bans(&self, id: EntryId) -> Result<Verdict> {
        let bans = self.bans.of(&id.namespace, id.key);
        let entries = bans.iter().map(|ban| ban.entry.clone()).collect();
        match self.remote.writer.upload_bans(&id.namespace, id.key, entries).await {
            Err(error) if !error.is_refusal() => return Err(error.into()),
            _ => {}
        }
        let store = self.store.clone();
        let mark = blocking(move || {
            let mut sent = bans.into_iter().map(|ban| Ban { unsent: false, ..ban });
            Ok(sent.try_for_each(|ban| store.save_ban(&id.namespace, id.key, &ban))?)
        });
        // If this is not noted, the next daemon sends them again.
        let _ = mark.await;
        Ok(Verdict::Visible)
    }
}
