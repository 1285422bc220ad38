//! RocksDB, as a sorted map of bytes that can be reopened while it is in use.

mod damaged;

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError, RwLock},
};

use rocksdb::{
    BlockBasedOptions, BottommostLevelCompaction, Cache, CompactOptions, DB, DBCompressionType,
    DBRecoveryMode, ErrorKind, LogLevel, Options, ReadOptions, ReadTier, WriteBatch, properties,
};

pub use self::damaged::DamagedIndex;
use super::error::{Error, Result};
use crate::{resource_limits, sync::lock};

const BLOCK_CACHE: usize = 32 << 20;
/// Each open table keeps its index and its filter in memory, so this bounds what those take.
const OPEN_TABLES: i32 = 256;

/// Why the index must be reopened before it takes another write.
#[derive(Clone, Debug)]
pub enum Fault {
    Damaged(String),
    Unwritable(String),
}

/// Changes that are made together or not at all.
#[derive(Default)]
pub struct Batch(WriteBatch);

impl Batch {
    pub fn put(&mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        self.0.put(key, value);
    }

    pub fn delete(&mut self, key: impl AsRef<[u8]>) {
        self.0.delete(key);
    }
}

pub struct Index {
    path: PathBuf,
    options: Options,
    /// Without a database the index reads as empty.
    db: RwLock<Option<DB>>,
    fault: Mutex<Option<Fault>>,
}

impl Index {
    /// An index that is not open yet, tuned so that its own overhead is in proportion to `max_bytes`.
    pub fn new(path: PathBuf, max_bytes: u64) -> Result<Self> {
        let table_size = (max_bytes / 160).clamp(256 << 10, 64 << 20);
        let buffer = table_size.min(8 << 20);
        let mut table = BlockBasedOptions::default();
        table.set_block_cache(&Cache::new_lru_cache(resource_limits::share_of(BLOCK_CACHE)));
        table.set_bloom_filter(10.0, false);

        // RocksDB would otherwise claim megabytes of disk for each log in advance.
        let mut options = Options::default()
            .get_options_from_string("allow_fallocate=false")
            .map_err(classify)?;
        options.set_block_based_table_factory(&table);
        options.create_if_missing(true);
        // The default would silently drop all of a log that follows a bad record.
        options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_write_buffer_size(buffer as usize);
        // A hit's row is seldom among the latest writes.
        options.set_memtable_whole_key_filtering(true);
        options.set_memtable_prefix_bloom_ratio(0.02);
        options.set_target_file_size_base(table_size);
        options.set_max_bytes_for_level_base(4 * table_size);
        // Removed rows keep their space until they are compacted away, so writes wait for that.
        options.set_level_zero_file_num_compaction_trigger(2);
        options.set_level_zero_slowdown_writes_trigger(6);
        options.set_level_zero_stop_writes_trigger(6);
        options.set_max_compaction_bytes(8 * table_size);
        options.set_max_manifest_file_size(buffer as usize);
        options.set_max_open_files(OPEN_TABLES);
        options.set_max_file_opening_threads(1);
        options.set_log_level(LogLevel::Warn);
        options.set_max_log_file_size(256 << 10);
        options.set_keep_log_file_num(2);
        options.set_stats_dump_period_sec(0);
        options.set_stats_persist_period_sec(0);
        Ok(Self { path, options, db: RwLock::default(), fault: Mutex::default() })
    }

    /// Opens a damaged index that had these options.
    pub fn open_damaged(&self, path: &Path) -> Option<DamagedIndex> {
        DamagedIndex::open(path, self.options.clone())
    }

    pub fn exists(&self) -> bool {
        self.path.join("CURRENT").exists()
    }

    pub fn has_rows_on_disk(&self) -> bool {
        let mut files = fs::read_dir(&self.path).into_iter().flatten().flatten();
        files.any(|file| file.path().extension().is_some_and(|it| it == "sst" || it == "log"))
    }

    fn is_open(&self) -> bool {
        self.db.read().unwrap_or_else(PoisonError::into_inner).is_some()
    }

    pub fn is_writable(&self) -> bool {
        self.is_open() && self.fault().is_none()
    }

    pub fn fault(&self) -> Option<Fault> {
        lock(&self.fault).clone()
    }

    /// Opens the index for writing. Readers are served by a read-only view meanwhile, and
    /// afterwards if that fails.
    pub fn reopen(&self) -> Result<()> {
        if self.is_open() {
            self.open_read_only();
        }
        let db = DB::open(&self.options, &self.path).map_err(|error| self.fail(classify(error)))?;
        self.replace(Some(db));
        *lock(&self.fault) = None;
        Ok(())
    }

