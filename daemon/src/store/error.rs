use std::{
    io,
    path::{Path, PathBuf},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another jitcached is using {0:?}; stop it, or choose another --dir")]
    Held(PathBuf),
    #[error(
        "{0:?} is on a network file system, where RocksDB is not safe; choose a local --dir, \
         or, if no other machine uses it, give --trust-file-system"
    )]
    NetworkFileSystem(PathBuf),
    #[error("{path:?} belongs to user {owner}, not to this daemon's user; choose another --dir")]
    Owner { path: PathBuf, owner: u32 },
    #[error("{0:?} holds files that are not a jitcache store; choose an empty --dir")]
    Foreign(PathBuf),
    #[error(
        "{path:?} has the unknown store format {found:?}, and was left untouched; use the \
         jitcached that wrote it, or choose another --dir"
    )]
    Format { path: PathBuf, found: String },
    #[error("{path:?}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("the index is damaged: {0}")]
    Damaged(String),
    #[error("the index cannot be used: {0}")]
    Index(String),
    #[error("that takes the disk")]
    NotInMemory,
}

impl Error {
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        match self {
            Self::Io { cause, .. } => {
                matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge)
            }
            // RocksDB passes on the text of an errno, and not its number.
            Self::Index(text) => ["No space left", "quota exceeded", "File too large"]
                .iter()
                .any(|phrase| text.contains(phrase)),
            _ => false,
        }
    }

    pub fn is_out_of_descriptors(&self) -> bool {
        self.to_string().contains("Too many open files")
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// Adds the path to an I/O error.
pub(super) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for std::result::Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause: cause.into() })
    }
}
