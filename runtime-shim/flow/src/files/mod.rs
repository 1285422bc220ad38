//! The inputs of a build that are not in its key: files, variables and the clock.
//!
//! A real build is [observed](Observations). Its entry lists what it found, and a reader takes the
//! entry only if it finds the same.

mod check;
mod clock;
mod list;
mod look;
mod macros;
mod observations;
mod origin;
mod packed;
mod roots;
mod scan;
mod trace;
pub mod tree;

use std::{
    borrow::Cow,
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

pub(crate) use self::{
    check::Checker,
    roots::working_folder,
    trace::{Trace, watch},
};
pub use self::{
    observations::Observations,
    packed::unpack,
    roots::{MayBeIn, Root, without_base},
    scan::replace,
};
pub use crate::observe::is_observed;

/// The text that a compiler with a preprocessor is given, and where it looks for more.
#[derive(Clone, Default)]
pub struct Sources<'a> {
    /// The source, and the headers that are passed in memory.
    pub texts: Vec<&'a [u8]>,
    /// The options as they stand in the key, and any that the environment adds.
    pub options: Vec<Cow<'a, [u8]>>,
    /// The names of the headers that are passed in memory.
    pub header_names: Vec<&'a [u8]>,
    /// Folders in which the caller knows that nothing is an input.
    pub ignored: Vec<PathBuf>,
    /// Folders that the key leaves out.
    pub roots: Vec<Root<'a>>,
}

impl Sources<'_> {
    fn all_text(&self) -> impl Iterator<Item = &[u8]> {
        self.texts.iter().copied().chain(self.options.iter().map(|options| &options[..]))
    }
}

fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
