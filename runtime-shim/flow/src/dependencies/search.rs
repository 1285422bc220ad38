//! What the shell and the loader would find, so that an entry need not list their whole paths.

use std::{
    cell::OnceCell,
    env,
    ffi::{CStr, OsStr},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use jitcache_proto::{Digest, Hasher};
use rustix::fs::{Access, access};

use super::folders::{Folders, Role};
use crate::{
    environ::{bytes_of, path_of, value_of},
    identity::is_named,
};

pub(crate) const PROGRAMS: &str = "PATH";
pub(crate) const LIBRARIES: &str = "LD_LIBRARY_PATH";
pub(crate) const PRELOADED: &str = "LD_PRELOAD";

/// Answers searches, for as long as one check takes.
#[derive(Default)]
pub(super) struct Searcher {
    loader_cache: OnceCell<Vec<u8>>,
}

impl Searcher {
    /// Stands for what is found as `name` along `variable`.
    pub fn answer(&self, variable: &str, name: &OsStr, folders: &Folders) -> Digest {
        let value = value_of(variable.as_ref());
        let along = value.iter().filter(|it| !it.is_empty()).flat_map(env::split_paths);
        let mut along = along.map(|folder| Path::new(".").join(folder).join(name));
        let found = match variable {
            PROGRAMS => along.find(|it| access(it, Access::EXEC_OK).is_ok() && it.is_file()),
            LIBRARIES => along.find(|it| it.is_file()).or_else(|| self.in_loader_cache(name)),
            _ => return preloaded(value.unwrap_or_default().as_bytes()),
        };
        let folder = found.and_then(|it| it.parent()?.canonicalize().ok()).unwrap_or_default();
        let mut installations = folders.movable().filter(|it| it.role == Role::Installation);
        match installations.find_map(|it| folders.within_real(&it.name, &folder)) {
            Some(rest) => Hasher::default().piece("installation").piece(rest).finish(),
            None => Digest::of(bytes_of(&folder)),
        }
    }

    fn in_loader_cache(&self, name: &OsStr) -> Option<PathBuf> {
        let cache =
            self.loader_cache.get_or_init(|| fs::read("/etc/ld.so.cache").unwrap_or_default());
        listed_in(cache, name.as_bytes()).map(|path| path_of(path).into())
    }
}

/// The first 64-bit library of this name that `ldconfig` has listed. After a header of 48 bytes,
/// each record has 24: flags, and the offsets of a name and of a path.
fn listed_in<'c>(cache: &'c [u8], name: &[u8]) -> Option<&'c [u8]> {
    let cache = &cache[memchr::memmem::find(cache, b"glibc-ld.so.cache1.1")?..];
    let number =
        |from: &[u8], at| Some(u32::from_ne_bytes(*from.get(at..)?.first_chunk()?) as usize);
    let mut records = cache.get(48..)?.chunks_exact(24).take(number(cache, 20)?);
    records.find_map(|record| {
        let rest = cache.get(number(record, 4)?..)?.strip_prefix(name)?;
        (rest.first() == Some(&0) && number(record, 0)? >> 8 != 0).then_some(())?;
        Some(CStr::from_bytes_until_nul(cache.get(number(record, 8)?..)?).ok()?.to_bytes())
    })
}

/// The names of the libraries that every program gets, other than jitcache's own.
fn preloaded(variable: &[u8]) -> Digest {
    let all = [variable, b" ", &fs::read("/etc/ld.so.preload").unwrap_or_default()].concat();
    let names = all.split(|byte| b": \t\n".contains(byte));
    let mut hasher = Hasher::default();
    for name in names.filter(|it| !it.is_empty() && !is_named(path_of(it), &["libjitcache"])) {
        hasher.piece(name);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_cache_gives_the_c_library_that_this_process_has() {
        let loaded = crate::identity::loaded_libraries();
        let ours = loaded.iter().find(|it| it.ends_with("libc.so.6")).unwrap();
        let searcher = Searcher::default();
        assert_eq!(searcher.in_loader_cache("libc.so.6".as_ref()).as_ref(), Some(ours));
        assert_eq!(searcher.in_loader_cache("libc.so".as_ref()), None);
    }
}
