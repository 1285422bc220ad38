//! Which compiler this is, in a form that every node agrees on.

use std::{
    collections::BTreeSet,
    env,
    ffi::{CStr, OsStr, c_void},
    fs::{self, File},
    io::{self, BufRead, BufReader},
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use jitcache_proto::{Digest, Hasher};
use object::{
    Endianness, ReadCache,
    elf::{self, FileHeader64},
    read::elf::{FileHeader, ProgramHeader},
};

use super::{
    Facts,
    hashes::{self, Notes},
    loaded,
    stamp::Stamp,
};
use crate::{Bypass, Reason, process::Lock};

/// Adds the identity of some libraries to a key's `compiler` field. Their paths, their order and
/// second copies do not count. There must be at least one.
pub fn add_libraries(
    compiler: &mut Facts,
    label: &str,
    paths: impl IntoIterator<Item = PathBuf>,
) -> Result<(), Bypass> {
    let unknown = |detail: String| Reason::UnknownCompiler.because(detail);
    let notes = Notes::default();
    let identify = |path: PathBuf| {
        let identity =
            identity(&path, &notes).and_then(|it| refuse_if_other(&path, it).map(|()| it));
        identity.map_err(|e| unknown(format!("{}: {e}", path.display())))
    };
    let all = paths.into_iter().map(identify).collect::<Result<BTreeSet<_>, _>>()?;
    if all.is_empty() {
        return Err(unknown(format!("{label} was not found")));
    }
    compiler.digest(label, Digest::of_chunks(all.iter().map(|digest| &digest.0[..])));
    Ok(())
}

/// A file's ELF build id, or else the hash of its content.
pub fn file(path: &Path) -> io::Result<Digest> {
    identity(path, &Notes::default())
}

/// On a new node, hashes a compiler's files while the program goes on starting. `parts` lists those
/// beside `library`, on another thread.
pub(crate) fn prepare(library: PathBuf, parts: impl FnOnce() -> Vec<PathBuf> + Send + 'static) {
    let is_new =
        |file: File| build_id(&ReadCache::new(&file)).is_none() && hashes::would_note(&file);
    if File::open(&library).is_ok_and(is_new) {
        let hash_all = move || {
            let notes = Notes::default();
            [library].into_iter().chain(parts()).for_each(|path| _ = identity(&path, &notes));
        };
        _ = jitcache_client::without_signals(|thread| thread.spawn(hash_all));
    }
}

fn identity(path: &Path, notes: &Notes) -> io::Result<Digest> {
    let file = File::open(path)?;
    build_id(&ReadCache::new(&file)).map_or_else(|| hashes::of(&file, notes), Ok)
}

fn build_id(data: &ReadCache<&File>) -> Option<Digest> {
    let header = FileHeader64::<Endianness>::parse(data).ok()?;
    let order = header.endian().ok()?;
    let segments = header.program_headers(order, data).ok()?.iter();
    let notes = segments.filter_map(|segment| segment.notes(order, data).ok()?).flatten();
    let id = notes.map_while(Result::ok).find(|note| {
        note.name() == elf::ELF_NOTE_GNU && note.n_type(order) == elf::NT_GNU_BUILD_ID
    })?;
    Some(of_build_id(id.desc()))
}

fn of_build_id(id: &[u8]) -> Digest {
    Hasher::default().piece("build id").piece(id).finish()
}

/// Refuses the file at `path` if a library was loaded from there, and that was another file.
fn refuse_if_other(path: &Path, identity: Digest) -> io::Result<()> {
    /// The libraries without a build id that were found to be their files.
    static SOUND: Lock<BTreeSet<(usize, Stamp)>> = Lock::new(BTreeSet::new());
    let stem = |path: &'_ Path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        name.split(|byte| b".-".contains(byte)).next().unwrap_or_default().to_vec()
    };
    let (mut alike, wanted) = (Vec::new(), stem(path));
    loaded::each(|it| {
        if it.path().file_name().is_some_and(|name| name.as_bytes().starts_with(&wanted)) {
            alike.push((it.path().to_owned(), it.build_id().map(of_build_id), it.range().start));
        }
    });
    for (name, id, start) in alike.into_iter().filter(|it| it.1 != Some(identity)) {
        let stamp = Stamp::of(&fs::metadata(path)?);
        if fs::metadata(name).is_ok_and(|it| Stamp::of(&it) == stamp)
            && !SOUND.lock().contains(&(start, stamp))
        {
            if id.is_some() || mapped_at(start)? != Some(path.canonicalize()?) {
                return Err(io::Error::other("it was replaced after this process had loaded it"));
            }
            SOUND.lock().insert((start, stamp));
        }
    }
    Ok(())
}

/// The path of the file that is mapped at `address`. That of a deleted file has a suffix.
fn mapped_at(address: usize) -> io::Result<Option<PathBuf>> {
    let start = format!("{:08x}-", address & !(rustix::param::page_size() - 1));
    for line in BufReader::new(File::open("/proc/self/maps")?).split(b'\n') {
        let line = line?;
        if line.starts_with(start.as_bytes()) {
            return Ok(memchr::memchr(b'/', &line).map(|at| OsStr::from_bytes(&line[at..]).into()));
        }
    }
    Ok(None)
}

/// The library that holds `address`.
///
/// The address is looked up and never read, so any value is safe.
#[allow(clippy::not_unsafe_ptr_arg_deref)]
pub fn library_at(address: *const c_void) -> Option<PathBuf> {
    let mut found = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: when `dladdr` succeeds it fills `found`, whose name is a C string.
    let name = unsafe {
        (libc::dladdr(address, found.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(found.assume_init().dli_fname))?
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// The libraries in this process, in the order in which they were loaded.
pub fn loaded_libraries() -> Vec<PathBuf> {
    let mut all = Vec::new();
    loaded::each(|object| all.push(object.path().to_owned()));
    all
}

/// Whether the name of the file at `path` starts with one of `prefixes`.
pub fn is_named(path: &Path, prefixes: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// The files in `folder` whose names start with one of `prefixes`.
pub fn files_in(folder: &Path, prefixes: &[&str]) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| is_named(path, prefixes) && path.is_file()).collect()
}

/// Every library with one of `prefixes` that the driver at `driver` has loaded or might load. What
/// is loaded so far varies from run to run, so this looks where the dynamic loader would.
pub fn libraries_near(driver: &Path, prefixes: &[&str]) -> Vec<PathBuf> {
    let system = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let usual = [&system, "/usr/lib64", "/usr/local/lib", "/usr/local/lib64"].map(PathBuf::from);
    let search = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = driver.ancestors().skip(1).take(2).map(Path::to_owned);
    let folders = folders.chain(env::split_paths(&search)).chain(usual);
    let folders: BTreeSet<_> = folders.filter_map(|folder| folder.canonicalize().ok()).collect();
    let found = folders.iter().flat_map(|folder| files_in(folder, prefixes));
    let loaded = loaded_libraries().into_iter().filter(|path| is_named(path, prefixes));
    let all = found.chain(loaded).filter(|path| path.extension().is_none_or(|it| it != "a"));
    all.filter_map(|path| path.canonicalize().ok()).collect::<BTreeSet<_>>().into_iter().collect()
}
