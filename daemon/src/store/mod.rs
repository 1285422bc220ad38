//! Entries on disk: a RocksDB index, and files for large payloads. It holds no policy.
//!
//! Every method blocks, unless it is given `Check::InMemory`. Those in this file only read, and take
//! no lock that a write holds for long.

mod blobs;
mod copies;
mod error;
mod folder;
mod index;
mod recover;
mod rows;
mod snappy;
mod write;

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

pub use blobs::{Check, Incoming, Opened};
use bytes::Bytes;
pub use error::{Error, Result};
use jitcache_proto::{Digest, Key, Variant, v1::Description};
use prost::Message;
pub use rows::{
    Ban, Cell, Damage, Day, Ghost, MAX_INLINE, Note, Origin, Record, Slot, Source, Statistics,
    Totals, Upload, charge,
};
pub use write::{Content, Use};

use crate::{
    namespace::{EntryId, Namespace},
    sync::lock,
};

/// A payload that has been checked against its digest.
pub enum Payload {
    Inline(Bytes),
    /// Stays whole even if its entry is removed.
    File(File),
    /// A copy that nobody can change, and that is safe to map.
    Sealed(File),
}

/// An entry as it was at one moment.
#[derive(Clone)]
pub struct Stored {
    pub id: EntryId,
    pub slot: Slot,
}

/// How far the reading of a damaged index has come.
struct Salvage {
    damaged: index::DamagedIndex,
    /// The last entry's row that was read.
    after: Vec<u8>,
}

pub struct Store {
    folder: folder::Folder,
    index: index::Index,
    blobs: blobs::Blobs,
    copies: copies::Copies,
    salvage: Mutex<Option<Salvage>>,
    damage: Mutex<Option<Damage>>,
    /// The first and the last row of the entries that are to be wiped from the index's files.
    to_wipe: Mutex<Option<[Vec<u8>; 2]>>,
    /// The charges of the entries that have left the index since `compact`, payloads in files aside.
    removed: AtomicU64,
    /// Held by every change. It holds, for each eviction queue, a time before which the queue is
    /// empty: a search from the very start would wade through RocksDB's tombstones.
    writer: Mutex<HashMap<(Namespace, u32), u64>>,
    totals: Mutex<BTreeMap<Namespace, Totals>>,
    /// Advances by an entry's charge when it is stored, and by one when it is used. Unlike the
    /// time of day, it never steps back, and stands still while nothing competes for space.
    clock: AtomicU64,
}

impl Store {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Advances the clock by one, and reads it.
    pub fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// The namespaces that have entries.
    pub fn totals(&self) -> BTreeMap<Namespace, Totals> {
        lock(&self.totals).clone()
    }

    /// All of a key's variants.
    pub fn variants(&self, namespace: &Namespace, key: Key) -> Result<Vec<Stored>> {
        self.variants_for(namespace, key, Check::Always)
    }

    pub fn variants_for(
        &self,
        namespace: &Namespace,
        key: Key,
        check: Check,
    ) -> Result<Vec<Stored>> {
        match self.row(&rows::slots(namespace, &key.0.0), check)? {
            Some(value) => self.decode_slots(namespace, key, value),
            None => Ok(Vec::new()),
        }
    }

    pub fn find(&self, id: &EntryId) -> Result<Option<Stored>> {
        Ok(self.variants(&id.namespace, id.key)?.into_iter().find(|stored| stored.id == *id))
    }

    /// The entries of up to `limit` keys that start with `prefix` and come after `after`, in order.
    pub fn page(
        &self,
        namespace: &Namespace,
        prefix: &[u8],
        after: Option<Key>,
        limit: usize,
    ) -> Result<Vec<Stored>> {
        let start = after.map(|key| rows::slots(namespace, &[&key.0.0[..], &[0]].concat()));
        let prefix = rows::slots(namespace, prefix);
        let mut page = Vec::new();
        for [row, value] in self.index.scan(&prefix, &start.unwrap_or_default(), limit)? {
            let key = Key(Digest(*self.sound(row.last_chunk())?));
            page.extend(self.decode_slots(namespace, key, value)?);
        }
        Ok(page)
    }

    pub fn record(&self, id: &EntryId) -> Result<Option<Record>> {
        self.index.get_once(&rows::record(id))?.map(|value| self.decode(value)).transpose()
    }

    /// For a lookup, which is likely to be repeated.
    pub fn record_for(&self, id: &EntryId, check: Check) -> Result<Option<Record>> {
        self.row(&rows::record(id), check)?.map(|value| self.decode(value)).transpose()
    }

    /// Like `payload`, but with a sealed copy in place of a file for a reader that `maps` it.
    pub fn payload_for(
        &self,
        record: &Record,
        check: Check,
        maps: bool,
    ) -> Result<Opened<Payload>> {
        let size = record.entry.size();
        let file = match self.payload(record, check)? {
            Opened::Sound(Payload::File(file)) if maps && size <= copies::MAX_BYTES => file,
            other => return Ok(other),
        };
        let digest = self.sound(Digest::try_from(&record.entry.digest[..]).ok())?;
        Ok(match self.copies.find(digest) {
            Some(copy) => Opened::Sound(Payload::Sealed(copy)),
            None if check == Check::InMemory => Opened::Unchecked,
            None => Opened::Sound(
                self.copies
                    .make(digest, size, &file, &self.blobs.path(digest))
                    .map_or(Payload::File(file), Payload::Sealed),
            ),
        })
    }

