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
    ptr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jitcache_proto::{Digest, limits::clip};
use rustix::{
    fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create},
    mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap},
};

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
    let _ = use_huge_pages(&copy, copied? as usize);
    fcntl_add_seals(
        &copy,
        SealFlags::SHRINK | SealFlags::GROW | SealFlags::WRITE | SealFlags::SEAL,
    )?;
    if Stamp::from(&original.metadata()?) != before {
        return Err(io::Error::other("it changed while it was copied"));
    }
    Ok(copy)
}

/// A reader maps huge pages in a third of the time. Linux before 6.1 refuses this.
fn use_huge_pages(copy: &File, size: usize) -> io::Result<()> {
    const HUGE: usize = 2 << 20;
    const MADV_COLLAPSE: i32 = 25;
    let (size, none) = (size / HUGE * HUGE, ProtFlags::empty());
    if size == 0 {
        return Ok(());
    }
    // SAFETY: the file is mapped inside a range that is reserved for it, and nothing reads it there.
    unsafe {
        let room = mmap_anonymous(ptr::null_mut(), size + HUGE, none, MapFlags::PRIVATE)?;
        let start = room.map_addr(|address| address.next_multiple_of(HUGE));
        if mmap(start, size, ProtFlags::READ, MapFlags::SHARED | MapFlags::FIXED, copy, 0).is_ok() {
            libc::madvise(start, size, MADV_COLLAPSE);
        }
        Ok(munmap(room, size + HUGE)?)
    }
}

/// Read-only, and with an offset of its own.
fn reopen(copy: &File) -> io::Result<File> {
    File::open(format!("/proc/self/fd/{}", copy.as_raw_fd()))
}
