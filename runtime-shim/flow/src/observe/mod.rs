//! Sees what a compiler asks of libc while it builds.
//!
//! Nothing is interposed. Before a process's first real build, the loaded libraries' own slots for
//! libc's file functions are pointed at our trampolines. So a process that never builds pays nothing,
//! and the hooks reach a compiler however it or the shim was loaded.

mod functions;
mod imports;
pub(crate) mod member;
mod threads;

use std::{os::fd::RawFd, path::Path};

pub use self::threads::is_observed;
pub(crate) use self::threads::watch;

/// Something that a build is about to do.
#[derive(Clone, Copy)]
pub(crate) enum Sight<'a> {
    /// The path is relative to the folder, as in `openat`.
    Path(RawFd, &'a Path, Use),
    Variable(&'a [u8]),
    /// It turns a time into a date or a text.
    Clock,
    WorkingFolder,
    /// It starts a process.
    Program,
    /// It calls a function whose reads cannot be followed.
    Opaque(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    Probe,
    Read,
    /// It opens a file that it makes if there is none.
    Update,
    /// Whatever is there from now on is the build's own work.
    Make,
    /// It asks about the path without following a link.
    Link,
    Resolve,
    List,
}

/// Takes note of a build's sights, on any of its threads.
pub(crate) trait Witness: Send {
    /// `caller` is where the call comes from. Returns whether to tell the build that the path does
    /// not exist.
    fn see(&mut self, sight: Sight<'_>, caller: usize) -> bool;
}
