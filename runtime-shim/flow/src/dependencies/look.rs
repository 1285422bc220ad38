//! What is at a path.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use bytes::Bytes;
use jitcache_proto::{Digest, Hasher, v1::dependency::State};

use super::{clock::Mentions, includes::Includes, macros::Macros};
use crate::{
    environ::bytes_of,
    identity::{
        hashes::{self, Notes},
        stamp::Stamp,
    },
    process::OnceBox,
};

/// Past this size a file that is not text is a library, whose hash is remembered across processes.
const LIBRARY_SIZE: u64 = 1 << 20;
/// The largest header that a cached build may read.
const MAX_HEADER: u64 = 256 << 20;
/// How much text a process keeps between its builds.
const MAX_KEPT: usize = 32 << 20;

/// A file's device and inode. `#pragma once` and the search for headers tell files apart by them.
pub(super) type Identity = (u64, u64);

/// Says which of these paths lead to one file or folder, and nothing else. Each has its state, and
/// its identity if something is there. Folders in which nothing was looked for may be the same.
pub(super) fn same_files(all: &[(Vec<u8>, State, Option<Identity>)]) -> Digest {
    let plain = |path: &[u8]| match path {
        [b'/', ..] | [b'.'] | [b'.', b'/', ..] => path.to_vec(),
        _ => [b"./", path].concat(),
    };
    let mut paths = Vec::from_iter(all.iter().map(|it| plain(&it.0)));
    paths.sort_unstable();
    let is_used = |path: &[u8]| {
        let start = [plain(path.strip_suffix(b"/").unwrap_or(path)), b"/".into()].concat();
        let next = || paths.get(paths.partition_point(|other| *other <= start));
        next().is_some_and(|next| next.starts_with(&start))
    };
    let present = || all.iter().filter_map(|(path, state, it)| Some((path, *state, (*it)?)));
    let (mut firsts, mut hasher) = (BTreeMap::new(), Hasher::default());
    for ((path, state, identity), index) in present().zip(0..) {
        if state != State::Directory || is_used(path) {
            firsts.entry(identity).or_insert(index);
        }
    }
    present().for_each(|it| _ = hasher.number(firsts.get(&it.2).copied().unwrap_or(u32::MAX)));
    hasher.finish()
}

/// Tells which of some equal headers have one time, as GCC's `#pragma once` does.
#[derive(Default)]
pub(super) struct Times(Vec<([u8; 8], Option<i64>)>);

impl Times {
    /// What an entry holds of the next such header. `content` starts with its content's digest.
    pub fn next(&mut self, content: &[u8], path: &Path) -> Vec<u8> {
        let content = content.first_chunk().copied().unwrap_or_default();
        let this = (content, fs::metadata(path).ok().map(|it| it.mtime()));
        self.0.push(this);
        let first = self.0.iter().position(|it| *it == this).unwrap_or_default() as u32;
        [&content[..], &first.to_le_bytes()].concat()
    }
}

/// Follows links as `realpath` does, and looks at each folder on the way only once.
#[derive(Clone, Default)]
pub(super) struct RealPaths(BTreeMap<OsString, Option<PathBuf>>);

impl RealPaths {
    pub fn of(&mut self, path: &Path) -> Option<PathBuf> {
        if let Some(known) = self.0.get(path.as_os_str()) {
            return known.clone();
        }
        let is_no_link =
            || fs::read_link(path).is_err_and(|it| it.kind() == ErrorKind::InvalidInput);
        // A link is followed if a slash or a dot comes after it.
        let name = path.file_name().filter(|name| bytes_of(path).ends_with(name.as_bytes()));
        let real = match path.parent().filter(|it| it.is_absolute()).zip(name) {
            Some((folder, name)) if is_no_link() => self.of(folder).map(|real| real.join(name)),
            _ => fs::canonicalize(path).ok(),
        };
        self.0.insert(path.into(), real.clone());
        real
    }
}

