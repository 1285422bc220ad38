//! The hashes of large files, worked out once per user and node while a file is unchanged.

use std::{
    cell::OnceCell,
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Seek},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, symlink},
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use blake3::hazmat::{self, ChainingValue, HasherExt, Mode};
use jitcache_client::{Endpoint, without_signals};
use jitcache_proto::{Digest, Hasher};

use super::stamp::Stamp;

/// How long to wait for another process that is hashing, before doing it too.
const MAX_WAIT: Duration = Duration::from_secs(3);
/// What one thread hashes at a time. BLAKE3 needs a power of two.
const STRETCH: u64 = 1 << 20;
const MAX_THREADS: usize = 4;
/// A lost note costs one more hashing.
const MAX_NOTES: usize = 4096;

/// The user's notes on this node. Their folder is checked when first needed, so keep this no longer
/// than one task takes.
#[derive(Default)]
pub struct Notes(OnceCell<Option<PathBuf>>);

/// The BLAKE3 hash of `file`.
pub fn of(file: &File, notes: &Notes) -> io::Result<Digest> {
    let metadata = file.metadata()?;
    let stamp = Stamp::of(&metadata);
    let Some(notes) = notes.0.get_or_init(folder).as_ref().filter(|_| stamp.is_settled()) else {
        return hash(file, metadata.len());
    };
    // A symbolic link is a small file that appears whole and is read in one call.
    let note = note_of(notes, stamp);
    let noted = || fs::read_link(&note).ok()?.to_str()?.parse().ok();
    let mut turn = None;
    // The ranks of a job all start at once, and one of them is enough.
    if let Some(digest) = noted().or_else(|| {
        turn = Turn::wait(notes, || noted().is_some());
        noted()
    }) {
        return Ok(digest);
    }
    let digest = hash(file, metadata.len())?;
    if Stamp::of(&file.metadata()?) == stamp {
        write(&note, &digest.to_string());
    }
    Ok(digest)
}

/// About one in 256 also deletes the oldest notes, if there are too many.
fn write(note: &Path, text: &str) {
    _ = symlink(text, note);
    let is_due = note.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"00"));
    let Some(Ok(all)) = note.parent().filter(|_| is_due).map(fs::read_dir) else { return };
    let dated = |it: fs::DirEntry| Some((it.metadata().ok()?.modified().ok()?, it.path()));
    let mut notes: Vec<_> = all.flatten().filter_map(dated).collect();
    notes.sort_unstable();
    notes.iter().rev().skip(MAX_NOTES).for_each(|(_, old)| _ = fs::remove_file(old));
}

fn note_of(notes: &Path, stamp: Stamp) -> PathBuf {
    notes.join(Digest::of(format!("{stamp:?}").as_bytes()).to_string())
}

/// Whether hashing `file` now would leave a note that is not there yet.
pub fn would_note(file: &File) -> bool {
    let stamp = file.metadata().ok().map(|it| Stamp::of(&it)).filter(Stamp::is_settled);
    stamp.zip(folder()).is_some_and(|(stamp, notes)| fs::read_link(note_of(&notes, stamp)).is_err())
}

/// Says that files with certain stamps were found to have certain hashes.
pub(crate) struct Note(PathBuf);

impl Note {
    /// `None` while one of the files could still change unnoticed.
    pub fn of<'a>(
        digests: impl Iterator<Item = &'a [u8]>,
        mut stamps: impl Iterator<Item = &'a Stamp> + Clone,
    ) -> Option<Self> {
        let mut name = Hasher::default();
        digests.for_each(|digest| _ = name.piece(digest));
        stamps.clone().for_each(|stamp| stamp.add_to(&mut name));
        let folder = stamps.all(Stamp::is_settled).then(folder)??;
        Some(Self(folder.join(name.finish().to_string())))
    }

    pub fn exists(&self) -> bool {
        fs::read_link(&self.0).is_ok()
    }

    pub fn write(&self) {
        write(&self.0, "checked");
    }
}

