//! The ends of a build: a stored entry, a failure or a bypass.

use std::{pin::pin, sync::Arc};

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use jitcache_proto::{
    Digest, Hasher, Invalid, PROBE_PROGRAM, Variant,
    limits::{MAX_LABEL, MAX_VARIANTS},
    v1::{Bypass, Entry, Explanation, Kind, PutHeader, put_header::Audience},
};

use super::{
    Cache, Error, Result, eviction,
    explain::Cause,
    lease::{Ending, Subject},
    now_seconds,
    space::Reservation,
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    store::{self, Content, Ghost, MAX_INLINE, Slot},
    sync::lock,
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

impl Cache {
    /// Stores an entry, and ends the lease that its header names, whatever the outcome.
    pub async fn put(
        self: &Arc<Self>,
        caller: &Caller,
        header: PutHeader,
        last_used: Option<u64>,
        chunks: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let PutHeader { entry, lease, audience } = header;
        let entry = entry.unwrap_or_default();
        let binary = entry.description.as_ref().filter(|_| entry.kind() == Kind::Binary);
        let subject = caller.target().zip(binary.map(|description| description.key()));
        let size = entry.size();

        let result = self.admit(caller, entry, audience, lease, last_used, chunks).await;
        let (ending, cause) = match &result {
            Ok(()) => (Ending::Stored, None),
            Err(Error::Abandoned) => (Ending::Lost, Some(Cause::NotStored)),
            Err(Error::Banned) => (Ending::Failed, Some(Cause::Distrusted)),
            Err(error) if error.is_too_large() => (Ending::Failed, Some(Cause::TooLarge)),
            Err(_) => (Ending::Failed, Some(Cause::NotStored)),
        };
        if let Err(Error::Store(error)) = &result {
            self.problems.note(error, size);
        }
        if let (Some(subject), Some(cause), Err(error)) = (subject, cause, &result) {
            self.leave_ghost(subject, cause.ghost(&error.to_string())).await;
        }
        self.leases.end(lease, &caller.namespace, ending);
        result
    }

    pub fn renew(&self, caller: &Caller, lease: u64) -> Result<()> {
        self.leases.renew(lease, &caller.namespace).then_some(()).ok_or(Error::NoLease)
    }

    /// Ends a lease whose build failed or, with a `bypass`, cannot be cached.
    pub async fn release(
        self: &Arc<Self>,
        caller: &Caller,
        lease: u64,
        bypass: Option<Bypass>,
    ) -> Result<()> {
        bypass.as_ref().map(Bypass::validate).transpose()?;
        let subject = self.leases.subject(lease, &caller.namespace).ok_or(Error::NoLease)?;
        // The waiters' own misses come after this one's record is complete.
        if let Some(Bypass { reason, detail }) = bypass {
            let mut ledger = lock(&self.ledger);
            let counters = ledger.count(&caller.namespace);
            counters.misses = counters.misses.saturating_sub(1);
            ledger.count_bypass(&caller.namespace, &reason);
            if let Some(miss) = ledger.amend(&caller.namespace, subject.1) {
                let Explanation { cause, field, detail, .. } =
                    Cause::Bypass.explanation(&reason, &detail);
                (miss.cause, miss.field, miss.detail) = (cause, field, detail);
                let (program, backend) = (miss.program.clone(), miss.backend.clone());
                let usage = ledger.usage.of(&caller.namespace, &program, &backend);
                (usage.misses, usage.bypasses) = (usage.misses - 1, usage.bypasses + 1);
            }
        } else {
            let ghost =
                Cause::BuildFailed.ghost("its last build failed, and failures are not kept");
            self.leave_ghost(subject, ghost).await;
        }
        self.leases.end(lease, &caller.namespace, Ending::Failed);
        Ok(())
    }

    pub fn report_bypass(
        &self,
        caller: &Caller,
        bypass: &Bypass,
        backend: String,
        program: String,
    ) -> Result<()> {
        bypass.validate()?;
        Invalid::unless_within("the backend's name", backend.len(), MAX_LABEL)?;
        Invalid::unless_within("the program's name", program.len(), MAX_LABEL)?;
        let cause = Cause::Bypass.explanation(&bypass.reason, &bypass.detail);
        let mut ledger = lock(&self.ledger);
        ledger.count_bypass(&caller.namespace, &bypass.reason);
        ledger.usage.of(&caller.namespace, &program, &backend).bypasses += 1;
        ledger.note(&caller.namespace, Explanation { backend, program, ..cause });
        Ok(())
    }

    async fn leave_ghost(self: &Arc<Self>, (namespace, key): Subject, ghost: Ghost) {
        // Without its ghost, the next miss merely has a vaguer explanation.
        let _ =
            self.blocking(move |cache| Ok(cache.store.leave_ghost(&namespace, key, &ghost)?)).await;
    }

    async fn admit(
        self: &Arc<Self>,
        caller: &Caller,
        entry: Entry,
        audience: i32,
        lease: u64,
        last_used: Option<u64>,
        chunks: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let (key, digest) = entry.validate()?;
        let namespace = destination(caller, &entry, audience)?;
        if entry.kind() == Kind::Binary && self.bans.forbid(&caller.namespace, key, &entry) {
            return Err(Error::Banned);
        }
        let id = EntryId { namespace, key, variant: variant(&entry) };
        let size = entry.size();
        let charge = self.charge(&entry)?;
        let space = self.renewing(caller, lease, self.reserve(&id.namespace, charge)).await?;
        let chunks = chunks.inspect(|_| _ = self.leases.renew(lease, &caller.namespace));
        let content = self.receive(size, digest, chunks).await?;
        let is_probe = entry.program == PROBE_PROGRAM;
        let upload = entry.kind() == Kind::Binary && !is_probe && self.has_room_to_upload();
        match self.cluster.remote.as_ref().filter(|_| entry.kind() == Kind::Binary) {
            Some(remote) if is_probe => {
                self.renewing(caller, lease, remote.try_out(&id.namespace, key)).await;
            }
            Some(remote) => {
                remote.count_build(caller, entry.build_micros);
                if lease == 0 {
                    remote.insist(caller, key);
                }
            }
            None => {}
        }
        let origin = Origin::Client { writer: caller.namespace.clone(), upload, last_used };
        let queued = id.clone();
        let commit = self.blocking(move |cache| cache.commit(origin, id, entry, content, space));
        self.renewing(caller, lease, commit).await?;
        if upload {
            self.cluster.uploads.push(queued, self.leases.take_claim(lease, &caller.namespace));
        }
        Ok(())
    }

    /// What an entry counts for against the size limit.
    pub(super) fn charge(&self, entry: &Entry) -> Result<u64> {
        let charge = store::charge(entry);
        if charge > self.limits.max_bytes {
            return Err(Error::OverLimit { size: charge, limit: self.limits.max_bytes });
        }
        Ok(charge)
    }

    /// Keeps a lease alive while it is the daemon that takes time.
    async fn renewing<T>(&self, caller: &Caller, lease: u64, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            match tokio::time::timeout(self.limits.renewal, &mut work).await {
                Ok(result) => return result,
                Err(_) => self.leases.renew(lease, &caller.namespace),
            };
        }
    }

    pub(super) async fn receive(
        self: &Arc<Self>,
        size: u64,
        digest: Digest,
        chunks: impl Stream<Item = Result<Bytes>>,
    ) -> Result<Content> {
        let mut chunks = pin!(chunks);
        let mut hasher = Box::new(blake3::Hasher::new());
        let mut small = Vec::new();
        let mut file = None;
        if size > MAX_INLINE {
            file = Some(self.blocking(|cache| Ok(cache.store.receive()?)).await?);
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
            let write = self.blocking(move |_| {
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

    pub(super) fn commit(
        &self,
        origin: Origin,
        id: EntryId,
        entry: Entry,
        content: Content,
        space: Reservation,
    ) -> Result<()> {
        // Under this lock the entry and its reservation are never counted at the same time.
        let _room = lock(&self.space.room);
        let kind = entry.kind;
        let now = now_seconds();
        let mut used_seconds = now;
        if let Origin::Client { last_used: Some(there), .. } = origin {
            let here = self.store.find(&id)?.map(|old| self.with_unsaved_use(&old).used_seconds);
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
            && let Some(last) = variants.iter().min_by_key(|one| self.with_unsaved_use(one).used)
        {
            self.evict(last, "its key had too many variants")?;
        }
        let Origin::Client { writer, .. } = origin else { return Ok(()) };
        if kind == i32::from(Kind::Binary) {
            lock(&self.ledger).count(&writer).stores += 1;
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

fn destination(caller: &Caller, entry: &Entry, audience: i32) -> Result<Namespace> {
    let audience =
        Audience::try_from(audience).map_err(|_| Error::Malformed("unknown audience"))?;
    let (namespace, right) = match (entry.kind(), audience) {
        (Kind::Recording, Audience::Published) => {
            return Err(Error::Malformed("a recording is never published"));
        }
        (Kind::Binary, Audience::Published) => (Namespace::published(), "publish"),
        (Kind::Binary, Audience::Default) if caller.rights.publish => {
            (Namespace::published(), "publish")
        }
        _ => (caller.namespace.clone(), "write"),
    };
    if caller.may_write(&namespace) { Ok(namespace) } else { Err(Error::Denied(right)) }
}

/// A recording may have the same description as its binary, and must not take its place.
fn variant(entry: &Entry) -> Variant {
    match entry.kind() {
        Kind::Binary => entry.variant(),
        Kind::Recording => {
            Variant(Hasher::default().piece("recording").piece(entry.variant().0.0).finish())
        }
    }
}