    pub fn open_read_only(&self) {
        self.replace(DB::open_for_read_only(&self.options, &self.path, false).ok());
    }

    pub fn close(&self) {
        self.replace(None);
    }

    fn replace(&self, db: Option<DB>) {
        let old =
            std::mem::replace(&mut *self.db.write().unwrap_or_else(PoisonError::into_inner), db);
        drop(old);
    }

    /// Notes that `error` keeps the index from being written.
    pub fn fail(&self, error: Error) -> Error {
        let mut fault = lock(&self.fault);
        match (&error, &*fault) {
            (_, Some(Fault::Damaged(_))) => {}
            (Error::Damaged(text), _) => *fault = Some(Fault::Damaged(text.clone())),
            (Error::Index(text), _) => *fault = Some(Fault::Unwritable(text.clone())),
            (other, _) => *fault = Some(Fault::Unwritable(other.to_string())),
        }
        error
    }

    fn read<T: Default>(
        &self,
        read: impl FnOnce(&DB) -> std::result::Result<T, rocksdb::Error>,
    ) -> Result<T> {
        let db = self.db.read().unwrap_or_else(PoisonError::into_inner);
        db.as_ref().map_or_else(|| Ok(T::default()), read).map_err(|error| match classify(error) {
            damage @ Error::Damaged(_) => self.fail(damage),
            other => other,
        })
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.read(|db| db.get(key))
    }

    /// Like `get`, but waits for neither the disk nor a lock.
    pub fn get_from_memory(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut options = ReadOptions::default();
        options.set_read_tier(ReadTier::BlockCache);
        let db = self.db.try_read().map_err(|_| Error::NotInMemory)?;
        let db = db.as_ref().ok_or(Error::NotInMemory)?;
        db.get_opt(key, &options).map_err(|_| Error::NotInMemory)
    }

    /// For a row that is not worth a place in the block cache.
    pub fn get_once(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        self.read(|db| db.get_opt(key, &options))
    }

    /// Up to `limit` rows that start with `prefix`, from `start` on.
    pub fn scan(&self, prefix: &[u8], start: &[u8], limit: usize) -> Result<Vec<[Vec<u8>; 2]>> {
        self.read(|db| {
            let mut options = ReadOptions::default();
            options.set_iterate_range(rocksdb::PrefixRange(prefix));
            let mut cursor = db.raw_iterator_opt(options);
            cursor.seek(start.max(prefix));
            let mut rows = Vec::new();
            while let Some((key, value)) = cursor.item() {
                rows.push([key.to_vec(), value.to_vec()]);
                if rows.len() == limit {
                    break;
                }
                cursor.next();
            }
            cursor.status().map(|()| rows)
        })
    }

    pub fn table_bytes(&self) -> u64 {
        self.read(|db| db.property_int_value(properties::LIVE_SST_FILES_SIZE))
            .ok()
            .flatten()
            .unwrap_or(0)
    }

    /// Takes the deleted rows from `first` to `last` out of the log and the tables.
    pub fn compact(&self, first: &[u8], last: &[u8]) -> Result<()> {
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::Force);
        self.read(|db| db.flush().map(|()| db.compact_range_opt(Some(first), Some(last), &options)))
    }

    /// Once this returns, the batch outlives the process. It may not outlive the kernel.
    pub fn write(&self, batch: Batch) -> Result<()> {
        match self.fault() {
            Some(Fault::Damaged(text)) => return Err(Error::Damaged(text)),
            Some(Fault::Unwritable(text)) => return Err(Error::Index(text)),
            None => {}
        }
        let db = self.db.read().unwrap_or_else(PoisonError::into_inner);
        let db = db.as_ref().ok_or_else(|| Error::Index("it is closed".into()))?;
        db.write(batch.0).map_err(|error| self.fail(classify(error)))
    }
}

/// Tells what is wrong with the index's own files from what is wrong with their surroundings.
fn classify(error: rocksdb::Error) -> Error {
    let damaged = match error.kind() {
        ErrorKind::Corruption | ErrorKind::InvalidArgument | ErrorKind::NotSupported => true,
        _ => error.as_ref().contains("No such file"),
    };
    if damaged { Error::Damaged(error.into_string()) } else { Error::Index(error.into_string()) }
}
