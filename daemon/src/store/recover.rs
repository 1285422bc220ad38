//! Opens the store, and brings it back after a fault.

use std::{path::Path, sync::atomic::Ordering};

use super::{
    Error, Result, Store,
    blobs::Blobs,
    error::At,
    folder::{Folder, INDEX},
    index::{Fault, Index},
    rows,
};
use crate::sync::lock;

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
        // The books are read next, and should include what a wreck holds. `heal` tries again.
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
            self.folder.furnish()?;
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
            self.folder.furnish()?;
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
        for digest in (0..=u8::MAX).flat_map(|shelf| self.blobs.list(shelf)) {
            let _writer = lock(&self.writer);
            // An index that is not open reads as empty, which would condemn every file.
            if self.index.is_writable()
                && !self.folder.wreck().exists()
                && !self.is_referenced(digest)?
            {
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
        (0..=u8::MAX).any(|shelf| self.blobs.list(shelf).next().is_some())
    }

    fn resume(&self) -> Result<()> {
        self.index.reopen()?;
        self.load()?;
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
}
