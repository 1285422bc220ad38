//! What the hooks see.

use std::{os::fd::RawFd, path::Path};

use crate::dependencies::Access;

/// Something that a build is about to do.
#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// The path is relative to the folder, as in `openat`.
    Path(RawFd, &'a Path, Access),
    Variable(&'a [u8]),
    /// It turns a time into a date or a text.
    Clock,
    WorkingFolder,
    /// It starts a process.
    Program,
    /// It calls a function whose reads cannot be followed.
    Opaque(&'static str),
}
