//! Where a user can keep files on this machine, and what kind of storage lies there.

use std::{
    env,
    ffi::CString,
    fs::{self, DirBuilder},
    io,
    mem::MaybeUninit,
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use jitcache_proto::limits::NETWORK_FILE_SYSTEMS;
use rustix::{
    fs::{Access, access},
    process::geteuid,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Medium {
    Disk,
    Memory,
    /// FUSE, which may stand for a local disk or for a server.
    Unknown,
    Network,
}

#[derive(Clone, Copy)]
pub struct Storage {
    pub medium: Medium,
    pub capacity: u64,
}

impl Storage {
    /// Of `path`, or of where it would be created.
    pub fn of(path: &Path) -> io::Result<Self> {
        let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(path);
        let existing = CString::new(existing.as_os_str().as_bytes())?;
        let mut info = MaybeUninit::uninit();
        // SAFETY: the path ends with a NUL, and success fills `info` in.
        let info = unsafe {
            if libc::statfs(existing.as_ptr(), info.as_mut_ptr()) != 0 {
                return Err(io::Error::last_os_error());
            }
            info.assume_init()
        };
        let block = info.f_bsize as u64;
        Ok(Self {
            medium: medium(info.f_type as u32),
            capacity: info.f_blocks.saturating_mul(block),
        })
    }
}

fn medium(magic: u32) -> Medium {
    match magic {
        0x0102_1994 // tmpfs
        | 0x8584_58f6 // ramfs
        => Medium::Memory,
        0x6573_5546 => Medium::Unknown, // FUSE
        _ if NETWORK_FILE_SYSTEMS.contains(&magic) => Medium::Network,
        _ => Medium::Disk,
    }
}

fn absolute_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// The machine's temporary folders, the user's choice first.
pub fn temporary() -> impl Iterator<Item = PathBuf> {
    let standard = ["/var/tmp", "/tmp", "/dev/shm"].map(PathBuf::from);
    absolute_variable("TMPDIR").into_iter().chain(standard).filter(|path| path.is_dir())
}

/// The places to try for a folder of the user's own called `name`, best first.
pub fn candidates(name: &str) -> impl Iterator<Item = PathBuf> {
    // A home folder that does not exist is not ours to create.
    let home = absolute_variable("HOME").filter(|home| home.is_dir());
    let cache = absolute_variable("XDG_CACHE_HOME").or(home.map(|home| home.join(".cache")));
    let shared = temporary().map(move |base| base.join(format!("{name}-{}", geteuid().as_raw())));
    // Anybody can plant a link in a temporary folder.
    let shared = shared.filter(|path| !path.is_symlink());
    cache.map(|base| base.join(name)).into_iter().chain(shared)
}

/// Makes sure that `path` is a folder that only this user can change.
pub fn create_own(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let metadata = fs::metadata(path)?;
    if metadata.uid() != geteuid().as_raw() {
        return Err(io::Error::other(format!("it belongs to user {}", metadata.uid())));
    }
    if metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("others can write to it (chmod 700 mends that)"));
    }
    // It may lie on a read-only mount.
    Ok(access(path, Access::WRITE_OK)?)
}
