//! Reading records and content, none of which is believed before it is checked.

use bytes::{Buf, Bytes};
use futures_util::{Stream, stream::try_unfold};
use jitcache_proto::{
    Digest, Key,
    limits::CHUNK,
    seal::{Refusal, TrustedKeys},
    v1::{Entry, SealedRecord},
};
use zstd::stream::raw::{Decoder, Operation};

use super::{
    Error, Remote, Result,
    bucket::Download,
    health::Waiter,
    layout::{self, MAX_RECORDS, Stem},
};
use crate::namespace::Namespace;

/// How much content counts as one request, when the store's speed is judged.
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
        match self.records(&Stem::new(namespace, key), Waiter::Application).await {
            Ok(records) => records.iter().map(|one| self.accept(one, namespace, key)).collect(),
            Err(error) => vec![Err(error)],
        }
    }

    pub(super) async fn records(&self, stem: &Stem, waiter: Waiter) -> Result<Vec<SealedRecord>> {
        let name = stem.records();
        match self.health.watch(waiter, 0, self.bucket.read(&name, MAX_RECORDS)).await? {
            Some(object) => layout::decode(&object[..object.len().min(MAX_RECORDS)]),
            None => Ok(Vec::new()),
        }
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
        namespace: &Namespace,
        key: Key,
        digest: Digest,
        size: u64,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<'_>> {
        let name = Stem::new(namespace, key).content(digest);
        let download = self.health.watch(Waiter::Application, 0, self.bucket.get(&name)).await?;
        let download = download.ok_or(Error::Refused("its content is missing".into()))?;
        let left = download.size;
        if left > zstd::zstd_safe::compress_bound(size as usize) as u64 + 1024 {
            return Err(Error::Refused("its content is larger than its record says".into()));
        }
        let unpacker = Unpacker { download, left, packed: Bytes::new(), zstd: Decoder::new()? };
        Ok(try_unfold(unpacker, move |mut unpacker| async move {
            Ok(unpacker.next(self).await?.map(|chunk| (chunk, unpacker)))
        }))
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
    download: Download,
    /// Of the object.
    left: u64,
    packed: Bytes,
    zstd: Decoder<'static>,
}

impl Unpacker {
    async fn next(&mut self, remote: &Remote) -> Result<Option<Bytes>> {
        let mut chunk = vec![0; CHUNK];
        loop {
            let step = self.zstd.run_on_buffers(&self.packed, &mut chunk);
            let step = step.map_err(|_| Error::altered_content())?;
            self.packed.advance(step.bytes_read);
            if step.bytes_written > 0 {
                chunk.truncate(step.bytes_written);
                return Ok(Some(chunk.into()));
            }
            if self.packed.is_empty() {
                let wanted = self.left.min(STRETCH as u64) as usize;
                if wanted == 0 {
                    return Ok(None);
                }
                let more = remote.bucket.more(&mut self.download, wanted);
                self.packed = remote.health.watch(Waiter::Application, wanted, more).await?;
                let got = self.packed.len();
                self.left = if got < wanted { 0 } else { self.left.saturating_sub(got as u64) };
            }
        }
    }
}
