//! Large payloads, as files named by their digests.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata, Permissions},
    io::{self, Seek, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use jitcache_proto::Digest;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use tempfile::NamedTempFile;

use super::{
    error::{At, Error, Result},
    folder::{BLOBS, INCOMING},
};
use crate::sync::lock;

/// How many files are remembered as checked. The others are hashed again.
const MAX_CHECKED: usize = 200_000;

/// How far to go to be sure of a payload.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Check {
    /// Hash no file, wait for no other thread, and fail with `NotInMemory` rather than touch the disk.
    InMemory,
    /// Hash a file unless it is unchanged since it was last hashed.
    IfChanged,
    Always,
}

pub enum Opened<T> {
    Sound(T),
    /// Only when no file may be hashed.
    Unchecked,
    Damaged(&'static str),
}

/// Changes whenever a file's content does.
#[derive(PartialEq)]
pub(super) struct Stamp {
    inode: u64,
    changed: (i64, i64),
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        Self { inode: file.ino(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

/// A payload on its way in. Dropping it deletes it.
pub struct Incoming(NamedTempFile);

impl Incoming {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.0.as_file().write_all(bytes).at(self.0.path())
    }
}

pub(super) struct Blobs {
    root: PathBuf,
    incoming: PathBuf,
    /// A file's lock is held while it is hashed, so that many readers cause one hash.
    checked: Mutex<HashMap<Digest, Arc<Mutex<Option<Stamp>>>>>,
}

impl Blobs {
    pub fn new(folder: &Path) -> Self {
        Self {
            root: folder.join(BLOBS),
            incoming: folder.join(INCOMING),
            checked: Mutex::default(),
        }
    }

    fn shard(&self, first_byte: u8) -> PathBuf {
        self.root.join(hex::encode([first_byte]))
    }

    pub fn path(&self, digest: Digest) -> PathBuf {
        self.shard(digest.0[0]).join(digest.to_string())
    }

    fn stamp(&self, digest: Digest) -> Arc<Mutex<Option<Stamp>>> {
        let mut checked = lock(&self.checked);
        if checked.len() >= MAX_CHECKED {
            checked.retain(|_, _| fastrand::bool());
        }
        checked.entry(digest).or_default().clone()
    }

    pub fn receive(&self) -> Result<Incoming> {
        NamedTempFile::new_in(&self.incoming).map(Incoming).at(&self.incoming)
    }

    /// Deletes what an earlier daemon was receiving.
    pub fn clear_incoming(&self) {
        for file in fs::read_dir(&self.incoming).into_iter().flatten().flatten() {
            // On a read-only store it stays until a later start.
            let _ = fs::remove_file(file.path());
        }
    }

    /// Gives a file whose hash is `digest` its name. A file that had the name is replaced, not
    /// changed, since readers may have it mapped.
    pub fn publish(&self, incoming: Incoming, digest: Digest) -> Result<()> {
        let path = self.path(digest);
        incoming.0.as_file().set_permissions(Permissions::from_mode(0o400)).at(&path)?;
        fs::create_dir_all(self.shard(digest.0[0])).at(&path)?;
        let file = incoming.0.persist(&path).at(&path)?;
        let stamp = Stamp::from(&file.metadata().at(&path)?);
        lock(&self.checked).remove(&digest);
        if let Ok(mut remembered) = self.stamp(digest).try_lock() {
            *remembered = Some(stamp);
        }
        Ok(())
    }

    pub fn remove(&self, digest: Digest) -> Result<()> {
        lock(&self.checked).remove(&digest);
        let path = self.path(digest);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.at(&path),
        }
    }

    /// The files whose digests start with `first_byte`.
    pub fn list(&self, first_byte: u8) -> impl Iterator<Item = Digest> + use<> {
        let files = fs::read_dir(self.shard(first_byte)).into_iter().flatten().flatten();
        files.filter_map(|file| file.file_name().to_str()?.parse().ok())
    }

    pub fn open(&self, digest: Digest, size: u64, check: Check) -> Result<Opened<File>> {
        let path = self.path(digest);
        match self.examine(&path, digest, size, check) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(Opened::Damaged("its file is missing"))
            }
            Err(error) if error.raw_os_error() == Some(libc::EIO) => {
                Ok(Opened::Damaged("its file cannot be read"))
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(Error::NotInMemory),
            other => other.at(&path),
        }
    }

    fn examine(
        &self,
        path: &Path,
        digest: Digest,
        size: u64,
        check: Check,
    ) -> io::Result<Opened<File>> {
        let mut file = match check {
            Check::InMemory => open_cached(path).ok_or(io::ErrorKind::WouldBlock)?,
            _ => File::open(path)?,
        };
        let metadata = file.metadata()?;
        if metadata.len() != size {
            return Ok(Opened::Damaged("its file has the wrong size"));
        }
        let now = Some(Stamp::from(&metadata));
        let stamp = self.stamp(digest);
        if check == Check::InMemory {
            let unchanged = stamp.try_lock().is_ok_and(|remembered| *remembered == now);
            return Ok(if unchanged { Opened::Sound(file) } else { Opened::Unchecked });
        }
        let mut remembered = lock(&stamp);
        if check == Check::Always || *remembered != now {
            *remembered = None;
            if Digest::from(blake3::Hasher::new().update_reader(&file)?.finalize()) != digest {
                return Ok(Opened::Damaged("its content differs from its hash"));
            }
            file.rewind()?;
            *remembered = now;
        }
        Ok(Opened::Sound(file))
    }
}

/// Opens a file that the kernel can find without the disk. Before Linux 5.12 there is none.
fn open_cached(path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    openat2(CWD, path, flags, Mode::empty(), ResolveFlags::CACHED).ok().map(File::from)
}
