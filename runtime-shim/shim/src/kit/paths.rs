//! Paths as C APIs pass them.

use std::{
    ffi::{CStr, OsStr},
    fs,
    os::unix::ffi::OsStrExt,
    path::Path,
};

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The content of a regular file. Reading a pipe would take its bytes from the driver.
pub fn read_file(path: &CStr) -> Option<Vec<u8>> {
    let path = path_of(path.to_bytes());
    path.is_file().then(|| fs::read(path).ok())?
}
