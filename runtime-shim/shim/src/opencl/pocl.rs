//! PoCL compiles a kernel again when it is first launched, for that launch's sizes, and keeps the
//! result as a file in the program's folder.
//!
//! A program's binary is frozen when it is first asked for, which is before any launch. So when the
//! program goes, we add the files that have appeared since to its entry. A hit puts them back, and
//! PoCL then compiles nothing at all.

use std::{
    borrow::Cow,
    env,
    ffi::OsStr,
    fs::{self, DirBuilder},
    io::{self, Write},
    ops::Range,
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Component, Path, PathBuf},
    process,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use jitcache_drivers::{compilers::POCL, opencl::words};
use jitcache_flow::{
    Artifact, Bypass, Cache, Digest, Reason, Receipt,
    process::{Lock, without_fork},
};
use memchr::memmem;
use opencl_sys::CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE;

use super::driver::{Device, Handle, cl};
use crate::guard::protect;

/// The part that lists the others, each followed by a NUL.
const LIST: &str = "pocl files";
/// The part that marks an entry which has passed [`refuse_late_reads`].
pub const CHECKED: &str = "pocl checked";
/// The most that is added to one entry.
const MAX_ADDED: usize = 256 << 20;

/// Where PoCL keeps one program's files.
#[derive(Clone)]
pub struct Folder(PathBuf);

fn has_own_cache() -> bool {
    env::var_os("POCL_KERNEL_CACHE").is_none_or(|value| value.as_bytes().starts_with(b"1"))
}

/// PoCL copies a string onto itself when it loads a binary, and AddressSanitizer aborts on that.
pub fn refuse_sanitizer() -> Result<(), Bypass> {
    // SAFETY: the name is a C string. The lookup's error is ours to clear.
    let is_absent = unsafe {
        libc::dlsym(libc::RTLD_DEFAULT, c"__asan_init".as_ptr()).is_null()
            && !libc::dlerror().is_null()
    };
    is_absent.then_some(()).ok_or_else(|| {
        Reason::Sanitizer.because("PoCL cannot load a binary under AddressSanitizer")
    })
}

/// Once PoCL has been asked for a program's binary, it never gives that program's global variables
/// their initial values.
pub fn refuse_variables(program: Handle, device: Device) -> Result<(), Bypass> {
    match words(program.build_info(cl(), device, CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE))
        .as_deref()
    {
        Ok([(1..)]) => {
            Err(Reason::GlobalVariables.because("taking PoCL's binary would leave them unset"))
        }
        _ => Ok(()),
    }
}

/// PoCL runs its assembler when a kernel is launched, long after the build was observed.
pub fn refuse_late_reads(binary: &[u8]) -> Result<(), Bypass> {
    let hidden = || Reason::HiddenInput.because("inline assembly has .incbin or .include");
    if jitcache_image::assembler_reads_files(binary) { Err(hidden()) } else { Ok(()) }
}

/// PoCL 3.1 returns binaries in the order that the build named its devices, not in the program's.
pub fn refuse_reordered(named: &[Device], listed: &[Device]) -> Result<(), Bypass> {
    (named.is_empty() || named == listed)
        .then_some(())
        .ok_or_else(|| Reason::NoBinary.because("PoCL may mix up devices named out of order"))
}

/// Where a binary's header names its folder: like `AB/CDEF…`, or `_UNCACHED_abcdef`.
fn name_in(binary: &[u8]) -> Option<Range<usize>> {
    let header = binary.strip_prefix(b"poclbin\0").and(binary.get(..96))?;
    let hashed = header.windows(40).position(|name| {
        name[2] == b'/' && name[..2].iter().chain(&name[3..]).all(u8::is_ascii_uppercase)
    });
    let start = hashed.or_else(|| memmem::find(header, b"_UNCACHED"))?;
    Some(start..start + memchr::memchr(0, &header[start..])?)
}

impl Folder {
    pub fn of(binary: &[u8]) -> Option<Self> {
        let top = (POCL.own_cache?.folders)().into_iter().next()?;
        Self(top).inside(&binary[name_in(binary)?]).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn inside(&self, name: &[u8]) -> Option<PathBuf> {
        let name = Path::new(OsStr::from_bytes(name));
        name.components()
            .all(|part| matches!(part, Component::Normal(_)))
            .then(|| self.0.join(name))
    }

    /// The libraries in `KERNEL/SIZES/`, by their names inside the folder.
    pub fn libraries(&self) -> Vec<String> {
        let list = |folder: PathBuf| {
            fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path())
        };
        let files = list(self.0.clone()).flat_map(list).flat_map(list);
        let libraries = files.filter(|file| file.extension().is_some_and(|it| it == "so"));
        libraries
            .filter_map(|file| Some(file.strip_prefix(&self.0).ok()?.to_str()?.to_owned()))
            .collect()
    }