/// Stands for no link, and for nothing there.
pub(super) const NO_ANSWER: Digest = Digest([0; 32]);

/// What a build may ask of a path, besides what is there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PathQuery {
    Link,
    Resolved,
    Listing,
}

impl PathQuery {
    pub fn state(self) -> State {
        match self {
            Self::Link => State::Link,
            Self::Resolved => State::Resolved,
            Self::Listing => State::Listing,
        }
    }

    pub fn answer(self, path: &Path) -> io::Result<Digest> {
        let of_path = |path: PathBuf| Digest::of(bytes_of(&path));
        let answer = match self {
            Self::Link => fs::read_link(path).map(of_path),
            Self::Resolved => fs::canonicalize(path).map(of_path),
            Self::Listing => fs::read_dir(path).and_then(|entries| {
                let mut names =
                    entries.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()?;
                names.sort();
                Ok(Digest::of(names.join("/".as_ref()).as_bytes()))
            }),
        };
        let none = [ErrorKind::NotFound, ErrorKind::NotADirectory, ErrorKind::InvalidInput];
        answer
            .or_else(|error| if none.contains(&error.kind()) { Ok(NO_ANSWER) } else { Err(error) })
    }
}

/// A text that a build read. It is scanned once at most, however many builds read it.
#[derive(Debug)]
pub(crate) struct Header {
    pub(super) text: Bytes,
    clock: OnceBox<Mentions>,
    macros: OnceBox<Macros>,
    includes: OnceBox<Includes>,
}

impl Header {
    pub(super) fn new(text: Bytes) -> Arc<Self> {
        Arc::new(Self {
            text,
            clock: OnceBox::new(),
            macros: OnceBox::new(),
            includes: OnceBox::new(),
        })
    }

    /// Small programs and libraries are read too.
    pub(super) fn is_text(&self) -> bool {
        ![&b"\x7fELF"[..], b"!<arch>\n"].iter().any(|magic| self.text.starts_with(magic))
    }

    pub(super) fn includes(&self) -> &Includes {
        self.includes.get_or_init(|| Box::new(Includes::of(&self.text)))
    }

    pub(super) fn clock(&self) -> &Mentions {
        self.clock.get_or_init(|| Box::new(Mentions::of(&self.text)))
    }