    /// Frees the sealed copies that are not in use, or `all`.
    pub fn drop_copies(&self, all: bool) {
        if all { self.copies.clear() } else { self.copies.forget_idle() }
    }

    pub fn payload(&self, record: &Record, check: Check) -> Result<Opened<Payload>> {
        let digest = self.sound(Digest::try_from(&record.entry.digest[..]).ok())?;
        let size = record.entry.size();
        if size <= MAX_INLINE {
            if Digest::of(&record.inline) != digest {
                return Ok(Opened::Damaged("its content differs from its hash"));
            }
            return Ok(Opened::Sound(Payload::Inline(record.inline.clone())));
        }
        Ok(match self.blobs.open(digest, size, check)? {
            Opened::Sound(file) => Opened::Sound(Payload::File(file)),
            Opened::Unchecked => Opened::Unchecked,
            Opened::Damaged(how) => Opened::Damaged(how),
        })
    }

    /// The newest entries that were built from the same code as `description`.
    pub fn relatives(
        &self,
        namespace: &Namespace,
        description: &Description,
        limit: usize,
    ) -> Result<Vec<EntryId>> {
        let prefix = rows::relatives(namespace, &rows::family(description).0);
        let found = self.index.scan(&prefix, &[], limit)?;
        found.iter().map(|[row, _]| self.sound(rows::entry_of(namespace, row))).collect()
    }

    /// Up to `limit` entries that wait for their upload to `destination`.
    pub fn pending(&self, destination: &[u8], limit: usize) -> Result<Vec<EntryId>> {
        let rows = self.index.scan(&rows::uploads(destination), &[], limit)?;
        rows.iter()
            .map(|[row, _]| self.sound(row.get(destination.len()..).and_then(rows::id_of)))
            .collect()
    }

    /// What the index's tables take on the disk, removed rows included.
    pub fn index_bytes(&self) -> u64 {
        self.index.table_bytes()
    }

    /// The most that `compact` can free, as far as this run knows.
    pub fn removed_bytes(&self) -> u64 {
        self.removed.load(Ordering::Relaxed)
    }

    pub fn bans(&self) -> Result<Vec<(Namespace, Key, Ban)>> {
        let rows = self.index.scan(rows::BANS, &[], usize::MAX)?.into_iter();
        rows.map(|[row, value]| {
            let EntryId { namespace, key, .. } = self.sound(rows::id_of(&row))?;
            Ok((namespace, key, self.decode(value)?))
        })
        .collect()
    }

    pub fn ghost(&self, namespace: &Namespace, key: Key) -> Result<Option<Ghost>> {
        let (row, tag) = rows::ghost(namespace, key);
        let value = self.index.get(&row)?.unwrap_or_default();
        value.strip_prefix(&tag).map(|ghost| self.decode(ghost.to_vec())).transpose()
    }

    pub fn statistics(&self) -> Result<Statistics> {
        let mut notes = Vec::new();
        for [row, value] in self.index.scan(rows::NOTES, &[], usize::MAX)? {
            notes.push((u16::from_be_bytes(*self.sound(row.last_chunk())?), self.decode(value)?));
        }
        Ok(Statistics { counters: self.by_namespace(rows::COUNTERS)?, notes })
    }

    pub fn day(&self, number: u32, namespace: &Namespace) -> Result<Day> {
        self.decode(
            self.index
                .get(&rows::key(&rows::day_start(number), namespace, &[]))?
                .unwrap_or_default(),
        )
    }

    /// Visits the days from `first` on, of the namespaces that `covers` picks.
    pub fn each_day(
        &self,
        first: u32,
        covers: impl Fn(&Namespace) -> bool,
        mut visit: impl FnMut(u32, &Namespace, Day),
    ) -> Result<()> {
        let mut from = rows::day_start(first);
        loop {
            let page = self.index.scan(rows::DAYS, &from, 4096)?;
            let Some([last, _]) = page.last() else { return Ok(()) };
            from = [last, &[0][..]].concat();
            for [row, value] in page {
                let (number, namespace) = self.sound(rows::day_of(&row))?;
                if covers(&namespace) {
                    visit(number, &namespace, self.decode(value)?);
                }
            }
        }
    }

    fn row(&self, row: &[u8], check: Check) -> Result<Option<Vec<u8>>> {
        if check == Check::InMemory { self.index.get_from_memory(row) } else { self.index.get(row) }
    }

    fn by_namespace<T: Message + Default>(&self, table: &[u8]) -> Result<Vec<(Namespace, T)>> {
        let found = self.index.scan(table, &[], usize::MAX)?.into_iter();
        found
            .map(|[row, value]| Ok((self.sound(rows::namespace_of(&row))?, self.decode(value)?)))
            .collect()
    }

    fn decode_slots(&self, namespace: &Namespace, key: Key, value: Vec<u8>) -> Result<Vec<Stored>> {
        let slots = self.decode::<rows::Slots>(value)?.slots.into_iter();
        slots
            .map(|slot| {
                let variant = Variant(self.sound(Digest::try_from(&slot.variant[..]).ok())?);
                Ok(Stored { id: EntryId { namespace: namespace.clone(), key, variant }, slot })
            })
            .collect()
    }

    fn decode<T: Message + Default>(&self, value: Vec<u8>) -> Result<T> {
        self.sound(T::decode(Bytes::from(value)).ok())
    }

    /// Unwraps what only a damaged index can lack.
    fn sound<T>(&self, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| self.index.fail(Error::Damaged("a row makes no sense".into())))
    }
}