/// A private folder on this node, where device and inode numbers mean something.
fn folder() -> Option<PathBuf> {
    let Endpoint::Unix(socket) = Endpoint::user() else { return None };
    let (private, notes) = (socket.parent()?, socket.with_file_name("hashes"));
    for folder in [private, &notes] {
        _ = DirBuilder::new().mode(0o700).create(folder);
        let found = fs::symlink_metadata(folder).ok()?;
        let is_ours = found.uid() == rustix::process::geteuid().as_raw();
        if !found.is_dir() || !is_ours || found.mode() & 0o022 != 0 {
            return None;
        }
    }
    Some(notes)
}

/// The lock on the folder of notes.
struct Turn(File);

impl Turn {
    fn wait(notes: &Path, is_needless: impl Fn() -> bool) -> Option<Self> {
        let (folder, start) = (File::open(notes).ok()?, Instant::now());
        while let Err(error) = folder.try_lock() {
            if !matches!(error, TryLockError::WouldBlock)
                || is_needless()
                || start.elapsed() > MAX_WAIT
            {
                return None;
            }
            thread::sleep(Duration::from_millis(2));
        }
        Some(Self(folder))
    }
}

impl Drop for Turn {
    /// Closing is not enough, if a child was forked meanwhile.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

/// Hashes on several threads: a new node's first build waits for this.
fn hash(mut file: &File, size: u64) -> io::Result<Digest> {
    if size <= STRETCH {
        file.rewind()?;
        return Ok(blake3::Hasher::new().update_reader(file)?.finalize().into());
    }
    let next = AtomicU64::new(0);
    let work = || -> io::Result<Vec<(u64, ChainingValue)>> {
        let (mut buffer, mut done) = (vec![0; 128 << 10], Vec::new());
        loop {
            let start = next.fetch_add(STRETCH, Relaxed);
            if start >= size {
                return Ok(done);
            }
            let mut hasher = blake3::Hasher::new();
            hasher.set_input_offset(start);
            for at in (start..size.min(start + STRETCH)).step_by(buffer.len()) {
                let length = buffer.len().min((size - at) as usize);
                file.read_exact_at(&mut buffer[..length], at)?;
                hasher.update(&buffer[..length]);
            }
            done.push((start, hasher.finalize_non_root()));
        }
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut stretches = thread::scope(|scope| {
        let spawn = |_| without_signals(|thread| thread.spawn_scoped(scope, work)).ok();
        let others: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut all = work()?;
        for other in others {
            all.extend(other.join().map_err(|_| io::Error::other("a thread panicked"))??);
        }
        io::Result::Ok(all)
    })?;
    stretches.sort_unstable();
    let [left, right] = halves(&stretches);
    Ok(hazmat::merge_subtrees_root(&left, &right, Mode::Hash).into())
}

/// The two subtrees of BLAKE3's tree over two or more stretches.
fn halves(stretches: &[(u64, ChainingValue)]) -> [ChainingValue; 2] {
    let (left, right) = stretches.split_at(stretches.len().next_power_of_two() / 2);
    [left, right].map(|side| match side {
        [(_, only)] => *only,
        _ => {
            let [left, right] = halves(side);
            hazmat::merge_subtrees_non_root(&left, &right, Mode::Hash)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_do_not_pile_up() {
        let notes = tempfile::tempdir().unwrap();
        for name in (0..MAX_NOTES + 100).map(|it| format!("ff{it}")).chain(["00".into()]) {
            write(&notes.path().join(name), "checked");
        }
        assert_eq!(fs::read_dir(&notes).unwrap().count(), MAX_NOTES);
        assert!(fs::read_link(notes.path().join("ff0")).is_err());
    }

    #[test]
    fn threads_arrive_at_the_plain_hash() {
        for size in [0, STRETCH, STRETCH + 1, 2 * STRETCH, 3 * STRETCH - 5, 5 * STRETCH + 1025] {
            let mut content = vec![0; size as usize];
            blake3::Hasher::new().finalize_xof().fill(&mut content);
            let mut file = tempfile::tempfile().unwrap();
            io::Write::write_all(&mut file, &content).unwrap();
            assert_eq!(hash(&file, size).unwrap(), Digest::of(&content), "{size} bytes");
        }
    }
}
