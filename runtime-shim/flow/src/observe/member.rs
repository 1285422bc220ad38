//! A process in an observed tree. All its threads append what they do to one log, which the tree's
//! root reads when it has ended.
//!
//! A hook here allocates nothing: a compiler may bring its own allocator, and may call from the child
//! of a `vfork`.

use std::{
    ffi::{CStr, CString, OsStr},
    io::{self, IoSlice},
    mem,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use jitcache_arch::{Address, Call, finish};
use rustix::{
    fs::{Access, FileType, Mode, OFlags, Stat, access, open, stat},
    io::writev,
    process::{Pid, getpid, getppid},
};

use super::{
    Sight, Use,
    functions::{Function, Kind},
    imports::{self, Scope},
};
use crate::{loaded, process::First};

/// What a record says. Its text is a path, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Deed {
    Path(Use),
    /// The text is a name.
    Variable,
    Clock,
    WorkingFolder,
    /// The process has started this program, and its hooks are in place. The mark is its parent.
    Start,
    /// It is about to become this program, or to start it as a child.
    Become,
    Spawn,
    /// The text is a line for the shell, which it is about to start.
    Shell,
    /// The text says what cannot be followed.
    Opaque,
}

const DEEDS: [Deed; 15] = {
    use self::{Deed::*, Use::*};
    [
        Path(Probe),
        Path(Read),
        Path(Update),
        Path(Make),
        Path(Link),
        Path(Resolve),
        Path(List),
        Variable,
        Clock,
        WorkingFolder,
        Start,
        Become,
        Spawn,
        Shell,
        Opaque,
    ]
};

pub(crate) struct Record<'a> {
    pub deed: Deed,
    pub process: u64,
    /// For a path, what [`mark`] gave just before.
    pub mark: u64,
    pub text: &'a [u8],
}

/// The records in a log, or `None` if it is damaged.
pub(crate) fn records(mut log: &[u8]) -> Option<Vec<Record<'_>>> {
    let mut all = Vec::new();
    while !log.is_empty() {
        let mut next = || Some(u64::from_ne_bytes(log.split_off(..8)?.try_into().ok()?));
        let (deed, process, mark, length) = (next()?, next()?, next()?, next()?);
        let (deed, text) = (*DEEDS.get(deed as usize)?, log.split_off(..length as usize)?);
        all.push(Record { deed, process, mark, text });
    }
    Some(all)
}

/// 0 if nothing is at `path`. Otherwise it changes when a file there does.
pub(crate) fn mark(path: &Path) -> u64 {
    let of = |it: Stat| match FileType::from_raw_mode(it.st_mode) {
        FileType::RegularFile => {
            (it.st_ctime as u64 * 1_000_000_000).wrapping_add(it.st_ctime_nsec)
                ^ it.st_ino.rotate_right(20)
        }
        _ => it.st_ino,
    };
    with_nul(&[path.as_os_str().as_bytes()], |path| stat(path).map_or(0, |it| of(it) | 1 << 63))
        .unwrap_or(0)
}

fn with_nul<T>(pieces: &[&[u8]], action: impl FnOnce(&CStr) -> T) -> Option<T> {
    let mut room = [0; libc::PATH_MAX as usize];
    let mut rest = &mut room[..];
    pieces.iter().try_for_each(|piece| io::Write::write_all(&mut rest, piece)).ok()?;
    CStr::from_bytes_until_nul(&room).ok().map(action)
}

/// A log to append to.
pub(crate) struct Log(CString);

static LOG: First<Log> = First::new();

impl Log {
    pub fn at(path: &Path) -> Self {
        Self(CString::new(path.as_os_str().as_bytes()).unwrap_or_default())
    }

    /// A log that lacks a record would give a wrong entry, so a failure removes it.
    pub fn append_records<const N: usize>(&self, pieces: &[&[u8]; N]) {
        // The process may close or reuse any descriptor that we keep.
        let file = open(&self.0, OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC, Mode::empty());
        let size = pieces.iter().map(|piece| piece.len()).sum();
        if file.and_then(|file| writev(file, &pieces.map(IoSlice::new))) != Ok(size) {
            _ = rustix::fs::unlink(&self.0);
        }
    }

    pub fn append(&self, deed: Deed, mark: u64, text: &[u8]) {
        let code = DEEDS.iter().position(|it| *it == deed).unwrap_or(DEEDS.len());
        let head = [code as u64, Pid::as_raw(Some(getpid())) as u64, mark, text.len() as u64];
        self.append_records(&[head.map(u64::to_ne_bytes).as_flattened(), text]);
    }

    pub fn append_path(&self, deed: Deed, path: &[u8]) {
        self.append(deed, mark(OsStr::from_bytes(path).as_ref()), path);
    }

