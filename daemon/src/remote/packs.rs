//! What a job leaves for the next one like it: packs of the objects that it used, in their order,
//! and beside some of its keys a hint that names those packs. None of it is needed, or believed.

use std::{io, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use jitcache_proto::{
    Digest, Key,
    v1::{Hint, Pack, PackedKey, SealedRecord},
};
use prost::Message;
use tokio_util::task::TaskTracker;

use super::{
    breaker::Waiter,
    bucket::Tag,
    job::Job,
    layout::{self, HINT, PACK, Stem},
    link::Link,
    pool::MAX_PACKED,
};
use crate::namespace::Namespace;

/// A wrong hint costs one pack.
const PACK_BYTES: usize = 4 << 20;
const PACK_KEYS: usize = 1024;
const MAX_PACK: usize = PACK_BYTES + 2 * MAX_PACKED + (PACK_KEYS << 8);
const MAX_HINT: usize = 64 << 10;
/// A job that was foreseen but for fewer keys, or but for a tenth, leaves nothing.
const MIN_SURPRISES: usize = 4;
/// Past the first few, a hint stands at every so many keys that were not foreseen.
const HINT_DISTANCE: usize = 64;
const AT_ONCE: usize = 64;

pub struct Packs {
    link: Arc<Link>,
    read_only: bool,
    /// The tasks that write what ended jobs leave.
    writes: TaskTracker,
}

impl Packs {
    pub fn new(link: Arc<Link>, read_only: bool) -> Self {
        let writes = TaskTracker::new();
        writes.close();
        Self { link, read_only, writes }
    }

    /// Returns when the store has what ended jobs leave for other nodes.
    pub async fn written(&self) {
        self.writes.wait().await;
    }

    /// Starts writing what `jobs` leave. Marks are written if they are due or `all` is set.
    pub(super) fn leave(self: &Arc<Self>, jobs: Vec<Job>, all: bool) {
        let marks = self.link.marks.take(all || !jobs.is_empty());
        if self.read_only {
            return;
        }
        // Nobody waits to tell of hits that never left this node.
        let is_awaited = jobs.iter().any(|job| job.builds + job.downloads > 0);
        if jobs.is_empty() && marks.is_empty() {
            return;
        }
        let packs = self.clone();
        let write = async move {
            let packer = packs.clone();
            let pack = move || jobs.iter().flat_map(|job| packer.pack(job)).collect::<Vec<_>>();
            let objects = tokio::task::spawn_blocking(pack).await.unwrap_or_default();
            let link = &packs.link;
            let put = |(name, object): (String, Bytes)| async move {
                let size = object.len();
                let put = async { Ok(link.bucket.put(&name, object).await.is_ok()) };
                let _ = link.breaker.watch(Waiter::Uploader, size, put).await;
            };
            stream::iter(objects.into_iter().chain(marks)).for_each_concurrent(AT_ONCE, put).await;
        };
        if is_awaited {
            self.writes.spawn(write)
        } else {
            tokio::spawn(write)
        };
    }

    /// The job's packs and hints, by name.
    fn pack(&self, job: &Job) -> Vec<(String, Bytes)> {
        // Of the nodes that ran side by side, those that built speak for all.
        let Some(owner) = job.caller.target().filter(|_| job.builds > 0 || job.waits == 0) else {
            return Vec::new();
        };
        let mut sources = Vec::from(job.caller.sources());
        sources.retain(|source| source.is_published() || *source == owner);
        let (mut packs, mut size) = (vec![Pack::default()], 0);
        let (mut anchors, mut keys, mut surprises) = (Vec::new(), 0, 0_usize);
        for key in &job.trail {
            let mut held = sources.iter().map(|source| (source, self.link.pool.get(source, *key)));
            let Some((source, objects)) = held.find(|(_, it)| it.records.is_some()) else {
                continue;
            };
            let mut packed = PackedKey { key: key.0.to_bytes(), ..PackedKey::default() };
            packed.is_published = source.is_published();
            if let Some((records, tag)) = objects.records.filter(|it| it.0.len() <= MAX_PACKED) {
                (packed.records, packed.tag) = (records, tag.0);
            }
            if let Some((digest, content)) = objects.content.filter(|it| it.1.len() <= MAX_PACKED) {
                (packed.digest, packed.content) = (digest.to_bytes(), content);
            }
            if size >= PACK_BYTES || packs.last().is_some_and(|last| last.keys.len() == PACK_KEYS) {
                packs.push(Pack::default());
                size = 0;
            }
            let rank = surprises;
            let is_anchor = rank.is_multiple_of(HINT_DISTANCE)
                || (rank < HINT_DISTANCE && rank.is_power_of_two());
            if keys == 0 || (!objects.is_packed && is_anchor) {
                anchors.push((*key, packs.len() - 1));
            }
            (keys, size) = (keys + 1, size + packed.encoded_len());
            surprises += usize::from(!objects.is_packed);
            packs.last_mut().into_iter().for_each(|last| last.keys.push(packed.clone()));
        }
        if surprises < MIN_SURPRISES.max(keys / 10) {
            return Vec::new();
        }
        let compress = |pack: Pack| {
            let mut object = PACK.to_vec();
            zstd::stream::copy_encode(&pack.encode_to_vec()[..], &mut object, 1)?;
            object.shrink_to_fit();
            io::Result::Ok(Bytes::from(object))
        };
        let Ok(packs) = packs.into_iter().map(compress).collect::<io::Result<Vec<_>>>() else {
            return Vec::new();
        };
        let digests = Vec::from_iter(packs.iter().map(|pack| Digest::of(pack)));
        let hints = anchors.into_iter().map(|(key, first)| {
            let packs = digests[first..].iter().map(|digest| digest.to_bytes()).collect();
            let hint = Hint { place: owner.to_string(), key: key.0.to_bytes(), packs };
            let sealed =
                SealedRecord::of_hint(&hint, self.link.trust.signing.as_ref()).encode_to_vec();
            (Stem::new(&owner, key).hint(), [HINT, &sealed].concat().into())
        });
        let names = digests.iter().map(|digest| Stem::of_pack(&owner, *digest).pack());
        names.zip(packs).chain(hints).collect()
    }

    /// The packs of the last job that went on from `key`.
    pub(super) async fn hint(&self, namespace: &Namespace, key: Key) -> Option<Vec<Digest>> {
        let stem = Stem::new(namespace, key);
        let object = self.read_quietly(&stem.hint(), MAX_HINT).await?;
        let sealed = SealedRecord::decode(object.strip_prefix(HINT)?).ok()?;
        let hint = sealed.open_hint(namespace.as_str(), &self.link.trust.keys).ok()?;
        self.link.marks.add(namespace, &stem);
        let packs = hint.packs.iter().map(|digest| Digest::try_from(&digest[..]).ok());
        packs.collect::<Option<_>>().filter(|_| hint.key == key.0.0[..])
    }

    /// Puts a pack's objects into the pool, unconfirmed, and returns its keys.
    pub(super) async fn unpack(&self, namespace: &Namespace, digest: Digest) -> Option<Vec<Key>> {
        let stem = Stem::of_pack(namespace, digest);
        let limit = layout::max_packed(MAX_PACK as u64) as usize;
        let object = self.read_quietly(&stem.pack(), limit).await;
        let object = object.filter(|object| Digest::of(object) == digest)?;
        let plain = zstd::bulk::decompress(object.strip_prefix(PACK)?, MAX_PACK).ok()?;
        // From a slice, so that no object keeps the whole pack in memory.
        let pack = Pack::decode(&plain[..]).ok().filter(|pack| pack.keys.len() <= PACK_KEYS)?;
        self.link.marks.add(namespace, &stem);
        let keys = pack.keys.into_iter().map(|packed| {
            let key = Key(Digest::try_from(&packed.key[..]).ok()?);
            let source = if packed.is_published { &Namespace::published() } else { namespace };
            self.link.pool.change(source, key, |ours| {
                let records = Some((packed.records, Tag(packed.tag)));
                if !ours.is_fresh() {
                    ours.set_records(records.clone().filter(|it| !it.0.is_empty()));
                }
                ours.is_packed = ours.records == records;
                if let Ok(digest) = Digest::try_from(&packed.digest[..]) {
                    ours.content.get_or_insert((digest, packed.content));
                }
            });
            Some(key)
        });
        keys.collect()
    }

    /// A failure here is none of the store's errors, since nothing depends on it.
    async fn read_quietly(&self, name: &str, limit: usize) -> Option<Bytes> {
        let _turn = self.link.fetches.acquire().await;
        let read = async { Ok(self.link.bucket.read(name, limit).await) };
        Some(self.link.breaker.watch(Waiter::Nobody, limit + 1, read).await.ok()?.ok()??.0)
    }
}
