//! The store's folder: its privacy, its format version and its lock.
//!
//! | In `--dir` | Holds |
//! |---|---|
//! | `format` | `jitcache store 1`. A folder with any other format is refused and left untouched. |
//! | `lock` | The running daemon's `flock`. Its first line is that daemon's first endpoint. |
//! | `index/` | RocksDB, with its rows and the payloads of up to 32 KiB. |
//! | `blobs/ab/abcd…` | Larger payloads, named by their BLAKE3 hash. A file never changes, and entries with the same payload share it. |
//! | `incoming/` | Payloads being received. Emptied at start. |
//! | `trash/` | A damaged index, until it has been salvaged. |

use std::{
    fs::{self, DirBuilder, File, Permissions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use jitcache_proto::limits::NETWORK_FILE_SYSTEMS;

use super::error::{At, Error, Result};

const FORMAT: &str = "jitcache store 1";

pub const INDEX: &str = "index";
pub const BLOBS: &str = "blobs";
pub const INCOMING: &str = "incoming";
const TRASH: &str = "trash";
const PARTS: [&str; 4] = [INDEX, BLOBS, INCOMING, TRASH];

/// A checked folder, locked until `unlock` or drop.
pub struct Folder {
    path: PathBuf,
    lock: File,
}

impl Folder {
    /// Takes the folder, and leaves `endpoint` in its lock file for launchers to find.
    pub fn open(path: &Path, endpoint: &str, is_trusted: bool) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path).at(path)?;
        let path = path.canonicalize().at(path)?;
        let kind = rustix::fs::statfs(&path).at(&path)?.f_type as u32;
        if NETWORK_FILE_SYSTEMS.contains(&kind) && !is_trusted {
            return Err(Error::NetworkFileSystem(path));
        }
        let mode = owned(&path)?.mode();
        check_format(&path)?;
        claim(&path, mode)?;

        let lock_path = path.join("lock");
        let mut options = File::options();
        options.write(true).create(true).truncate(false).mode(0o600);
        // A read-only store can still be locked.
        let lock = options
            .open(&lock_path)
            .or_else(|error| File::open(&lock_path).map_err(|_| error))
            .at(&lock_path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(Error::Held(path)),
            other => other.at(&lock_path)?,
        }
        let line = format!("{endpoint}\n");
        let noted = (&lock).write_all(line.as_bytes());
        if let Err(error) = noted.and_then(|()| lock.set_len(line.len() as u64)) {
            tracing::debug!(%error, "the endpoint is not noted in the lock file");
        }
        for part in PARTS.map(|part| path.join(part)) {
            if part.exists() && owned(&part)?.mode() & 0o077 != 0 {
                make_private(&part)?;
            }
        }
        Ok(Self { path, lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes whatever is missing.
    pub fn create_layout(&self) -> Result<()> {
        let format = self.path.join("format");
        if !format.metadata().is_ok_and(|file| file.len() > 0) {
            fs::write(&format, format!("{FORMAT}\n")).at(&format)?;
        }
        for part in PARTS.map(|part| self.path.join(part)) {
            DirBuilder::new().recursive(true).mode(0o700).create(&part).at(&part)?;
        }
        Ok(())
    }

    /// Where a damaged index lies until it has been salvaged.
    pub fn damaged_index(&self) -> PathBuf {
        self.path.join(TRASH).join(INDEX)
    }

    /// Makes the index the damaged one, in place of any earlier one.
    pub fn set_aside(&self) -> Result<()> {
        if self.damaged_index().exists() {
            self.discard_damaged_index()?;
        }
        fs::rename(self.path.join(INDEX), self.damaged_index()).at(&self.damaged_index())?;
        self.create_layout()
    }

    pub fn discard_damaged_index(&self) -> Result<()> {
        let trash = self.path.join(TRASH);
        let bin = tempfile::tempdir_in(&trash).at(&trash)?.keep();
        fs::rename(self.damaged_index(), bin.join(INDEX)).at(&bin)
    }

    pub fn empty_trash(&self) {
        for bin in fs::read_dir(self.path.join(TRASH)).into_iter().flatten().flatten() {
            if bin.path() != self.damaged_index()
                && let Err(error) = fs::remove_dir_all(bin.path())
            {
                tracing::debug!(%error, "the trash stays for now");
            }
        }
    }

    pub fn unlock(&self) {
        // Exiting unlocks it in any case.
        let _ = self.lock.unlock();
    }
}

fn owned(path: &Path) -> Result<fs::Metadata> {
    let metadata = path.metadata().at(path)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err(Error::Owner { path: path.to_owned(), owner: metadata.uid() });
    }
    Ok(metadata)
}

fn make_private(path: &Path) -> Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o700)).at(path)
}

fn check_format(folder: &Path) -> Result<()> {
    let path = folder.join("format");
    let found = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        other => other.at(&path)?,
    };
    match String::from_utf8_lossy(&found).trim() {
        FORMAT => Ok(()),
        // The store deletes what it finds under these names, so they must be its own.
        "" if PARTS.iter().any(|part| folder.join(part).exists())
            && !folder.join("lock").exists() =>
        {
            Err(Error::Foreign(folder.to_owned()))
        }
        "" => Ok(()),
        found => {
            Err(Error::Format { path: folder.to_owned(), found: found.chars().take(40).collect() })
        }
    }
}

/// Closes the folder to other users, unless it also serves another purpose.
fn claim(folder: &Path, mode: u32) -> Result<()> {
    if mode & 0o077 == 0 {
        return Ok(());
    }
    let ours = fs::read_dir(folder).at(folder)?.flatten().all(|file| {
        PARTS.iter().chain(&["format", "lock", "lost+found"]).any(|name| file.file_name() == *name)
    });
    match (ours, mode & 0o022) {
        (true, _) => make_private(folder),
        (false, 0) => Ok(()),
        (false, _) => Err(Error::Foreign(folder.to_owned())),
    }
}
