//! Gets the Python package into a program's interpreters, without installing it there.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use crate::{folders, install};

/// Tells the package where libjitcache.so is, and so turns it on.
pub const LIBRARY: &str = "JITCACHE_LIBRARY";

/// Says that PYOPENCL_NO_CACHE is not the user's, so the package may unset it when no daemon answers.
pub const SET_PYOPENCL: &str = "JITCACHE_SET_PYOPENCL";

pub(super) const FOLDER: &str = "jitcache-python";

/// Each file's name and text.
const PACKAGE: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/python-package.rs"));

pub const NOT_REACHED: &str = "python-not-reached";

/// What a summary adds when it has counted a bypass for one of these reasons.
pub const REMEDIES: [(&str, &str); 2] = [
    (
        NOT_REACHED,
        "a Python that ignores or replaces PYTHONPATH ran a framework without the cache; \
         `pip install` jitcache's wheel there, or add to PYTHONPATH instead of replacing it",
    ),
    (
        "unsupported-release",
        "a release of a Python library that jitcache does not know was left alone; \
         `jitcache why` names it, and docs/python.md lists those that it knows",
    ),
];

/// Without a place for the package, the other backends and an installed wheel still work.
pub fn variables(library: &Path) -> Vec<(&'static str, OsString)> {
    let inherited = env::var_os("PYTHONPATH");
    let path = folder(library).and_then(|folder| search_path(&folder, inherited.as_deref()));
    let pyopencl = env::var_os("PYOPENCL_NO_CACHE").is_none().then(|| (SET_PYOPENCL, "1".into()));
    path.map(|path| ("PYTHONPATH", path)).into_iter().chain(pyopencl).collect()
}

/// An empty entry means the working folder, so none may come or go.
fn search_path(folder: &Path, inherited: Option<&OsStr>) -> Option<OsString> {
    let others = inherited.filter(|list| !list.is_empty()).into_iter().flat_map(env::split_paths);
    let others = others.filter(|entry| !entry.ends_with(FOLDER));
    env::join_paths([folder.to_owned()].into_iter().chain(others)).ok()
}

/// An installation's folder, which other users and containers can share, or else the user's own.
fn folder(library: &Path) -> Option<PathBuf> {
    let installed = library.with_file_name(FOLDER);
    if installed.is_dir() {
        return Some(installed);
    }
    folders::candidates("jitcache-shim")
        .filter(|base| install::fits_a_list(base))
        .find_map(|base| write_package(&base).ok())
}

fn write_package(base: &Path) -> io::Result<PathBuf> {
    folders::create_own(base)?;
    let folder = base.join(env!("PYTHON_PACKAGE_HASH")).join(FOLDER);
    for (name, text) in PACKAGE {
        // Cleaners of temporary folders remove single files, and a crash can leave one empty.
        let path = folder.join(name);
        if !fs::metadata(&path).is_ok_and(|found| found.len() == text.len() as u64) {
            let parent = path.parent().unwrap_or(&folder);
            fs::create_dir_all(parent)?;
            let mut file = tempfile::Builder::new().make_in(parent, |it| File::create_new(it))?;
            file.write_all(text.as_bytes())?;
            file.persist(path)?;
        }
    }
    Ok(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_entries_stay_as_they_are() {
        for (inherited, expected) in [
            (None, "/new/jitcache-python"),
            (Some(""), "/new/jitcache-python"),
            (Some("/a::b:"), "/new/jitcache-python:/a::b:"),
            (Some("/old/jitcache-python:/a"), "/new/jitcache-python:/a"),
        ] {
            let path = search_path("/new/jitcache-python".as_ref(), inherited.map(OsStr::new));
            assert_eq!(path.unwrap(), expected);
        }
    }
}
