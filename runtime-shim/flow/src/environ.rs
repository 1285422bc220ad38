//! This process's variables and working folder, and paths as bytes.

use std::{
    env,
    ffi::{CStr, OsStr, OsString},
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use jitcache_drivers::compilers::means_on;

/// In place, since `env::vars_os` would copy every variable for every build.
pub(crate) fn each_variable(mut visit: impl FnMut(&[u8], &[u8])) {
    // SAFETY: this is null, or a list of C strings that ends in a null. Whoever changes the
    // environment must do so while no other thread reads it.
    unsafe {
        let mut next = libc::environ;
        while let Some(&entry) = next.as_ref().filter(|entry| !entry.is_null()) {
            let entry = CStr::from_ptr(entry).to_bytes();
            if let Some(at) = entry.get(1..).and_then(|rest| memchr::memchr(b'=', rest)) {
                visit(&entry[..=at], &entry[at + 2..]);
            }
            next = next.add(1);
        }
    }
}

/// As `getenv`, without passing another tool's hook for that.
pub(crate) fn value_of(wanted: &OsStr) -> Option<OsString> {
    let mut found = None;
    each_variable(|name, value| {
        if name == wanted.as_bytes() && found.is_none() {
            found = Some(OsStr::from_bytes(value).into());
        }
    });
    found
}

/// The working folder as a compiler names it in debug information: `PWD`, if that leads there.
pub(crate) fn working_folder() -> io::Result<PathBuf> {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let named = env::var_os("PWD").map(PathBuf::from);
    let named = named.filter(|it| it.is_absolute() && identity(it) == identity(".".as_ref()));
    named.map_or_else(env::current_dir, Ok)
}

/// Whether the environment comes from somebody with fewer rights, as in a setuid program.
pub(crate) fn is_privileged() -> bool {
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The value of a variable that is set and not empty.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty() && !is_privileged())
}

pub(crate) fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| means_on(value.as_encoded_bytes()))
}

pub(crate) fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub(crate) fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
