//! libc's ways to learn about the world, and what each call of one means.

use std::{
    ffi::{CStr, OsStr, c_int},
    os::unix::ffi::OsStrExt,
};

use super::event::Event;
use crate::dependencies::Access;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// The argument with this index is a path.
    Path(usize, Then),
    /// The argument with this index is a folder's descriptor, and the next is a path.
    At(usize, Then),
    /// It makes something, and leaves its name in the first argument.
    Temporary,
    Variable,
    Clock,
    WorkingFolder,
    Fork,
    /// The first argument names a program, which `searches` looks for in `PATH`.
    Exec {
        searches: bool,
    },
    /// The second argument does.
    Spawn {
        searches: bool,
    },
    /// The first argument is a line for the shell.
    Shell,
    Thread,
    /// A library may have been loaded just before.
    Loader,
    Opaque,
}

/// What says how a path is used.
#[derive(Clone, Copy)]
pub(super) enum Then {
    Always(Access),
    OpenFlags,
    FopenMode,
    /// It makes a folder, unless something is there.
    NewFolder,
    /// The argument with this index may hold `AT_SYMLINK_NOFOLLOW`.
    StatFlags(usize),
}

const FUNCTIONS: &[(&[&str], Kind)] = {
    use self::{Access::*, Kind::*, Then::*};
    &[
        (&["open", "open64", "__open_2", "__open64_2"], Path(0, OpenFlags)),
        (&["openat", "openat64", "__openat_2", "__openat64_2"], At(0, OpenFlags)),
        (&["fopen", "fopen64", "freopen", "freopen64"], Path(0, FopenMode)),
        (&["stat", "stat64", "access", "euidaccess", "eaccess"], Path(0, Always(Probe))),
        (&["__xstat", "__xstat64"], Path(1, Always(Probe))),
        (&["lstat", "lstat64", "readlink", "__readlink_chk"], Path(0, Always(Link))),
        (&["__lxstat", "__lxstat64"], Path(1, Always(Link))),
        (&["readlinkat", "__readlinkat_chk"], At(0, Always(Link))),
        (&["fstatat", "fstatat64", "faccessat"], At(0, StatFlags(3))),
        (&["__fxstatat", "__fxstatat64"], At(1, StatFlags(4))),
        (&["statx"], At(0, StatFlags(2))),
        (&["realpath", "__realpath_chk", "canonicalize_file_name"], Path(0, Always(Resolve))),
        (&["opendir", "scandir", "scandir64"], Path(0, Always(List))),
        (&["creat", "creat64"], Path(0, Always(Create))),
        (&["mkdir"], Path(0, NewFolder)),
        (&["rename"], Path(1, Always(Create))),
        (&["mkstemp", "mkstemps", "mkostemp", "mkostemps", "mkdtemp"], Temporary),
        (&["mkstemp64", "mkstemps64", "mkostemp64", "mkostemps64"], Temporary),
        (&["getenv", "secure_getenv", "__secure_getenv"], Variable),
        (&["localtime", "localtime_r", "gmtime", "gmtime_r", "ctime", "ctime_r"], Clock),
        (&["getcwd", "__getcwd_chk", "get_current_dir_name"], WorkingFolder),
        (&["fork", "vfork"], Fork),
        (&["execv", "execve", "execl", "execle"], Exec { searches: false }),
        (&["execvp", "execvpe", "execlp"], Exec { searches: true }),
        (&["posix_spawn"], Spawn { searches: false }),
        (&["posix_spawnp"], Spawn { searches: true }),
        (&["system", "popen"], Shell),
        (&["pthread_create"], Thread),
        (&["dlsym", "dlvsym", "dlopen"], Loader),
        (&["glob", "glob64", "nftw", "nftw64", "ftw", "ftw64", "fts_open", "wordexp"], Opaque),
        (&["chdir", "fchdir", "connect", "fexecve", "execveat"], Opaque),
    ]
};

#[derive(Clone, Copy)]
pub(super) struct Function {
    pub name: &'static str,
    pub kind: Kind,
}

impl Function {
    pub fn all() -> impl Iterator<Item = Self> {
        FUNCTIONS
            .iter()
            .flat_map(|&(names, kind)| names.iter().map(move |name| Self { name, kind }))
    }

    /// What it returns when it fails.
    pub fn failure(self) -> usize {
        match self.kind {
            Kind::Path(_, Then::FopenMode) => 0,
            _ => usize::MAX,
        }
    }

    /// What a call means. For [`Kind::Temporary`], ask after it has returned.
    ///
    /// # Safety
    /// `arguments` are those of a call of this function, and outlive `'a`.
    pub unsafe fn event<'a>(self, arguments: &[usize; 6]) -> Option<Event<'a>> {
        let text = |at: usize| {
            // SAFETY: used on a path, a mode or a name, which the caller passes as C strings.
            (arguments[at] != 0).then(|| unsafe { CStr::from_ptr(arguments[at] as _) }.to_bytes())
        };
        let (folder, at, then) = match self.kind {
            Kind::Path(at, then) => (libc::AT_FDCWD, at, then),
            Kind::At(at, then) => (arguments[at] as c_int, at + 1, then),
            Kind::Temporary => (libc::AT_FDCWD, 0, Then::Always(Access::Create)),
            Kind::Variable => return text(0).map(Event::Variable),
            Kind::Clock => return Some(Event::Clock),
            Kind::WorkingFolder => return Some(Event::WorkingFolder),
            Kind::Fork | Kind::Spawn { .. } | Kind::Shell => return Some(Event::Program),
            Kind::Opaque => return Some(Event::Opaque(self.name)),
            Kind::Exec { .. } | Kind::Thread | Kind::Loader => return None,
        };
        let has = |at: usize, flags| arguments[at] as c_int & flags == flags;
        let used = match then {
            Then::Always(used) => used,
            Then::StatFlags(at) if has(at, libc::AT_SYMLINK_NOFOLLOW) => Access::Link,
            Then::StatFlags(_) => Access::Probe,
            Then::OpenFlags if has(at + 1, libc::O_TMPFILE) => return None,
            Then::OpenFlags if has(at + 1, libc::O_TRUNC) => Access::Create,
            Then::OpenFlags if has(at + 1, libc::O_CREAT) => Access::Update,
            Then::OpenFlags if has(at + 1, libc::O_PATH) => Access::Probe,
            Then::OpenFlags if has(at + 1, libc::O_DIRECTORY) => Access::List,
            Then::OpenFlags => Access::Read,
            Then::NewFolder => match rustix::fs::lstat(text(at)?) {
                Err(rustix::io::Errno::NOENT) => Access::Create,
                _ => return None,
            },
            Then::FopenMode => match text(at + 1)? {
                [b'w', ..] => Access::Create,
                [b'a', ..] => Access::Update,
                _ => Access::Read,
            },
        };
        let path = text(at).filter(|path| !path.is_empty())?;
        Some(Event::Path(folder, OsStr::from_bytes(path).as_ref(), used))
    }
}
