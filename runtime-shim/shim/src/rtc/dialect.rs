//! All that sets one run-time compiler apart from the other.

use std::{
    borrow::Cow,
    ffi::CStr,
    path::{Path, PathBuf},
};

use jitcache_drivers::{compilers::Table, ffi::Status};
use jitcache_flow::Bypass;

use crate::preload::Hook;

/// The application's options, then those from the environment.
pub type Options<'a> = [Cow<'a, [u8]>];

pub struct Dialect {
    /// As in the key.
    pub backend: &'static str,
    /// How the names of its functions start.
    pub prefix: &'static str,
    /// The names that its library may have.
    pub libraries: &'static [&'static str],
    pub table: &'static Table,
    pub hooks: &'static [&'static Hook],
    /// Functions that a hit does not concern, by how their names go on after the prefix.
    pub unaffected: &'static [&'static str],
    /// The further files of its identity, for the library and its release.
    pub parts: fn(&Path, &str) -> Vec<PathBuf>,
    /// How the names end of the variables that hold options.
    pub options_in: &'static str,
    pub refuse: fn(&Options<'_>) -> Result<(), Bypass>,
    /// The GPU that it builds for, if the options do not say.
    pub device: fn(&Options<'_>) -> Result<Option<String>, Bypass>,
    /// Whether the output holds the full paths of its files.
    pub keeps_paths: fn(&Options<'_>) -> bool,
    /// Whether a program's name is a path, beside which it looks for headers.
    pub name_is_path: bool,
    /// The option that keeps a release from asking a cache of its own.
    pub uncached: fn(&str) -> Option<&'static CStr>,
    /// How it refuses a name expression after a compile, if it does.
    pub too_late: Option<Status>,
    /// An option without which the probe would need a device.
    pub probe_option: Option<&'static CStr>,
}
