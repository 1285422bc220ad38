//! Sealed copies of payload files, for readers to map.
//!
//! Truncating a file ends every process that has it mapped, and root can truncate any file that
//! has a name. Nobody can change a sealed memory file.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Seek},
    os::fd::AsRawFd,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jitcache_proto::{Digest, limits::clip};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::blobs::Stamp;
use crate::sync::lock;

/// For all copies together. A larger payload is streamed.
pub const MAX_BYTES: u64 = 256 << 20;
/// Each copy takes a descriptor.
const MAX_COPIES: usize = 256;
const MAX_IDLE: Duration = Duration::from_secs(60);
/// A copy is named after its file, which a reader's memory map then shows.
const MAX_NAME: usize = 249;

struct Copy {
    /// Locked while it is made, so that many readers cause one copy.
    file: Arc<Mutex<Option<File>>>,
    size: u64,
    used: Instant,
}

#[derive(Default)]
pub(super) struct Copies(Mutex<HashMap<Digest, Copy>>);

impl Copies {
    /// The copy, if it is there already.
    pub fn find(&self, digest: Digest) -> Option<File> {
        let mut all = lock(&self.0);
        let copy = all.get_mut(&digest)?;
        copy.used = Instant::now();
        reopen(copy.file.try_lock().ok()?.as_ref()?).ok()
    }

    /// Copies a file that was found to have `digest`, unless that has been done.
    pub fn make(
        &self,
        digest: Digest,
        size: u64,
        original: &File,
        path: &Path,
    ) -> io::Result<File> {
        let shared = self.admit(digest, size);
        let mut file = lock(&shared);
        match &*file {
            Some(copy) => reopen(copy),
            None => reopen(file.insert(seal(original, path)?)),
        }
    }

    pub fn forget_idle(&self) {
        lock(&self.0).retain(|_, copy| copy.used.elapsed() < MAX_IDLE);
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }

    fn admit(&self, digest: Digest, size: u64) -> Arc<Mutex<Option<File>>> {
        let mut all = lock(&self.0);
        let used = Instant::now();
        let file = all.remove(&digest).map(|copy| copy.file).unwrap_or_default();
        while (all.len() >= MAX_COPIES
            || all.values().map(|copy| copy.size).sum::<u64>() + size > MAX_BYTES)
            && let Some((&oldest, _)) = all.iter().min_by_key(|(_, copy)| copy.used)
        {
            all.remove(&oldest);
        }
        all.insert(digest, Copy { file: file.clone(), size, used });
        file
    }
}

fn seal(mut original: &File, path: &Path) -> io::Result<File> {
    let before = Stamp::from(&original.metadata()?);
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let mut copy = File::from(memfd_create(clip(&path.to_string_lossy(), MAX_NAME), flags)?);
    let copied = io::copy(&mut original, &mut copy);
    original.rewind()?;
    copied?;
    fcntl_add_seals(
        &copy,
        SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE | SealFlags::SEAL,
    )?;
    if Stamp::from(&original.metadata()?) != before {
        return Err(io::Error::other("it changed while it was copied"));
    }
    Ok(copy)
}

/// Read-only, and with an offset of its own.
fn reopen(copy: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", copy.as_raw_fd()))
}
