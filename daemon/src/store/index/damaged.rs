//! Reads a damaged RocksDB around its bad blocks.

use std::path::Path;

use rocksdb::{DB, DBRecoveryMode, Options};

/// About how much one call of `rows` returns.
const PAGE: usize = 1 << 20;
/// Rows differ within this many bytes, unless their namespace's name is very long.
const SIGNIFICANT: usize = 32;

pub struct DamagedIndex(DB);

impl DamagedIndex {
    /// RocksDB's own repair drops a whole table for one bad block, so it is the last resort.
    pub fn open(path: &Path, mut options: Options) -> Option<Self> {
        options.create_if_missing(false);
        options.set_wal_recovery_mode(DBRecoveryMode::SkipAnyCorruptedRecord);
        // This opens every table now, so that one that is unreadable as a whole calls for a repair.
        options.set_max_open_files(-1);
        let open = || DB::open_for_read_only(&options, path, false);
        let db = open().or_else(|_| DB::repair(&options, path).and_then(|()| open()));
        db.inspect_err(|error| tracing::warn!(%error, "the index is past repair")).ok().map(Self)
    }

    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.0.get(key).ok()?
    }

    /// Some of the readable rows of `table` that follow `after`, in order. None mean the end.
    pub fn rows(&self, table: &[u8], after: &[u8]) -> Vec<[Vec<u8>; 2]> {
        let mut cursor = self.0.raw_iterator();
        let is_wanted = |key: &[u8]| key > after && key.starts_with(table);
        let start = [after, &[0]].concat();
        cursor.seek(&start);
        if cursor.status().is_err() {
            // Land anywhere behind the bad block, and walk back to its end.
            let landed = successors(after).any(|key| {
                cursor.seek(key);
                cursor.valid()
            });
            if !landed {
                cursor.seek_to_last();
            }
            let mut first = None;
            while let Some(key) = cursor.key().filter(|key| *key > after) {
                first = Some(key.to_vec());
                cursor.prev();
            }
            cursor.seek(first.unwrap_or(start));
        }
        let (mut rows, mut size) = (Vec::new(), 0);
        while let Some((key, value)) =
            cursor.item().filter(|(key, _)| is_wanted(key) && size < PAGE)
        {
            size += key.len() + value.len();
            rows.push([key.to_vec(), value.to_vec()]);
            cursor.next();
        }
        rows
    }
}

/// Keys after `key`, ever further away.
fn successors(key: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..key.len().min(SIGNIFICANT)).rev().flat_map(move |place| {
        (key[place]..u8::MAX).map(move |byte| [&key[..place], &[byte + 1]].concat())
    })
}