    pub fn append_start(&self) {
        let program = std::env::current_exe().unwrap_or_default();
        self.append(Deed::Start, Pid::as_raw(getppid()) as u64, program.as_os_str().as_bytes());
        self.append_path(Deed::Path(Use::Read), program.as_os_str().as_bytes());
    }
}

fn append(deed: Deed, mark: u64, text: &[u8]) {
    LOG.get().inspect(|log| log.append(deed, mark, text));
}

fn append_path(deed: Deed, path: &[u8]) {
    LOG.get().inspect(|log| log.append_path(deed, path));
}

/// Makes this process a member of the tree whose log is at `log`. Call it before `main`.
pub fn join(log: &Path) {
    let log = LOG.get_or_init(|| Log::at(log));
    if let Err(error) = imports::reach(route, Scope::WithProgram) {
        return append(Deed::Opaque, 0, error.to_string().as_bytes());
    }
    log.append_start();
    append_libraries();
}

/// Whether all that this process builds is part of a command.
pub(crate) fn is_member() -> bool {
    LOG.get().is_some()
}

/// Each library, and the places in which the loader would find another of its name first.
fn append_libraries() {
    let searched = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    loaded::each(|object| {
        let path = object.path();
        if path.as_os_str().as_bytes().contains(&b'/') && !imports::is_shim(object) {
            append_path(Deed::Path(Use::Read), path.as_os_str().as_bytes());
            for folder in std::env::split_paths(&searched).filter(|_| !searched.is_empty()) {
                let rival = folder.join(path.file_name().unwrap_or_default());
                append_path(Deed::Path(Use::Probe), rival.as_os_str().as_bytes());
            }
        }
    });
}

/// Follows libc's search of `PATH`. An `exec` that will fail starts nothing.
fn append_program(deed: Deed, name: &[u8], searches: bool) {
    let try_one = |path: &CStr| {
        let is_it = access(path, Access::EXEC_OK).is_ok();
        append_path(if is_it { deed } else { Deed::Path(Use::Probe) }, path.to_bytes());
        is_it
    };
    if !searches || name.contains(&b'/') {
        with_nul(&[name], try_one);
        return;
    }
    append(Deed::Variable, 0, b"PATH");
    // SAFETY: the result is null or a C string.
    let folders = unsafe { libc::getenv(c"PATH".as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    let mut folders = folders.unwrap_or(c"/bin:/usr/bin").to_bytes().split(|&byte| byte == b':');
    folders.any(|it| {
        with_nul(&[if it.is_empty() { b"." } else { it }, b"/", name], try_one) == Some(true)
    });
}

fn route(function: Function, real: Address, call: &mut Call) -> Address {
    // SAFETY: it points to this thread's `errno`. The arguments are a caller's for this function.
    unsafe {
        let (errno, arguments) = (libc::__errno_location(), call.arguments);
        let (mut error, mut next) = (*errno, real);
        let text =
            |at: usize| (arguments[at] != 0).then(|| CStr::from_ptr(arguments[at] as _).to_bytes());
        match function.kind {
            Kind::Temporary => {
                let make: extern "C" fn(usize, usize, usize) -> usize = mem::transmute(real);
                next = finish(call, make(arguments[0], arguments[1], arguments[2]));
                error = *errno;
            }
            Kind::Exec { searches } => {
                append_program(Deed::Become, text(0).unwrap_or_default(), searches)
            }
            Kind::Spawn { searches } => {
                append_program(Deed::Spawn, text(1).unwrap_or_default(), searches)
            }
            Kind::Shell => text(0).into_iter().for_each(|line| append(Deed::Shell, 0, line)),
            // A library that was just opened is not used before a lookup in it.
            Kind::Loader if function.name != "dlopen" => {
                match imports::reach(route, Scope::WithProgram) {
                    Ok(true) => append_libraries(),
                    Ok(false) => {}
                    Err(_) => append(Deed::Opaque, 0, b"a library that it loads"),
                }
            }
            _ => {}
        }
        match function.sight(&arguments) {
            Some(Sight::Path(folder, path, used))
                if folder == libc::AT_FDCWD || path.is_absolute() =>
            {
                append_path(Deed::Path(used), path.as_os_str().as_bytes());
            }
            Some(Sight::Path(..)) => append(Deed::Opaque, 0, function.name.as_bytes()),
            Some(Sight::Opaque(name)) => append(Deed::Opaque, 0, name.as_bytes()),
            Some(Sight::Variable(name)) => append(Deed::Variable, 0, name),
            Some(Sight::Clock) => append(Deed::Clock, 0, b""),
            Some(Sight::WorkingFolder) => append(Deed::WorkingFolder, 0, b""),
            Some(Sight::Program) | None => {}
        }
        *errno = error;
        next
    }
}
