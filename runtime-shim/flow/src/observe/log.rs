//! The file in which the processes of a tree record what they do.

use std::{
    ffi::{CStr, CString, OsStr},
    io::{self, IoSlice},
    os::unix::ffi::OsStrExt,
    path::Path,
    process,
    sync::Mutex,
};

use rustix::{
    fs::{FileType, Mode, OFlags, Stat, open, stat},
    io::writev,
    process::{Pid, getppid},
};

use super::preprocessed::names_in;
use crate::{
    dependencies::{
        Access,
        search::{LIBRARIES, PROGRAMS},
    },
    environ::value_of,
};

/// What a record says. Its text is a path, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Path(Access),
    /// The text is a name.
    Variable,
    Clock,
    WorkingFolder,
    /// The process has started this program, and its hooks are in place. The mark is its parent.
    Start,
    /// It is about to become this program, or to start it as a child.
    Become,
    Spawn,
    /// The text is the process's arguments, with a NUL between each two.
    Arguments,
    /// The text is the process's `PATH`, or its `LD_LIBRARY_PATH`.
    ProgramPath,
    LibraryPath,
    /// The text is the name of a library that it has loaded.
    Library,
    /// It was given this preprocessed file. The next three tell of an absolute path that is a string
    /// in it, of an included file that can learn its callers' names, and of those names, as lines.
    Preprocessed,
    String,
    Locator,
    Files,
    /// From now on it writes its records in batches, until it has `Flushed` the last.
    Buffering,
    Flushed,
    /// The text is a line for `JITCACHE_LOG`.
    LogLine,
    /// The text says what cannot be followed.
    Opaque,
}

const ACTIONS: [Action; 25] = {
    use self::{Access::*, Action::*};
    [
        Path(Probe),
        Path(Read),
        Path(Update),
        Path(Create),
        Path(Link),
        Path(Resolve),
        Path(List),
        Variable,
        Clock,
        WorkingFolder,
        Start,
        Become,
        Spawn,
        Arguments,
        ProgramPath,
        LibraryPath,
        Library,
        Preprocessed,
        String,
        Locator,
        Files,
        Buffering,
        Flushed,
        LogLine,
        Opaque,
    ]
};

pub(crate) struct Record<'a> {
    pub action: Action,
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
        let (action, process, mark, length) = (next()?, next()?, next()?, next()?);
        let (action, text) = (*ACTIONS.get(action as usize)?, log.split_off(..length as usize)?);
        all.push(Record { action, process, mark, text });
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

pub(super) fn with_nul<T>(pieces: &[&[u8]], action: impl FnOnce(&CStr) -> T) -> Option<T> {
    let mut room = [0; libc::PATH_MAX as usize];
    let mut rest = &mut room[..];
    pieces.iter().try_for_each(|piece| io::Write::write_all(&mut rest, piece)).ok()?;
    CStr::from_bytes_until_nul(&room).ok().map(action)
}

/// A log to append to.
pub(crate) struct Log {
    path: CString,
    /// Only ever tried, since a hook may run in a signal handler.
    buffer: Mutex<Option<Buffer>>,
}

/// Records that one process has yet to write. It never grows, since a hook must not allocate.
struct Buffer {
    process: u32,
    records: Vec<u8>,
}

impl Log {
    pub fn at(path: &Path) -> Self {
        let path = CString::new(path.as_os_str().as_bytes()).unwrap_or_default();
        Self { path, buffer: Mutex::new(None) }
    }

    /// A tree with a process that then ends without [`Self::flush`] is not stored.
    pub fn start_buffering(&self) {
        self.append(Action::Buffering, 0, b"");
        if let Ok(mut buffer) = self.buffer.try_lock() {
            *buffer =
                Some(Buffer { process: process::id(), records: Vec::with_capacity(32 << 10) });
        }
    }

    pub fn flush(&self) {
        let is_ours = |it: &mut Buffer| it.process == process::id();
        if let Some(buffer) = self.buffer.try_lock().ok().and_then(|mut it| it.take_if(is_ours)) {
            self.append_records(&[&buffer.records]);
            self.append(Action::Flushed, 0, b"");
        }
    }

    /// A log that lacks a record would give a wrong entry, so a failure removes it.
    pub fn append_records<const N: usize>(&self, pieces: &[&[u8]; N]) {
        // The process may close or reuse any descriptor that we keep.
        let file =
            open(&self.path, OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC, Mode::empty());
        let size = pieces.iter().map(|piece| piece.len()).sum();
        if file.and_then(|file| writev(file, &pieces.map(IoSlice::new))) != Ok(size) {
            _ = rustix::fs::unlink(&self.path);
        }
    }

    pub fn append(&self, action: Action, mark: u64, text: &[u8]) {
        let code = ACTIONS.iter().position(|it| *it == action).unwrap_or(ACTIONS.len());
        let process = process::id();
        let head = [code as u64, process.into(), mark, text.len() as u64].map(u64::to_ne_bytes);
        let (head, mut buffer) = (head.as_flattened(), self.buffer.try_lock().ok());
        match buffer.as_mut().and_then(|it| it.as_mut()).filter(|it| it.process == process) {
            Some(Buffer { records, .. })
                if matches!(action, Action::Path(_) | Action::Variable)
                    && head.len() + text.len() <= records.capacity() - records.len() =>
            {
                records.extend(head);
                records.extend(text);
            }
            Some(Buffer { records, .. }) => {
                self.append_records(&[records, head, text]);
                records.clear();
            }
            None => self.append_records(&[head, text]),
        }
    }

    pub fn append_path(&self, action: Action, path: &[u8]) {
        self.append(action, mark(OsStr::from_bytes(path).as_ref()), path);
    }

    pub fn append_start(&self) {
        let program = std::env::current_exe().unwrap_or_default();
        self.append(Action::Start, Pid::as_raw(getppid()) as u64, program.as_os_str().as_bytes());
        self.append_path(Action::Path(Access::Read), program.as_os_str().as_bytes());
        let arguments = Vec::from_iter(std::env::args_os());
        self.append(Action::Arguments, 0, arguments.join("\0".as_ref()).as_bytes());
        for (action, name) in [(Action::ProgramPath, PROGRAMS), (Action::LibraryPath, LIBRARIES)] {
            self.append(action, 0, value_of(name.as_ref()).unwrap_or_default().as_bytes());
        }
    }

    /// What this process was given as preprocessed text. nvcc removes those files before its parent
    /// could read them.
    pub fn append_preprocessed(&self) {
        let arguments = Vec::from_iter(std::env::args_os());
        let files =
            arguments.windows(2).filter(|pair| pair[0] != "-o").map(|pair| Path::new(&pair[1]));
        for file in files.filter(|it| it.extension() == Some("ii".as_ref()) && it.is_file()) {
            let Ok(text) = std::fs::read(file) else { continue };
            let names = names_in(&text);
            names.strings.iter().for_each(|it| self.append(Action::String, 0, it));
            names.locators.iter().for_each(|it| self.append(Action::Locator, 0, it));
            self.append(Action::Files, 0, &Vec::from_iter(names.files).join(&b'\n'));
            self.append(Action::Preprocessed, 0, file.as_os_str().as_bytes());
        }
    }
}
