//! Reading records and content, none of which is believed before it is checked.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use futures_util::{Stream, stream::try_unfold};
use jitcache_proto::{Digest, Key, limits::CHUNK, v1::SealedRecord};
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::{
    breaker::Waiter,
    bucket::Download,
    error::{Error, Result},
    layout::{self, MAX_RECORDS, Stem},
    link::Link,
    pool::{MAX_PACKED, Objects},
    trust::Held,
};
use crate::namespace::{EntryId, Namespace};

/// How much content counts as one request, when its time is limited.
const STRETCH: usize = 1 << 20;

#[derive(Clone)]
pub struct Reader {
    pub(super) link: Arc<Link>,
}

impl Reader {
    /// A key's entries, newest first, each with the reason if it is refused.
    pub async fn entries(&self, namespace: &Namespace, key: Key) -> Vec<Result<Held>> {
        let ahead = self.link.pool.change(namespace, key, |ours| {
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
        records.iter().map(|one| self.link.trust.accept(one, namespace, key)).collect()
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
        let found =
            self.link.breaker.watch(waiter, 0, self.link.bucket.read(&name, MAX_RECORDS)).await?;
        let found = found.map(|(object, tag)| (object.slice(..object.len().min(MAX_RECORDS)), tag));
        self.link.pool.change(namespace, key, |ours| ours.set_records(found.clone()));
        Ok(found.map(|(object, _)| object))
    }

    /// An entry's payload. The caller checks its size and its hash, and may stop at any point.
    pub async fn content(
        &self,
        EntryId { namespace, key, .. }: &EntryId,
        digest: Digest,
        size: u64,
        on_prefetched: &(dyn Fn() + Sync),
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<'_>> {
        let ahead = self.link.pool.change(namespace, *key, |ours| {
            let content = ours.content.clone().filter(|(known, _)| *known == digest);
            ours.content.take_if(|(_, content)| content.len() > MAX_PACKED);
            content
        });
        let mut unpacker =
            Unpacker { download: None, left: 0, packed: Bytes::new(), zstd: Decoder::new()? };
        if let Some((_, content)) = ahead {
            on_prefetched();
            unpacker.packed = content;
        } else {
            let name = Stem::new(namespace, *key).content(digest);
            let download = self
                .link
                .breaker
                .watch(Waiter::Application, 0, self.link.bucket.get(&name))
                .await?;
            let download = download.ok_or(Error::Refused("its content is missing".into()))?;
            if download.size > layout::max_packed(size) {
                return Err(Error::Refused("its content is larger than its record says".into()));
            }
            (unpacker.left, unpacker.download) = (download.size, Some(download));
            unpacker.fill(&self.link).await?;
            if unpacker.left == 0 && unpacker.packed.len() <= MAX_PACKED {
                let content = Some((digest, unpacker.packed.clone()));
                self.link.pool.change(namespace, *key, |ours| ours.content = content);
            }
        }
        Ok(try_unfold(unpacker, move |mut unpacker| async move {
            Ok(unpacker.next(&self.link).await?.map(|chunk| (chunk, unpacker)))
        }))
    }

    /// Drops what is in memory of an entry that could not be used.
    pub fn forget(&self, id: &EntryId) {
        self.link.pool.change(&id.namespace, id.key, |ours| *ours = Objects::default());
    }
}

struct Unpacker {
    download: Option<Download>,
    /// Of the object.
    left: u64,
    packed: Bytes,
    zstd: Decoder<'static>,
}

impl Unpacker {
    async fn next(&mut self, link: &Link) -> Result<Option<Bytes>> {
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
                self.fill(link).await?;
            }
        }
    }

    async fn fill(&mut self, link: &Link) -> Result<()> {
        let Some(download) = &mut self.download else { return Ok(()) };
        let wanted = self.left.min(STRETCH as u64) as usize;
        let more = link.bucket.more(download, wanted);
        // The rest of an answer says nothing of the store's latency, so it never counts as small.
        self.packed = link.breaker.watch(Waiter::Application, wanted.max(CHUNK), more).await?;
        let got = self.packed.len();
        self.left = if got < wanted { 0 } else { self.left.saturating_sub(got as u64) };
        Ok(())
    }
}
