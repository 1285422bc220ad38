//! What is at a path.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
    sync::Mutex,
    time::{SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use jitcache_proto::{Digest, v1::dependency::State};

use crate::hashes;

/// Past this size a file that is not text is a library, whose hash is remembered across processes.
const LIBRARY_SIZE: u64 = 1 << 20;
/// The largest header that a cached build may read.
const MAX_HEADER: u64 = 256 << 20;

/// Changes whenever a file's content does, once it is settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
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

    /// Whether another write would get a later time, even where times come in steps of seconds.
    pub fn is_settled(&self) -> bool {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        self.changed.0.saturating_add(2) < now.as_secs().cast_signed()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Found {
    Absent,
    Directory,
    /// A file that was only asked about.
    File,
    /// Something like `/dev/urandom`, which a compiler opens for its own ends.
    Device,
    /// A file that was read. A library has no text.
    Content {
        stamp: Stamp,
        digest: Digest,
        text: Option<Bytes>,
    },
}

impl Found {
    pub fn state(&self) -> State {
        match self {
            Self::Absent => State::Absent,
            Self::Directory => State::Directory,
            Self::File | Self::Device => State::File,
            Self::Content { .. } => State::Content,
        }
    }

    pub fn digest(&self) -> Option<Digest> {
        if let Self::Content { digest, .. } = self { Some(*digest) } else { None }
    }

    pub fn text(&self) -> Option<&Bytes> {
        if let Self::Content { text, .. } = self { text.as_ref() } else { None }
    }
}

/// What is at `path`, with its content if `read`.
pub(super) fn look(path: &Path, read: bool) -> io::Result<Found> {
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Found::Absent)
        }
        Err(error) => Err(error),
        Ok(found) if found.is_dir() => Ok(Found::Directory),
        Ok(found) if found.file_type().is_char_device() => Ok(Found::Device),
        Ok(_) if !read => Ok(Found::File),
        Ok(found) if found.is_file() => content(path),
        Ok(_) => Err(io::Error::other("it is not a regular file")),
    }
}

fn content(path: &Path) -> io::Result<Found> {
    let mut file = File::open(path)?;
    let stamp = Stamp::of(&file.metadata()?);
    let mut text = Vec::new();
    file.by_ref().take(4).read_to_end(&mut text)?;
    if stamp.size > LIBRARY_SIZE && [&b"\x7fELF"[..], b"BC\xc0\xde"].contains(&&text[..]) {
        return Ok(Found::Content { stamp, digest: hashes::of(path)?, text: None });
    }
    if stamp.size > MAX_HEADER {
        return Err(io::Error::other(format!("it is larger than {MAX_HEADER} bytes")));
    }
    file.read_to_end(&mut text)?;
    Ok(Found::Content { stamp, digest: Digest::of(&text), text: Some(text.into()) })
}

/// As [`look`] with `read`, but hashes each file once per process while it is unchanged.
pub(super) fn digest(path: &Path) -> io::Result<Option<Digest>> {
    /// Only ever tried, never waited for: a `fork` can leave it locked for ever.
    static KNOWN: Mutex<BTreeMap<Stamp, Digest>> = Mutex::new(BTreeMap::new());

    let before = Stamp::of(&fs::metadata(path)?);
    if let Some(digest) = KNOWN.try_lock().ok().and_then(|known| known.get(&before).copied()) {
        return Ok(Some(digest));
    }
    let is_settled = before.is_settled();
    let found = look(path, true)?;
    if let Found::Content { stamp, digest, .. } = found
        && is_settled
        && stamp == before
        && let Ok(mut known) = KNOWN.try_lock()
    {
        known.insert(stamp, digest);
    }
    Ok(found.digest())
}
