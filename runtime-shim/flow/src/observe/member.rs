//! A process in an observed tree. All its threads append what they do to one log, which the tree's
//! root reads when it has ended.
//!
//! A hook here allocates nothing: a compiler may bring its own allocator, and may call from the child
//! of a `vfork`.

use std::{env, ffi::CStr, mem, os::unix::ffi::OsStrExt, path::Path};

use jitcache_arch::{Address, Call, finish};
use jitcache_drivers::compilers::commands::is_gccs_front_end;
use rustix::fs::access;

use super::{
    event::Event,
    functions::{Function, Kind},
    imports::{self, Scope},
    log::{Action, Log, with_nul},
};
use crate::{dependencies::Access, identity::loaded, process::OnceBox};

static LOG: OnceBox<Log> = OnceBox::new();

fn append(action: Action, mark: u64, text: &[u8]) {
    LOG.get().inspect(|log| log.append(action, mark, text));
}

fn append_path(action: Action, path: &[u8]) {
    LOG.get().inspect(|log| log.append_path(action, path));
}

/// Makes this process a member of the tree whose log is at `log`. Call it before `main`.
pub fn join(log: &Path) {
    let log = LOG.get_or_init(|| Box::new(Log::at(log)));
    if let Err(error) = imports::reach(route, Scope::WithProgram) {
        return append(Action::Opaque, 0, error.to_string().as_bytes());
    }
    log.append_start();
    append_libraries();
    extern "C" fn flush() {
        LOG.get().inspect(|log| log.flush());
    }
    let is_front_end = env::current_exe().is_ok_and(|it| is_gccs_front_end(&it));
    // SAFETY: the shim is never unloaded.
    if is_front_end && unsafe { libc::atexit(flush) } == 0 {
        log.start_buffering();
    }
}

/// Whether all that this process builds is part of a command.
pub(crate) fn is_member() -> bool {
    LOG.get().is_some()
}

fn append_libraries() {
    loaded::each(|object| {
        let path = object.path();
        if path.as_os_str().as_bytes().contains(&b'/') && !imports::is_shim(object) {
            append_path(Action::Path(Access::Read), path.as_os_str().as_bytes());
            append(Action::Library, 0, path.file_name().unwrap_or_default().as_bytes());
        }
    });
}

/// Follows libc's search of `PATH`. An `exec` that will fail starts nothing.
fn append_program(action: Action, name: &[u8], searches: bool) {
    let try_one = |path: &CStr| {
        let is_it = access(path, rustix::fs::Access::EXEC_OK).is_ok();
        append_path(if is_it { action } else { Action::Path(Access::Probe) }, path.to_bytes());
        is_it
    };
    if !searches || name.contains(&b'/') {
        with_nul(&[name], try_one);
        return;
    }
    // SAFETY: the result is null or a C string.
    let folders = unsafe { libc::getenv(c"PATH".as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    let folders = folders.unwrap_or(c"/bin:/usr/bin").to_bytes();
    append(Action::ProgramPath, 0, folders);
    let mut folders = folders.split(|&byte| byte == b':');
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
                append_program(Action::Become, text(0).unwrap_or_default(), searches)
            }
            Kind::Spawn { searches } => {
                append_program(Action::Spawn, text(1).unwrap_or_default(), searches)
            }
            Kind::Shell => append_path(Action::Spawn, b"/bin/sh"),
            // A library that was just opened is not used before a lookup in it.
            Kind::Loader if function.name != "dlopen" => {
                match imports::reach(route, Scope::WithProgram) {
                    Ok(true) => append_libraries(),
                    Ok(false) => {}
                    Err(_) => append(Action::Opaque, 0, b"a library that it loads"),
                }
            }
            _ => {}
        }
        match function.event(&arguments) {
            Some(Event::Path(folder, path, used))
                if folder == libc::AT_FDCWD || path.is_absolute() =>
            {
                append_path(Action::Path(used), path.as_os_str().as_bytes());
            }
            Some(Event::Path(..)) => append(Action::Opaque, 0, function.name.as_bytes()),
            Some(Event::Opaque(name)) => append(Action::Opaque, 0, name.as_bytes()),
            Some(Event::Variable(name)) => append(Action::Variable, 0, name),
            Some(Event::Clock) => append(Action::Clock, 0, b""),
            Some(Event::WorkingFolder) => append(Action::WorkingFolder, 0, b""),
            Some(Event::Program) | None => {}
        }
        *errno = error;
        next
    }
}
