//! Changes to the store, ordered so that a kill at any point leaves nothing wrong or leaked.
//!
//! A file may exist without an entry only while an orphan row names it. Opening the store collects
//! those rows, and needs to look at nothing else.
//!
//! Nothing is synced. A power cut can leave files that are cut short, which are misses, or that have no
//! entry, which the scrub deletes.

use std::{collections::HashMap, sync::atomic::Ordering};

use bytes::Bytes;
use jitcache_proto::{Digest, Key, v1::Entry};
use prost::Message;

use super::{
    Ban, Day, Ghost, Incoming, Origin, Record, Result, Slot, Statistics, Store, Stored, Totals,
    Upload, index::Batch, rows,
};
use crate::{
    namespace::{EntryId, Namespace},
    sync::lock,
};

/// A payload whose hash the caller has checked.
pub enum Content {
    Inline(Bytes),
    File(Incoming, Digest),
    /// A file that the store has already.
    Kept(Digest),
}

/// An entry's hits since they were last written down.
#[derive(Clone, Copy, Default)]
pub struct Use {
    pub clock: u64,
    pub seconds: u64,
    pub hits: u64,
}

/// How many destinations an entry remembers.
const MAX_SHARED: usize = 8;

type Floors = HashMap<(Namespace, u32), u64>;

impl Store {
    pub fn receive(&self) -> Result<Incoming> {
        self.blobs.receive()
    }

    /// Stores an entry in place of any with its id. `slot` brings its charge, class and times.
    pub fn insert(
        &self,
        id: &EntryId,
        entry: Entry,
        origin: Origin,
        content: Content,
        slot: Slot,
    ) -> Result<()> {
        let mut floors = lock(&self.writer);
        let mut batch = Batch::default();
        let (inline, blob) = match content {
            Content::Inline(bytes) => (bytes, Bytes::new()),
            Content::Kept(digest) => (Bytes::new(), digest.to_bytes()),
            Content::File(incoming, digest) => {
                let mut intent = Batch::default();
                intent.put(rows::orphan(&digest.0), []);
                self.index.write(intent)?;
                self.blobs.publish(incoming, digest)?;
                batch.delete(rows::orphan(&digest.0));
                (Bytes::new(), digest.to_bytes())
            }
        };
        let born = self.clock.fetch_add(slot.charge, Ordering::Relaxed) + slot.charge;
        let family = entry.description.as_ref().map(rows::family).map(Digest::to_bytes);
        let slot = Slot {
            variant: id.variant.0.to_bytes(),
            kind: entry.kind,
            blob,
            family: family.unwrap_or_default(),
            born,
            used: if slot.used == 0 { born } else { slot.used.min(born) },
            ..slot
        };

        let mut totals = self.totals_of(&id.namespace);
        let mut variants = self.variants(&id.namespace, id.key)?;
        let old = variants.extract_if(.., |stored| stored.id == *id).next();
        if let Some(old) = &old {
            self.unlist(&mut batch, &mut totals, old);
        }
        batch.put(rows::record(id), Record { entry, inline, origin }.encode_to_vec());
        batch.put(rows::relative(id, &slot), []);
        slot.pending.iter().for_each(|upload| batch.put(rows::upload(id, upload), []));
        if !slot.blob.is_empty() {
            batch.put(rows::reference(id, &slot), []);
        }
        if self.ghost(&id.namespace, id.key)?.is_some() {
            batch.delete(rows::ghost(&id.namespace, id.key).0);
        }
        enqueue(&mut batch, &mut floors, id, &slot);
        totals.bytes += slot.charge;
        totals.entries += 1;
        totals.file_bytes += if slot.blob.is_empty() { 0 } else { slot.charge };
        variants.push(Stored { id: id.clone(), slot });
        self.commit(batch, id, variants, totals)?;
        old.map_or(Ok(()), |old| self.collect(&old.slot.blob))
    }

    /// Removes an entry, unless it has gone or been replaced since it was read.
    pub fn remove(&self, stored: &Stored, ghost: &Ghost) -> Result<bool> {
        let _writer = lock(&self.writer);
        let id = &stored.id;
        let mut variants = self.variants(&id.namespace, id.key)?;
        let same = |now: &mut Stored| now.id == *id && now.slot.born == stored.slot.born;
        let Some(old) = variants.extract_if(.., same).next() else { return Ok(false) };
        let mut batch = Batch::default();
        let mut totals = self.totals_of(&id.namespace);
        self.unlist(&mut batch, &mut totals, &old);
        batch.delete(rows::record(id));
        if old.slot.kind() == jitcache_proto::v1::Kind::Binary {
            put_ghost(&mut batch, &id.namespace, id.key, ghost);
        }
        self.commit(batch, id, variants, totals)?;
        self.collect(&old.slot.blob).map(|()| true)
    }

