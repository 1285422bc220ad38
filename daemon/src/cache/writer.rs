//! Takes a payload in, checks it, and makes it an entry of the local store.

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use jitcache_proto::{
    Digest,
    limits::MAX_VARIANTS,
    v1::{Entry, Kind},
};

use super::{
    cause::Cause,
    error::{Error, Result, blocking},
    eviction,
    ledger::Ledger,
    problems::Problems,
    recency::Recency,
    space::{Reservation, Space},
};
use crate::{
    clock::now_seconds,
    namespace::{EntryId, Namespace},
    store::{Content, MAX_INLINE, Slot, Store},
};

/// Where a new entry comes from.
pub(super) enum Origin {
    /// An import has `last_used`, which is 0 if its bundle does not say.
    Client {
        writer: Namespace,
        upload: bool,
        last_used: Option<u64>,
    },
    Remote,
}

pub(super) struct Writer {
    pub store: Arc<Store>,
    pub space: Arc<Space>,
    pub recency: Arc<Recency>,
    pub ledger: Arc<Ledger>,
    pub problems: Arc<Problems>,
}

impl Writer {
    pub async fn receive(
        &self,
        size: u64,
        digest: Digest,
        chunks: impl Stream<Item = Result<Bytes>>,
    ) -> Result<Content> {
        let mut chunks = pin!(chunks);
        let mut hasher = Box::new(blake3::Hasher::new());
        let mut small = Vec::new();
        let mut file = None;
        if size > MAX_INLINE {
            let store = self.store.clone();
            file = Some(blocking(move || Ok(store.receive()?)).await?);
        }
        while let Some(chunk) = chunks.next().await.transpose()? {
            if hasher.count() + chunk.len() as u64 > size {
                return Err(Error::Malformed("the payload is longer than its parts"));
            }
            let Some(mut incoming) = file else {
                hasher.update(&chunk);
                small.extend_from_slice(&chunk);
                continue;
            };
            let write = blocking(move || {
                hasher.update(&chunk);
                incoming.write(&chunk)?;
                Ok((hasher, Some(incoming)))
            });
            (hasher, file) = write.await?;
        }
        if hasher.count() < size {
            return Err(Error::Abandoned);
        }
        if Digest::from(hasher.finalize()) != digest {
            return Err(Error::Malformed("the payload differs from its digest"));
        }
        Ok(file.map_or_else(|| Content::Inline(small.into()), |file| Content::File(file, digest)))
    }

    pub async fn commit(
        self: &Arc<Self>,
        origin: Origin,
        id: EntryId,
        entry: Entry,
        content: Content,
        space: Reservation,
    ) -> Result<()> {
        let writer = self.clone();
        blocking(move || writer.insert(origin, id, entry, content, space)).await
    }

    fn insert(
        &self,
        origin: Origin,
        id: EntryId,
        entry: Entry,
        content: Content,
        space: Reservation,
    ) -> Result<()> {
        // Under this lock the entry and its reservation are never counted at the same time.
        let _room = self.space.hold();
        let kind = entry.kind;
        let now = now_seconds();
        let mut used_seconds = now;
        if let Origin::Client { last_used: Some(there), .. } = origin {
            let here = self.store.find(&id)?.map(|old| self.recency.current(&old).used_seconds);
            used_seconds =
                here.max(Some(there)).filter(|time| (1..now).contains(time)).unwrap_or(now);
        }
        let slot = Slot {
            charge: space.bytes,
            class: eviction::class(entry.build_micros, space.bytes),
            created_seconds: now,
            used_seconds,
            unsent: matches!(origin, Origin::Client { upload: true, .. }),
            ..Slot::default()
        };
        self.store.insert(&id, entry, content, slot)?;
        self.problems.stored(space.bytes);
        drop(space);

        let mut variants = self.store.variants(&id.namespace, id.key)?;
        variants.retain(|stored| stored.slot.kind == kind);
        if variants.len() > MAX_VARIANTS
            && let Some(last) = variants.iter().min_by_key(|one| self.recency.current(one).used)
        {
            self.space.evict(last, "its key had too many variants")?;
        }
        let Origin::Client { writer, .. } = origin else { return Ok(()) };
        if kind == i32::from(Kind::Binary) {
            self.ledger.count(&writer, |counters| counters.stores += 1);
        }
        // The writer's own entry is looked up first, and would hide what it has just published.
        if id.namespace != writer
            && let Some(own) = self.store.find(&EntryId { namespace: writer, ..id })?
        {
            self.store.remove(&own, &Cause::Removed.ghost("a published entry replaced it"))?;
        }
        Ok(())
    }
}
