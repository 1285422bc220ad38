//! Records the paths that a compiler looks at, on the thread that called it.
//!
//! Each path is examined just before the compiler gets to it, and again after the build. If both
//! agree, that is what the compiler saw.

use std::{
    cell::Cell,
    collections::BTreeMap,
    env,
    ffi::{CStr, OsStr, OsString},
    fs,
    os::{fd::RawFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    ptr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{
    bytes_of,
    look::{Found, look},
};
use crate::Bypass;

/// What a compiler is about to do with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// `stat` or `access`.
    Probe,
    Read,
    Write,
}

/// The paths that a build depends on, in a fixed order.
pub(crate) type Seen = Vec<(PathBuf, Found)>;

pub(crate) struct Trace {
    /// What the source includes from disk. `None` is a computed name.
    includes: Vec<Option<Vec<u8>>>,
    ignored: Vec<PathBuf>,
    /// Paths that count only if they are opened.
    idle: Vec<OsString>,
    /// By spelling: as paths, `a/./b` and `a/b/` would equal `a/b`. `None` is a file that the
    /// build made itself.
    paths: BTreeMap<OsString, Option<Found>>,
    /// Whether the preprocessor was seen at work. A driver's own cache, or a compiler that our
    /// hooks do not reach, leaves an empty list that proves nothing.
    is_proven: bool,
    problem: Option<Bypass>,
    directory: Option<PathBuf>,
}

/// Traces under way, so that the hooks of other processes need not touch thread-local storage.
static ACTIVE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// A plain pointer has no destructor, so this works in `atexit` handlers too.
    static CURRENT: Cell<*mut Trace> = const { Cell::new(ptr::null_mut()) };
}

/// Makes a trace current until dropped.
struct Current(*mut Trace);

impl Current {
    fn set(trace: *mut Trace) -> Self {
        ACTIVE.fetch_add(1, Relaxed);
        Self(CURRENT.replace(trace))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        CURRENT.set(self.0);
        ACTIVE.fetch_sub(1, Relaxed);
    }
}

/// Runs `build`, recording into `trace` if there is one.
pub(crate) fn watch<T>(mut trace: Option<Trace>, build: impl FnOnce() -> T) -> (T, Option<Trace>) {
    let current = trace.as_mut().map(|trace| Current::set(trace));
    let output = build();
    drop(current);
    (output, trace)
}

/// Whether any thread is in a traced build. One load, and safe in a signal handler.
#[inline]
pub fn is_watching() -> bool {
    ACTIVE.load(Relaxed) != 0
}

/// Notes that this thread is about to use `path`, relative to `folder` as in `openat`.
pub fn observe(folder: RawFd, path: &CStr, access: Access) {
    // Our own look at the path comes through the same hooks, and must not be recorded.
    let paused = Current::set(ptr::null_mut());
    // SAFETY: `watch` keeps the trace alive and untouched while it is current on this thread.
    if let Some(trace) = unsafe { paused.0.as_mut() } {
        trace.note(folder, Path::new(OsStr::from_bytes(path.to_bytes())), access);
    }
}

fn unknown(detail: impl std::fmt::Display) -> Bypass {
    Bypass::new("files-unknown", detail)
}

impl Trace {
    pub(super) fn new(
        includes: Vec<Option<Vec<u8>>>,
        ignored: Vec<PathBuf>,
        idle: Vec<OsString>,
    ) -> Self {
        Self {
            is_proven: includes.is_empty(),
            includes,
            ignored,
            idle,
            paths: BTreeMap::new(),
            problem: None,
            directory: env::current_dir().ok(),
        }
    }

    fn note(&mut self, folder: RawFd, path: &Path, access: Access) {
        if path.as_os_str().is_empty() {
            return;
        }
        if path.is_relative() && folder != libc::AT_FDCWD {
            match fs::read_link(format!("/proc/self/fd/{folder}")) {
                Ok(folder) => self.note(libc::AT_FDCWD, &folder.join(path), access),
                Err(error) => self.problem = Some(unknown(error)),
            }
            return;
        }
        let is_header = self.is_header(path);
        // Clang starts its search for headers by probing ".", whether or not it goes on to need one.
        self.is_proven |= (is_header && access != Access::Write) || path.as_os_str() == ".";
        let is_idle = access == Access::Probe && self.idle.iter().any(|it| it == path.as_os_str());
        if is_idle || self.is_ignored(path, is_header) {
            return;
        }
        let found = match (self.paths.get(path.as_os_str()), access) {
            (None | Some(Some(Found::Absent)), Access::Write) => None,
            (None, _) | (Some(Some(Found::File)), Access::Read) => {
                match look(path, access == Access::Read) {
                    Ok(found) => Some(found),
                    Err(error) => {
                        self.problem = Some(unknown(format_args!("{}: {error}", path.display())));
                        return;
                    }
                }
            }
            (Some(_), _) => return,
        };
        self.paths.insert(path.into(), found);
    }

    fn is_header(&self, path: &Path) -> bool {
        let is_named = |name: &Vec<u8>| bytes_of(path).ends_with(name);
        let suffixes = ["h", "hh", "hpp", "cuh", "cl", "clh", "inc", "inl"];
        self.includes.iter().flatten().any(is_named)
            || path.extension().is_some_and(|suffix| suffixes.iter().any(|it| suffix == *it))
    }

    fn is_ignored(&self, path: &Path, is_header: bool) -> bool {
        let is_within = |folder: &Path| {
            path.strip_prefix(folder).is_ok_and(|rest| !rest.iter().any(|part| part == ".."))
        };
        let is_kernels = is_within(Path::new("/proc")) || is_within(Path::new("/sys"));
        // Clang compares $PWD with "." to learn its folder's name.
        (is_kernels && !is_header)
            || self.ignored.iter().any(|folder| is_within(folder))
            || (path.is_absolute() && self.is_working_folder(path))
    }

    fn is_working_folder(&self, path: &Path) -> bool {
        self.directory.as_deref() == Some(path) || env::var_os("PWD").is_some_and(|it| it == path)
    }

    /// What the build depends on, if that is certain.
    pub fn finish(self) -> Result<Seen, Bypass> {
        if let Some(problem) = self.problem {
            return Err(problem);
        }
        if !self.is_proven {
            return Err(unknown(
                "the source includes files, and the compiler was seen to open none",
            ));
        }
        let changed = |path: &Path| Bypass::new("files-changed", path.display());
        if env::current_dir().ok() != self.directory {
            return Err(changed(Path::new("the working folder")));
        }
        let mut seen = Seen::new();
        for (path, found) in self.paths {
            let path = PathBuf::from(path);
            let Some(found) = found.filter(|found| *found != Found::Device) else { continue };
            if !look(&path, found.digest().is_some()).is_ok_and(|now| now.is_same(&found)) {
                return Err(changed(&path));
            }
            seen.push((path, found));
        }
        Ok(seen)
    }
}