    /// Deletes the file that only this entry has, without a write. The entry is then damaged.
    pub fn delete_file(&self, stored: &Stored) -> Result<()> {
        let _writer = lock(&self.writer);
        let Ok(digest) = Digest::try_from(&stored.slot.blob[..]) else { return Ok(()) };
        match &self.index.scan(&rows::references(&digest.0), &[], 2)?[..] {
            [[only, _]] if *only == rows::reference(&stored.id, &stored.slot) => {
                self.blobs.remove(digest)
            }
            _ => Ok(()),
        }
    }

    /// Notes why a build of `key` left no entry.
    pub fn leave_ghost(&self, namespace: &Namespace, key: Key, ghost: &Ghost) -> Result<()> {
        let mut batch = Batch::default();
        put_ghost(&mut batch, namespace, key, ghost);
        self.index.write(batch)
    }

    /// Moves an entry to the back of its eviction queue.
    pub fn touch(&self, id: &EntryId, used: Use) -> Result<()> {
        let mut floors = lock(&self.writer);
        let mut variants = self.variants(&id.namespace, id.key)?;
        let Some(Stored { slot, .. }) = variants.iter_mut().find(|stored| stored.id == *id) else {
            return Ok(());
        };
        let mut batch = Batch::default();
        batch.delete(rows::queued(id, slot));
        slot.used = slot.used.max(used.clock);
        slot.used_seconds = used.seconds;
        slot.hits += used.hits;
        enqueue(&mut batch, &mut floors, id, slot);
        self.commit(batch, id, variants, self.totals_of(&id.namespace))
    }

    /// An entry's slot and its record, with no change between the two readings.
    pub fn entry(&self, id: &EntryId) -> Result<Option<(Stored, Record)>> {
        let _writer = lock(&self.writer);
        let Some(stored) = self.find(id)? else { return Ok(None) };
        Ok(self.record(id)?.map(|record| (stored, record)))
    }

    /// Notes that an entry is to be uploaded, and says whether it is still the one that was read.
    pub fn add_upload(&self, stored: &Stored, upload: Upload) -> Result<bool> {
        self.change_uploads(stored, |slot| {
            if slot.pending.iter().all(|it| it.destination != upload.destination) {
                slot.pending.push(upload);
            }
        })
    }

    /// Notes an entry's upload, unless it has been replaced since it was read.
    pub fn finish_upload(&self, stored: &Stored, destination: Bytes) -> Result<bool> {
        self.change_uploads(stored, |slot| {
            slot.pending.retain(|it| it.destination != destination);
            slot.shared.retain(|it| *it != destination);
            slot.shared.insert(0, destination);
            slot.shared.truncate(MAX_SHARED);
        })
    }

    fn change_uploads(
        &self,
        Stored { id, slot }: &Stored,
        change: impl FnOnce(&mut Slot),
    ) -> Result<bool> {
        let _writer = lock(&self.writer);
        let mut variants = self.variants(&id.namespace, id.key)?;
        let same = |now: &&mut Stored| now.id == *id && now.slot.born == slot.born;
        let Some(Stored { slot, .. }) = variants.iter_mut().find(same) else { return Ok(false) };
        let mut batch = Batch::default();
        slot.pending.iter().for_each(|upload| batch.delete(rows::upload(id, upload)));
        change(slot);
        slot.pending.iter().for_each(|upload| batch.put(rows::upload(id, upload), []));
        self.commit(batch, id, variants, self.totals_of(&id.namespace)).map(|()| true)
    }

    /// Has the next `wipe` cover a removed entry.
    pub fn wipe_later(&self, id: &EntryId) {
        let (row, mut range) = (rows::record(id), lock(&self.to_wipe));
        let [first, last] = range.take().unwrap_or_else(|| [row.clone(), row.clone()]);
        *range = Some([first.min(row.clone()), last.max(row)]);
    }

    /// Rewrites the index's files that still hold those entries. This can take long.
    pub fn wipe(&self) -> Result<()> {
        let Some([first, last]) = lock(&self.to_wipe).take() else { return Ok(()) };
        self.copies.clear();
        self.index.compact(&first, &last)
    }

    /// Frees the space of all removed rows. This can take long.
    pub fn compact(&self) -> Result<()> {
        self.removed.store(0, Ordering::Relaxed);
        self.index.compact(&[], &[u8::MAX])
    }

    /// The least recently used entry of one queue.
    pub fn oldest(&self, namespace: &Namespace, class: u32) -> Result<Option<Stored>> {
        let mut floors = lock(&self.writer);
        let floor = floors.entry((namespace.clone(), class)).or_default();
        let queue = rows::queue(namespace, class);
        let start = [&queue[..], &floor.to_be_bytes()].concat();
        let Some([row, _]) = self.index.scan(&queue, &start, 1)?.pop() else {
            *floor = u64::MAX;
            return Ok(None);
        };
        let oldest = self.sound(self.find(&self.sound(rows::entry_of(namespace, &row))?)?)?;
        *floor = oldest.slot.used;
        Ok(Some(oldest))
    }

