//! Opens the store, and brings it back after a fault.
//!
//! What can still be read of a damaged index is carried into its successor. An entry's own row is
//! enough to list it again, so the loss of any other row costs nothing.
//!
//! | Damaged | Lost |
//! |---|---|
//! | a block of a table | the entries in that block, of about 4 KiB |
//! | a record of the log | the rest of its 32 KiB block |
//! | the manifest, or a table's own index | what RocksDB's repair drops: tables that have damage |

use std::{
    path::Path,
    sync::atomic::Ordering,
    time::{Duration, Instant, SystemTime},
};

use jitcache_proto::Digest;
use prost::Message;

use super::{
    Content, Damage, Error, MAX_INLINE, Record, Result, Salvage, Slot, Store,
    blobs::Blobs,
    charge,
    error::At,
    folder::{Folder, INDEX},
    index::{Batch, DamagedIndex, Fault, Index},
    rows,
};
use crate::sync::lock;

/// How long a start or a lookup waits. The rest is done in the background.
const TIME_SLICE: Duration = Duration::from_secs(3);

impl Store {
    /// Opens the store in `path`, for reading alone if it cannot be written: see `fault`.
    pub fn open(path: &Path, max_bytes: u64, endpoint: &str, is_trusted: bool) -> Result<Self> {
        let folder = Folder::open(path, endpoint, is_trusted)?;
        let store = Self {
            index: Index::new(folder.path().join(INDEX), max_bytes)?,
            blobs: Blobs::new(folder.path()),
            folder,
            copies: Default::default(),
            salvage: Default::default(),
            damage: Default::default(),
            to_wipe: Default::default(),
            removed: Default::default(),
            writer: Default::default(),
            totals: Default::default(),
            clock: Default::default(),
        };
        store.blobs.clear_incoming();
        if store.recover().is_err() {
            store.index.open_read_only();
            // Whatever fails here is reported through `fault` as well.
            let _ = store.load();
        }
        // The statistics are read next, and should include what a damaged index holds. `heal` tries again.
        let _ = store.salvage();
        Ok(store)
    }

    /// What keeps the index from being written, until `recover` succeeds.
    pub fn fault(&self) -> Option<Error> {
        self.index.fault().map(|fault| match fault {
            Fault::Damaged(text) => Error::Damaged(text),
            Fault::Unwritable(text) => Error::Index(text),
        })
    }

    /// Reopens the index for writing, or starts a new one for `salvage` to fill.
    pub fn recover(&self) -> Result<()> {
        let mut salvage = lock(&self.salvage);
        let mut floors = lock(&self.writer);
        floors.clear();
        let mut attempt = || {
            self.folder.create_layout()?;
            let reopened = match self.fault() {
                Some(damage @ Error::Damaged(_)) => Err(damage),
                _ if !self.index.exists()
                    && (self.index.has_rows_on_disk() || self.has_files()) =>
                {
                    Err(Error::Damaged("it is missing".into()))
                }
                _ => self.resume(),
            };
            let Err(Error::Damaged(how)) = reopened else { return reopened };
            self.index.close();
            *salvage = None;
            self.folder.set_aside()?;
            tracing::warn!("the index is damaged: {how}; what is sound in it will be kept");
            self.resume()?;
            self.note_damage(how)
        };
        attempt().map_err(|error| self.index.fail(error))
    }

    /// Whether a file can be written now, and `size` bytes would fit.
    pub fn has_room_for(&self, size: u64) -> bool {
        let probe = || -> Result<bool> {
            self.folder.create_layout()?;
            self.blobs.receive()?.write(&[0; 64 << 10])?;
            let disk = rustix::fs::statvfs(self.path()).at(self.path())?;
            Ok(disk.f_bavail.saturating_mul(disk.f_frsize) >= size)
        };
        probe().unwrap_or(false)
    }

    /// Deletes what `recover` set aside. This can take long.
    pub fn empty_trash(&self) {
        self.folder.empty_trash();
    }

    /// Deletes the files that no entry names, which a power cut can leave behind.
    pub fn sweep(&self) -> Result<()> {
        for digest in (0..=u8::MAX).flat_map(|shard| self.blobs.list(shard)) {
            let _writer = lock(&self.writer);
            // An index that is not open reads as empty, which would condemn every file.
            if self.index.is_writable() && !self.is_salvaging() && !self.is_referenced(digest)? {
                self.blobs.remove(digest)?;
            }
        }
        Ok(())
    }

    /// Lets another daemon have the folder. Later reads find nothing, and later writes fail.
    pub fn close(&self) {
        let _writer = lock(&self.writer);
        self.index.close();
        self.folder.unlock();
    }

    fn has_files(&self) -> bool {
        (0..=u8::MAX).any(|shard| self.blobs.list(shard).next().is_some())
    }

