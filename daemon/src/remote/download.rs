//! Reading records and content, none of which is believed before it is checked.

use bytes::{Buf, Bytes};
use futures_util::{Stream, stream::try_unfold};
use jitcache_proto::{
    Digest, Key,
    limits::CHUNK,
    seal::{Refusal, TrustedKeys},
    v1::{Entry, SealedRecord},
};
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::{
    Error, Remote, Result,
    bucket::Download,
    health::Waiter,
    layout::{self, MAX_RECORDS, Stem},
    pool::{MAX_PACKED, Objects},
};
use crate::namespace::{Caller, EntryId, Namespace};

/// How much content counts as one request, when its time is limited.
const STRETCH: usize = 1 << 20;

/// What a record says.
pub enum Held {
    Entry(Entry),
    /// An audit by the namespace's owner found this entry's code to be wrong.
    Ban(Entry),
}

impl Remote {
    /// A key's entries, newest first, each with the reason if it is refused.
    pub async fn entries(&self, namespace: &Namespace, key: Key) -> Vec<Result<Held>> {
        let ahead = self.pool.change(namespace, key, |ours| {
            let is_fresh = ours.is_fresh();
            ours.confirmed = None;
            is_fresh.then(|| ours.records.clone().map(|(object, _)| object))
        });
        let records = match ahead {
            Some(object) => object.map_or(Ok(Vec::new()), |object| layout::decode(&object)),
            None => self.records(namespace, key, Waiter::Application).await,
        };
        let records = match records {
            Ok(records) => records,
            Err(error) => return vec![Err(error)],
        };
        records.iter().map(|one| self.accept(one, namespace, key)).collect()
    }

    pub(super) async fn records(
        &self,
        namespace: &Namespace,
        key: Key,
        waiter: Waiter,
    ) -> Result<Vec<SealedRecord>> {
        let object = self.read_records(namespace, key, waiter).await?;
        object.map_or(Ok(Vec::new()), |object| layout::decode(&object))
    }

    pub(super) async fn read_records(
        &self,
        namespace: &Namespace,
        key: Key,
        waiter: Waiter,
    ) -> Result<Option<Bytes>> {
        let name = Stem::new(namespace, key).records();
        let found = self.health.watch(waiter, 0, self.bucket.read(&name, MAX_RECORDS)).await?;
        let found = found.map(|(object, tag)| (object.slice(..object.len().min(MAX_RECORDS)), tag));
        self.pool.change(namespace, key, |ours| ours.set_records(found.clone()));
        Ok(found.map(|(object, _)| object))
    }

    pub(super) fn accept(
        &self,
        record: &SealedRecord,
        namespace: &Namespace,
        key: Key,
    ) -> Result<Held> {
        if self.trusts_nobody {
            return Err(Error::Refused(super::NO_TRUST.into()));
        }
        open(record, namespace, key, &self.trusted)
    }

    /// An entry's payload. The caller checks its size and its hash, and may stop at any point.
    pub async fn content(
        &self,
        caller: &Caller,
        EntryId { namespace, key, .. }: &EntryId,
        digest: Digest,
        size: u64,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<'_>> {
        let ahead = self.pool.change(namespace, *key, |ours| {
            let content = ours.content.clone().filter(|(known, _)| *known == digest);
            ours.content.take_if(|(_, content)| content.len() > MAX_PACKED);
            content
        });
        let mut unpacker =
            Unpacker { download: None, left: 0, packed: Bytes::new(), zstd: Decoder::new()? };
        if let Some((_, content)) = ahead {
            self.earn(caller, size);
            unpacker.packed = content;
        } else {
            let name = Stem::new(namespace, *key).content(digest);
            let download =
                self.health.watch(Waiter::Application, 0, self.bucket.get(&name)).await?;
            let download = download.ok_or(Error::Refused("its content is missing".into()))?;
            if download.size > layout::max_packed(size) {
                return Err(Error::Refused("its content is larger than its record says".into()));
            }
            (unpacker.left, unpacker.download) = (download.size, Some(download));
            unpacker.fill(self).await?;
            if unpacker.left == 0 && unpacker.packed.len() <= MAX_PACKED {
                let content = Some((digest, unpacker.packed.clone()));
                self.pool.change(namespace, *key, |ours| ours.content = content);
            }
        }
        Ok(try_unfold(unpacker, move |mut unpacker| async move {
            Ok(unpacker.next(self).await?.map(|chunk| (chunk, unpacker)))
        }))
    }

    /// Drops what is in memory of an entry that could not be used.
    pub fn forget(&self, id: &EntryId) {
        self.pool.change(&id.namespace, id.key, |ours| *ours = Objects::default());
    }
}

pub(super) fn open(
    record: &SealedRecord,
    namespace: &Namespace,
    key: Key,
    trusted: &TrustedKeys,
) -> Result<Held> {
    let held = match record.open(namespace.as_str(), trusted) {
        Err(Refusal::Misplaced) => record.open(&layout::bans(namespace), trusted).map(Held::Ban),
        other => other.map(Held::Entry),
    };
    let held = held.map_err(|why| Error::Refused(format!("its record {why}")))?;
    let (Held::Entry(entry) | Held::Ban(entry)) = &held;
    if entry.description.as_ref().is_none_or(|description| description.key() != key) {
        return Err(Error::Refused("its record was made for another key".into()));
    }
    Ok(held)
}

struct Unpacker {
    download: Option<Download>,
    /// Of the object.
    left: u64,
    packed: Bytes,
    zstd: Decoder<'static>,
}

impl Unpacker {
    async fn next(&mut self, remote: &Remote) -> Result<Option<Bytes>> {
        let mut chunk = Vec::with_capacity(CHUNK);
        loop {
            let mut input = InBuffer::around(&self.packed);
            let step = self.zstd.run(&mut input, &mut OutBuffer::around(&mut chunk));
            step.map_err(|_| Error::altered_content())?;
            self.packed.advance(input.pos());
            if !chunk.is_empty() {
                return Ok(Some(chunk.into()));
            }
            if self.packed.is_empty() {
                if self.left == 0 {
                    return Ok(None);
                }
                self.fill(remote).await?;
            }
        }
    }

    async fn fill(&mut self, remote: &Remote) -> Result<()> {
        let Some(download) = &mut self.download else { return Ok(()) };
        let wanted = self.left.min(STRETCH as u64) as usize;
        let more = remote.bucket.more(download, wanted);
        // The rest of an answer says nothing of the store's latency, so it never counts as small.
        self.packed = remote.health.watch(Waiter::Application, wanted.max(CHUNK), more).await?;
        let got = self.packed.len();
        self.left = if got < wanted { 0 } else { self.left.saturating_sub(got as u64) };
        Ok(())
    }
}
