//! What a file's metadata says of its content.

use std::{
    fs::Metadata,
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use jitcache_proto::Hasher;

/// Changes whenever a file's content does, once it is settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    pub size: u64,
    modified: (i64, i64),
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
        }
    }

    /// A new link to a file changes that time, and not the file.
    pub fn without_change_time(self) -> Self {
        Self { changed: (0, 0), ..self }
    }

    pub fn add_to(&self, hasher: &mut Hasher) {
        let times = [self.modified.0, self.modified.1, self.changed.0, self.changed.1];
        let numbers = [self.device, self.inode, self.size].into_iter();
        numbers
            .chain(times.map(i64::cast_unsigned))
            .for_each(|number| _ = hasher.piece(number.to_le_bytes()));
    }

    pub fn identity(&self) -> (u64, u64) {
        (self.device, self.inode)
    }

    pub fn changed_since(&self, time: SystemTime) -> bool {
        let (seconds, nanos) = self.changed;
        UNIX_EPOCH + Duration::new(seconds.max(0).cast_unsigned(), nanos as u32) > time
    }

    /// Whether another write would get a later time, even where times come in steps of seconds.
    pub fn is_settled(&self) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.changed.0.saturating_add(2) < now.as_secs().cast_signed()
    }
}