    fn resume(&self) -> Result<()> {
        self.index.reopen()?;
        self.load()?;
        // These are read only at the start, so damage among them must be repaired before that.
        self.bans()?;
        self.statistics()?;
        let orphans = self.index.scan(rows::ORPHANS, &[], usize::MAX)?;
        orphans.iter().try_for_each(|[row, _]| self.collect(&row[rows::ORPHANS.len()..]))
    }

    fn load(&self) -> Result<()> {
        *lock(&self.totals) = self.by_namespace(rows::TOTALS)?.into_iter().collect();
        let clock = self.decode(self.index.get(rows::CLOCK)?.unwrap_or_default())?;
        self.clock.fetch_max(clock, Ordering::Relaxed);
        let damage = self.index.get(rows::DAMAGE)?;
        *lock(&self.damage) = damage.map(|value| self.decode(value)).transpose()?;
        Ok(())
    }

    pub fn is_salvaging(&self) -> bool {
        self.folder.damaged_index().exists()
    }

    /// Goes on with the salvage for a while, if there is one.
    pub fn salvage(&self) -> Result<()> {
        let mut state = lock(&self.salvage);
        if !self.is_salvaging() || !self.index.is_writable() {
            return Ok(());
        }
        if state.is_none()
            && let Some(damaged) = self.index.open_damaged(&self.folder.damaged_index())
        {
            self.carry_statistics(&damaged)?;
            *state = Some(Salvage { damaged, after: rows::RECORDS.into() });
        }
        let start = Instant::now();
        while let Some(Salvage { damaged, after }) = &mut *state {
            let found = damaged.rows(rows::RECORDS, after);
            let Some([last, _]) = found.last() else { break };
            found.iter().try_for_each(|[row, value]| self.carry_entry(damaged, row, value))?;
            after.clone_from(last);
            if start.elapsed() > TIME_SLICE {
                return Ok(());
            }
        }
        *state = None;
        self.folder.discard_damaged_index()?;
        let entries: u64 = self.totals().values().map(|sum| sum.entries).sum();
        tracing::warn!(entries, "the index is repaired");
        self.sweep()
    }

    /// The last damage to the index, until it is acknowledged.
    pub fn damage(&self) -> Option<Damage> {
        lock(&self.damage).clone()
    }

    pub fn acknowledge_damage(&self) -> Result<()> {
        if lock(&self.damage).take().is_none() {
            return Ok(());
        }
        let mut batch = Batch::default();
        batch.delete(rows::DAMAGE);
        self.index.write(batch)
    }

    pub(super) fn note_damage(&self, how: String) -> Result<()> {
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut batch = Batch::default();
        batch.put(rows::DAMAGE, lock(&self.damage).insert(Damage { seconds, how }).encode_to_vec());
        self.index.write(batch)
    }

    /// Bans come before any entry that they may concern.
    fn carry_statistics(&self, damaged: &DamagedIndex) -> Result<()> {
        for table in [rows::BANS, rows::COUNTERS, rows::NOTES, rows::GHOSTS, rows::DAYS] {
            let mut found = damaged.rows(table, table);
            while let Some([last, _]) = found.last() {
                let mut batch = Batch::default();
                for [row, value] in found.iter().filter(|[row, value]| rows::is_sound(row, value)) {
                    if self.index.get(row)?.is_none() {
                        batch.put(row, value);
                    }
                }
                self.index.write(batch)?;
                found = damaged.rows(table, last);
            }
        }
        let clock = damaged.get(rows::CLOCK).and_then(|value| u64::decode(&value[..]).ok());
        self.clock.fetch_max(clock.unwrap_or_default(), Ordering::Relaxed);
        Ok(())
    }

    fn carry_entry(&self, damaged: &DamagedIndex, row: &[u8], value: &[u8]) -> Result<()> {
        let (Some(id), Ok(Record { entry, inline, origin })) =
            (rows::id_of(row), Record::decode(value))
        else {
            return Ok(());
        };
        let Ok(digest) = Digest::try_from(&entry.digest[..]) else { return Ok(()) };
        if self.find(&id)?.is_some() {
            return Ok(());
        }
        let slots = damaged.get(&rows::slots(&id.namespace, &id.key.0.0)).unwrap_or_default();
        let slots = rows::Slots::decode(&slots[..]).unwrap_or_default().slots;
        let slot = slots.into_iter().find(|slot| slot.variant == id.variant.0.0[..]);
        let slot = Slot { charge: charge(&entry), ..slot.unwrap_or_default() };
        let content =
            if entry.size() > MAX_INLINE { Content::Kept(digest) } else { Content::Inline(inline) };
        self.insert(&id, entry, origin, content, slot)
    }
}