    pub(super) fn macros(&self) -> &Macros {
        self.macros.get_or_init(|| Box::new(Macros::of(&self.text)))
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Found {
    Absent,
    Directory(Identity),
    /// A file that was only asked about, and its size. `__has_embed` tells an empty one by that.
    File(Identity, u64),
    /// A file that was read. A library is no header.
    Content {
        stamp: Stamp,
        digest: Digest,
        header: Option<Arc<Header>>,
    },
}

impl Found {
    pub fn state(&self) -> State {
        match self {
            Self::Absent => State::Absent,
            Self::Directory(_) => State::Directory,
            Self::File(..) => State::File,
            Self::Content { .. } => State::Content,
        }
    }

    pub fn digest(&self) -> Option<Digest> {
        if let Self::Content { digest, .. } = self { Some(*digest) } else { None }
    }

    /// What an entry holds of a file that was only asked about.
    pub(super) fn size_digest(&self) -> Option<Digest> {
        if let Self::File(_, size) = self { Some(Digest::of(&size.to_le_bytes())) } else { None }
    }

    pub(super) fn identity(&self) -> Option<Identity> {
        match self {
            Self::Absent => None,
            Self::Directory(identity) | Self::File(identity, _) => Some(*identity),
            Self::Content { stamp, .. } => Some(stamp.identity()),
        }
    }

    pub fn changed_since(&self, time: SystemTime) -> bool {
        matches!(self, Self::Content { stamp, .. } if stamp.changed_since(time))
    }

    pub fn is_same(&self, other: &Self) -> bool {
        let stamp =
            |it: &Self| if let Self::Content { stamp, .. } = it { Some(*stamp) } else { None };
        let all = |it: &Self| (it.state(), it.digest(), it.size_digest(), stamp(it));
        all(self) == all(other)
    }

    pub fn header(&self) -> Option<&Arc<Header>> {
        if let Self::Content { header, .. } = self { header.as_ref() } else { None }
    }
}

/// What this process has read of settled files, so that each is hashed once while it is unchanged.
struct Memory {
    files: BTreeMap<Stamp, (Digest, Option<Arc<Header>>)>,
    text_size: usize,
}

/// Only ever tried, never waited for: a `fork` can leave it locked for ever.
static MEMORY: Mutex<Memory> = Mutex::new(Memory { files: BTreeMap::new(), text_size: 0 });

fn recall(stamp: Stamp) -> Option<(Digest, Option<Arc<Header>>)> {
    MEMORY.try_lock().ok()?.files.get(&stamp).cloned()
}

/// What is at `path`, with its content if `read`.
pub(super) fn look(path: &Path, read: bool) -> io::Result<Found> {
    match fs::metadata(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Found::Absent)
        }
        Err(error) => Err(error),
        Ok(found) if found.is_dir() => Ok(Found::Directory(Stamp::of(&found).identity())),
        Ok(found) if !read => Ok(Found::File(Stamp::of(&found).identity(), found.len())),
        Ok(found) if found.is_file() => {
            let stamp = Stamp::of(&found);
            match recall(stamp) {
                Some((digest, header @ Some(_))) => Ok(Found::Content { stamp, digest, header }),
                _ => read_and_remember(path, stamp, true),
            }
        }
        Ok(_) => Err(io::Error::other("it is not a regular file")),
    }
}

/// The hash of the regular file at `path`, if there is one.
pub(super) fn digest(path: &Path) -> io::Result<Option<(Digest, Identity)>> {
    let found = fs::metadata(path)?;
    let stamp = Stamp::of(&found);
    let digest = match recall(stamp) {
        _ if !found.is_file() => None,
        Some((digest, _)) => Some(digest),
        None => read_and_remember(path, stamp, false)?.digest(),
    };
    Ok(digest.map(|digest| (digest, stamp.identity())))
}

/// Only a process that builds needs the header, and it keeps that for its next build.
fn read_and_remember(path: &Path, before: Stamp, is_building: bool) -> io::Result<Found> {
    let is_settled = before.is_settled();
    let (stamp, digest, text) = content(path)?;
    let size = text.as_ref().map_or(0, Vec::len);
    // The kernel's files have any size, and change without a sign.
    let is_settled = is_settled && text.as_ref().is_none_or(|text| text.len() as u64 == stamp.size);
    let header = text.filter(|_| is_building).map(|text| Header::new(text.into()));
    if is_settled
        && stamp == before
        && let Ok(mut memory) = MEMORY.try_lock()
    {
        let kept = header.clone().filter(|_| memory.text_size + size <= MAX_KEPT);
        memory.text_size += kept.as_ref().map_or(0, |_| size);
        memory.files.insert(before, (digest, kept));
    }
    Ok(Found::Content { stamp, digest, header })
}

fn content(path: &Path) -> io::Result<(Stamp, Digest, Option<Vec<u8>>)> {
    let mut file = File::open(path)?;
    let stamp = Stamp::of(&file.metadata()?);
    let mut text = Vec::new();
    file.by_ref().take(4).read_to_end(&mut text)?;
    if stamp.size > LIBRARY_SIZE && [&b"\x7fELF"[..], b"BC\xc0\xde"].contains(&&text[..]) {
        return Ok((stamp, hashes::of(&file, &Notes::default())?, None));
    }
    if stamp.size > MAX_HEADER {
        return Err(io::Error::other(format!("it is larger than {MAX_HEADER} bytes")));
    }
    file.read_to_end(&mut text)?;
    Ok((stamp, Digest::of(&text), Some(text)))
}
