//! The folders that a compile's key leaves out: the one in the program's name, which CuPy makes up
//! anew each time, and `JITCACHE_BASEDIR`.

use std::{env, os::unix::ffi::OsStrExt, path::Path};

use jitcache_flow::dependencies::replace;
use memchr::memmem;

use crate::kit::path_of;

/// These stand for the folders in a key and in a stored log. Neither can hold a NUL otherwise.
const SOURCE_MARK: &[u8] = b"\0source/";
const BASE_MARK: &[u8] = b"\0base/";

pub struct Folders<'a> {
    pub name: &'a [u8],
    /// The folder in the name, unless that lies under the base.
    pub source: Option<&'a [u8]>,
    pub base: Option<&'a [u8]>,
}

impl<'a> Folders<'a> {
    pub fn new(name: &'a [u8], base: Option<&'a Path>) -> Self {
        let mut folders =
            Self { name, source: None, base: base.map(|it| it.as_os_str().as_bytes()) };
        // A compiler might tidy any other kind of path, and then we would not know it again.
        let is_plain = |folder: &&[u8]| {
            let mut parts = folder.split(|&byte| byte == b'/');
            parts.next() == Some(b"")
                && !folder.is_empty()
                && parts.all(|part| !matches!(part, b"" | b"." | b".."))
                && !folder.iter().any(|byte| byte.is_ascii_control() || b"\\\"".contains(byte))
        };
        if !folders.is_name_under_base() {
            folders.source = memchr::memrchr(b'/', name).map(|at| &name[..at]).filter(is_plain);
        }
        folders
    }

    /// For a name that is no path.
    pub fn of_base(name: &'a [u8], base: Option<&'a Path>) -> Self {
        Self { source: None, ..Self::new(name, base) }
    }

    pub fn is_name_under_base(&self) -> bool {
        self.base.is_some_and(|base| self.name.starts_with(&[base, b"/"].concat()))
    }

    /// Each folder with its slash, and its mark. One may lie in the other, so the longer is first.
    fn marks(&self) -> Vec<(Vec<u8>, &'static [u8])> {
        let marks = [(self.source, SOURCE_MARK), (self.base, BASE_MARK)].into_iter();
        let mut marks: Vec<_> =
            marks.filter_map(|(folder, mark)| Some(([folder?, b"/"].concat(), mark))).collect();
        marks.sort_by_key(|(folder, _)| usize::MAX - folder.len());
        marks
    }

    /// The name as the key holds it.
    pub fn keyed_name(&self) -> Vec<u8> {
        let marked = |(folder, mark): &(Vec<u8>, &[u8])| {
            Some([mark, self.name.strip_prefix(&folder[..])?].concat())
        };
        self.marks().iter().find_map(marked).unwrap_or_else(|| self.name.to_vec())
    }

    /// The name as a recipe holds it. A temporary folder that is gone gets a fixed name, so that
    /// recording a program again adds nothing.
    pub fn recorded_name(&self) -> Vec<u8> {
        let is_gone = |folder: &&[u8]| {
            path_of(folder).parent() == Some(&env::temp_dir()) && !path_of(folder).exists()
        };
        match self.source.filter(is_gone) {
            Some(folder) => [b"/nonexistent", &self.name[folder.len()..]].concat(),
            None => self.name.to_vec(),
        }
    }

    /// A log as it is stored.
    pub fn hide(&self, log: Vec<u8>) -> Vec<u8> {
        self.marks().iter().fold(log, |log, (folder, mark)| replace(&log, folder, mark))
    }

    /// A stored log as this process's compile would have written it.
    pub fn show(&self, log: &[u8]) -> Vec<u8> {
        self.marks().iter().fold(log.to_vec(), |log, (folder, mark)| replace(&log, mark, folder))
    }
}

/// Whether a cubin or PTX holds `folder`. PTX spells a string as a list of numbers.
pub fn is_in_code(folder: &[u8], code: &[u8]) -> bool {
    let numbers = folder.iter().map(u8::to_string).collect::<Vec<_>>().join(", ");
    [folder, numbers.as_bytes()].iter().any(|spelling| memmem::find(code, spelling).is_some())
}

/// Whether `option` searches `folder` or one above it. A file found that way is the same for every
/// reader, wherever its own folder is.
pub fn is_searched(folder: &[u8], option: &[u8]) -> bool {
    let path = memchr::memchr(b'/', option).map(|at| path_of(&option[at..]));
    path.is_some_and(|path| path_of(folder).starts_with(path) || path.starts_with(path_of(folder)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_absolute_folder_leaves_the_key() {
        for (name, keyed) in [
            ("/tmp/a1/k.cu", "\0source/k.cu"),
            ("/w/src/k.cu", "\0base/src/k.cu"),
            ("/ws/k.cu", "\0source/k.cu"),
            ("/k.cu", "/k.cu"),
            ("src/k.cu", "src/k.cu"),
            ("/tmp/../a/k.cu", "/tmp/../a/k.cu"),
            ("", ""),
        ] {
            let folders = Folders::new(name.as_bytes(), Some(Path::new("/w")));
            assert_eq!(String::from_utf8_lossy(&folders.keyed_name()), keyed);
        }
    }

    #[test]
    fn a_log_names_the_readers_folders() {
        let writer = Folders::new(b"/a/k.cu", Some(Path::new("/a/env")));
        let reader = Folders::new(b"/b/k.cu", Some(Path::new("/c")));
        let stored = writer.hide(b"/a/k.cu(1): /a/env/h.h(2): /ab/h.h\0".to_vec());
        assert_eq!(reader.show(&stored), b"/b/k.cu(1): /c/h.h(2): /ab/h.h\0");
    }
}
