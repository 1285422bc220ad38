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
    policy::Policy,
    problems::Problems,
    recency::Recency,
    space::{Reservation, Space},
};
use crate::{
    clock::{now_micros, now_seconds},
    namespace::{EntryId, Namespace},
    store::{Content, MAX_INLINE, Origin, Record, Slot, Source, Store, Upload},
};

/// An entry on its way in, whose payload has been checked.
pub(super) struct Arrival {
    pub id: EntryId,
    pub entry: Entry,
    pub content: Content,
    pub space: Reservation,
    pub via: Via,
}

pub(super) enum Via {
    /// With the destination that it needs no upload to.
    Download {
        origin: Origin,
        from: Bytes,
    },
    Client {
        writer: Namespace,
        kind: Put,
        upload: Option<Upload>,
    },
}

pub(super) enum Put {
    /// It counts as built no earlier than this, whatever this machine's clock says.
    Build { not_before: u64 },
    /// It adds to the entry of the same build, which the job must accept.
    Extension(Arc<Policy>),
    /// `last_used` is 0 if the bundle does not say.
    Import { signer: Bytes, last_used: u64 },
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

    pub async fn commit(self: &Arc<Self>, arrival: Arrival) -> Result<()> {
        let writer = self.clone();
        blocking(move || writer.insert(arrival)).await
    }

    /// Works out where a new entry comes from, when it was built and where it is to go, by the one
    /// that it replaces.
    fn trace(&self, id: &EntryId, via: &Via, entry: &mut Entry, slot: &mut Slot) -> Result<Origin> {
        let old = self.store.entry(id)?;
        if let Some((stored, record)) = &old {
            // The same bytes are still owed to whatever they were meant for.
            let is_same = record.entry.digest == entry.digest;
            let upload = if let Via::Client { upload, .. } = via { upload.as_ref() } else { None };
            let is_owed = |it: &&Upload| {
                is_same || upload.is_some_and(|new| new.destination == it.destination)
            };
            slot.pending = stored.slot.pending.iter().filter(is_owed).cloned().collect();
        }
        let (kind, upload) = match via {
            Via::Client { kind, upload, .. } => (kind, upload),
            Via::Download { origin, from } => {
                slot.shared.push(from.clone());
                return Ok(origin.clone());
            }
        };
        if let Some(new) = upload {
            match slot.pending.iter_mut().find(|it| it.destination == new.destination) {
                Some(pending) => pending.mode = pending.mode.max(new.mode),
                None => slot.pending.push(new.clone()),
            }
        }
        match kind {
            Put::Build { not_before } => {
                let after_old = old.map_or(0, |(_, it)| it.entry.built_at_micros.saturating_add(1));
                entry.built_at_micros = now_micros().max(after_old).max(*not_before);
                Ok(Origin { source: Source::Built.into(), ..Origin::default() })
            }
            Put::Extension(policy) => {
                let is_its_build = |it: &Record| {
                    it.entry.build_micros == entry.build_micros && policy.accepts(&it.origin)
                };
                let record =
                    old.map(|(_, record)| record).filter(is_its_build).ok_or(Error::NoEntry)?;
                entry.built_at_micros = record.entry.built_at_micros;
                Ok(record.origin)
            }
            Put::Import { signer, last_used } => {
                let here = old.map(|(stored, _)| self.recency.current(&stored).used_seconds);
                let known =
                    here.max(Some(*last_used)).filter(|time| (1..slot.used_seconds).contains(time));
                slot.used_seconds = known.unwrap_or(slot.used_seconds);
                Ok(Origin {
                    source: Source::Bundle.into(),
                    signer: signer.clone(),
                    ..Origin::default()
                })
            }
        }
    }

    fn insert(&self, Arrival { id, mut entry, content, space, via }: Arrival) -> Result<()> {
        // Under this lock the entry and its reservation are never counted at the same time.
        let _room = self.space.hold();
        let (kind, now) = (entry.kind, now_seconds());
        let mut slot = Slot {
            charge: space.bytes,
            class: eviction::class(entry.build_micros, space.bytes),
            created_seconds: now,
            used_seconds: now,
            ..Slot::default()
        };
        let origin = self.trace(&id, &via, &mut entry, &mut slot)?;
        self.store.insert(&id, entry, origin, content, slot)?;
        self.problems.stored(space.bytes);
        drop(space);

        let mut variants = self.store.variants(&id.namespace, id.key)?;
        variants.retain(|stored| stored.slot.kind == kind);
        if variants.len() > MAX_VARIANTS
            && let Some(last) = variants.iter().min_by_key(|one| self.recency.current(one).used)
        {
            self.space.evict(last, "its key had too many variants")?;
        }
        let Via::Client { writer, .. } = via else { return Ok(()) };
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