    fn restore(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let path = self.inside(name.as_bytes()).ok_or(io::ErrorKind::InvalidFilename)?;
        if let Some(parent) = path.parent().filter(|_| !path.exists()) {
            DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
            let mut file = tempfile::NamedTempFile::new_in(parent)?;
            file.write_all(content)?;
            file.persist(path)?;
        }
        Ok(())
    }
}

fn added(artifact: &Artifact) -> impl Iterator<Item = &str> {
    let list = artifact.part(LIST).and_then(|list| str::from_utf8(list).ok());
    list.unwrap_or_default().split_terminator('\0')
}

/// Puts an entry's files in place, and returns the binary to load and its folder.
pub fn unpack(artifact: &Artifact) -> (Cow<'_, [u8]>, Option<Folder>) {
    let mut binary = Cow::from(&artifact.binary()[..]);
    // Without its cache PoCL deletes a program's folder on release, even while another process runs
    // from it. So each load gets a folder of its own.
    if let Some(name) = name_in(&binary).filter(|_| !has_own_cache()) {
        let unique =
            Digest::of(format!("{} {:?}", process::id(), std::time::SystemTime::now()).as_bytes());
        let mut fresh = format!("_UNCACHED_{unique}").into_bytes();
        fresh.truncate(name.len());
        binary.to_mut()[name].copy_from_slice(&fresh);
    }
    let folder = Folder::of(&binary);
    for name in added(artifact) {
        // A file that is missing is compiled again, as it would be without us.
        _ = folder.as_ref().zip(artifact.part(name)).map(|(folder, it)| folder.restore(name, it));
    }
    (binary, folder)
}

/// Adds a program's new files to its entry when dropped, or when the process exits.
pub struct LateFiles(Arc<Lock<Option<Pending>>>);

struct Pending {
    folder: Folder,
    receipt: Receipt,
    artifact: Artifact,
    process: u32,
}

static PENDING: Lock<Vec<Weak<Lock<Option<Pending>>>>> = Lock::new(Vec::new());

impl LateFiles {
    pub fn new(
        folder: Option<Folder>,
        receipt: Option<&Receipt>,
        artifact: Option<&Artifact>,
    ) -> Option<Self> {
        static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
        let (folder, receipt, artifact) = (folder?, receipt?.clone(), artifact?.clone());
        let pending = Pending { folder, receipt, artifact, process: process::id() };
        let pending = Arc::new(Lock::new(Some(pending)));
        if !IS_REGISTERED.swap(true, Relaxed) {
            // SAFETY: the library is never unloaded.
            without_fork(|| unsafe { libc::atexit(store_all) });
        }
        let mut all = PENDING.lock();
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&pending));
        Some(Self(pending))
    }
}

impl Drop for LateFiles {
    fn drop(&mut self) {
        let pending = self.0.lock().take();
        if let Some(pending) = pending {
            pending.store();
        }
    }
}

extern "C" fn store_all() {
    let all = std::mem::take(&mut *PENDING.lock());
    protect(|| all.iter().filter_map(Weak::upgrade).for_each(|it| drop(LateFiles(it))), || ());
}

impl Pending {
    fn store(self) {
        let Self { folder, receipt, artifact, process } = self;
        let mut names: Vec<_> = added(&artifact).map(str::to_owned).collect();
        let mut size: usize =
            names.iter().filter_map(|it| artifact.part(it)).map(|it| it.len()).sum();
        let is_new = |name: &String| {
            artifact.part(name).is_none()
                && memmem::find(artifact.binary(), name.as_bytes()).is_none()
        };
        let (known, mut better) = (names.len(), artifact.clone());
        for name in folder.libraries().into_iter().filter(is_new) {
            let Ok(content) = fs::read(folder.0.join(&name)) else { continue };
            size += content.len();
            if size <= MAX_ADDED && !content.is_empty() {
                better = better.with(&name, content);
                names.push(name);
            }
        }
        if names.len() > known && process == process::id() {
            Cache::global().improve(&receipt, &better.with(LIST, names.join("\0") + "\0"));
        }
    }
}