    pub fn save(&self, statistics: &Statistics) -> Result<()> {
        let mut batch = Batch::default();
        for (namespace, counters) in &statistics.counters {
            batch.put(rows::key(rows::COUNTERS, namespace, &[]), counters.encode_to_vec());
        }
        for (place, note) in &statistics.notes {
            batch.put([rows::NOTES, &place.to_be_bytes()].concat(), note.encode_to_vec());
        }
        self.index.write(batch)
    }

    pub fn save_day(&self, number: u32, namespace: &Namespace, day: &Day) -> Result<()> {
        let mut batch = Batch::default();
        batch.put(rows::key(&rows::day_start(number), namespace, &[]), day.encode_to_vec());
        self.index.write(batch)
    }

    /// Deletes some of the older rows: more than one new row makes up for.
    pub fn forget_days_before(&self, number: u32) -> Result<()> {
        let (mut batch, end) = (Batch::default(), rows::day_start(number));
        for [row, _] in self.index.scan(rows::DAYS, &[], 64)?.iter().filter(|it| it[0] < end) {
            batch.delete(row);
        }
        self.index.write(batch)
    }

    pub fn save_ban(&self, namespace: &Namespace, key: Key, ban: &Ban) -> Result<()> {
        let mut batch = Batch::default();
        let row = rows::key(rows::BANS, namespace, &[&key.0.0, &ban.entry.digest]);
        batch.put(row, ban.encode_to_vec());
        self.index.write(batch)
    }

    fn unlist(&self, batch: &mut Batch, totals: &mut Totals, Stored { id, slot }: &Stored) {
        batch.delete(rows::queued(id, slot));
        batch.delete(rows::relative(id, slot));
        slot.pending.iter().for_each(|upload| batch.delete(rows::upload(id, upload)));
        if slot.blob.is_empty() {
            self.removed.fetch_add(slot.charge, Ordering::Relaxed);
        } else {
            totals.file_bytes = totals.file_bytes.saturating_sub(slot.charge);
            batch.delete(rows::reference(id, slot));
            batch.put(rows::orphan(&slot.blob), []);
        }
        totals.bytes = totals.bytes.saturating_sub(slot.charge);
        totals.entries = totals.entries.saturating_sub(1);
    }

    fn totals_of(&self, namespace: &Namespace) -> Totals {
        lock(&self.totals).get(namespace).copied().unwrap_or_default()
    }

    /// Writes `batch` together with the new state of `id`'s key and namespace.
    fn commit(
        &self,
        mut batch: Batch,
        id: &EntryId,
        variants: Vec<Stored>,
        totals: Totals,
    ) -> Result<()> {
        let slots = rows::Slots { slots: variants.into_iter().map(|stored| stored.slot).collect() };
        for (row, value) in [
            (rows::slots(&id.namespace, &id.key.0.0), slots.encode_to_vec()),
            (rows::key(rows::TOTALS, &id.namespace, &[]), totals.encode_to_vec()),
        ] {
            if value.is_empty() { batch.delete(row) } else { batch.put(row, value) }
        }
        batch.put(rows::CLOCK, self.clock.load(Ordering::Relaxed).encode_to_vec());
        self.index.write(batch)?;
        match totals.entries {
            0 => lock(&self.totals).remove(&id.namespace),
            _ => lock(&self.totals).insert(id.namespace.clone(), totals),
        };
        Ok(())
    }

    /// Deletes a file unless an entry refers to it. The caller holds `writer`.
    pub(super) fn collect(&self, blob: &[u8]) -> Result<()> {
        let Ok(digest) = Digest::try_from(blob) else { return Ok(()) };
        if !self.is_referenced(digest)? {
            self.blobs.remove(digest)?;
        }
        let mut batch = Batch::default();
        batch.delete(rows::orphan(blob));
        self.index.write(batch)
    }

    pub(super) fn is_referenced(&self, blob: Digest) -> Result<bool> {
        Ok(!self.index.scan(&rows::references(&blob.0), &[], 1)?.is_empty())
    }
}

fn enqueue(batch: &mut Batch, floors: &mut Floors, id: &EntryId, slot: &Slot) {
    batch.put(rows::queued(id, slot), []);
    if let Some(floor) = floors.get_mut(&(id.namespace.clone(), slot.class)) {
        *floor = slot.used.min(*floor);
    }
}

fn put_ghost(batch: &mut Batch, namespace: &Namespace, key: Key, ghost: &Ghost) {
    let (row, tag) = rows::ghost(namespace, key);
    batch.put(row, [&tag[..], &ghost.encode_to_vec()].concat());
}
