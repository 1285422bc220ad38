//! The folders that a command was given, which another caller has at other paths.

use std::{
    fs,
    path::{Path, PathBuf},
};

use memchr::memmem;

use super::roots::{WORKING, rest_of};
use crate::environ::{bytes_of, path_of, working_folder};

/// How a command comes to look into a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It looks there for the names that its texts and options hold.
    Searched,
    /// It is installed there, and may look anywhere inside.
    Installation,
    /// It does not. Only the name may count.
    Named,
}

#[derive(Clone, Debug)]
pub struct Folder {
    /// The same for every caller, such as `source folder`. An entry lists paths relative to it.
    pub name: String,
    pub path: PathBuf,
    pub role: Role,
}

/// Each folder as the command spells it, and as `real NAME` with its links followed.
#[derive(Clone, Debug, Default)]
pub struct Folders(Vec<Folder>);

/// Where compilers look unasked.
pub(super) const SYSTEM: [&str; 9] = [
    "/bin",
    "/etc",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/include",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/include",
];

pub(super) fn real_name(name: &str) -> String {
    format!("real {}", name.trim_start_matches("real "))
}

/// Whether a shell, make and every compiler take this byte of a name as it is.
pub fn is_plain(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-+@".contains(byte) || !byte.is_ascii()
}

impl Folders {
    /// Has the working folder.
    pub fn new() -> Self {
        let mut folders = Self::default();
        folders.add(WORKING, &working_folder().unwrap_or_default(), Role::Named);
        folders
    }

    /// Whether a command would do the same with this folder at another such path.
    pub fn is_movable(path: &Path) -> bool {
        let is_sound = |path: &Path| {
            let bytes = bytes_of(path);
            matches!(bytes, [b'/', .., last] if !b"/ ".contains(last))
                && bytes.iter().all(|byte| is_plain(byte) || b"/ ".contains(byte))
                && ["//", " /", " -"].iter().all(|it| memmem::find(bytes, it.as_bytes()).is_none())
                && !SYSTEM.iter().any(|it| path.starts_with(it) || Path::new(it).starts_with(path))
        };
        is_sound(path) && fs::canonicalize(path).ok().is_none_or(|real| is_sound(&real))
    }

    pub fn add(&mut self, name: &str, path: &Path, role: Role) {
        let real = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        self.0.push(Folder { name: name.to_owned(), path: path.into(), role });
        self.0.push(Folder { name: real_name(name), path: real, role: Role::Named });
    }

    pub fn all(&self) -> &[Folder] {
        &self.0
    }

    pub fn get(&self, name: &str) -> Option<&Path> {
        self.0.iter().find(|folder| folder.name == name).map(|folder| &*folder.path)
    }

    /// Those that stay out of the key.
    pub fn movable(&self) -> impl Iterator<Item = &Folder> {
        self.0.iter().filter(|folder| folder.role != Role::Named)
    }

    /// What follows the real path of the folder `name` in `path`, if that lies there.
    pub(super) fn within_real<'p>(&self, name: &str, path: &'p Path) -> Option<&'p [u8]> {
        rest_of(self.get(&real_name(name))?, bytes_of(path))
    }

    /// The folder from which `path` starts, where it is listed under `root`.
    pub(super) fn start_of<'r>(root: &'r str, path: &[u8]) -> &'r str {
        if root.is_empty() && path_of(path).is_relative() { WORKING } else { root }
    }

    /// An option as a key holds it.
    pub fn hide(&self, text: &[u8]) -> Vec<u8> {
        let marks = self.movable().map(|it| (bytes_of(&it.path).to_vec(), mark(&it.name)));
        replace_paths(text, marks.collect())
    }

    /// A stored text with this caller's paths, each as `spell` writes it. `None` if it names a
    /// folder that is not among these.
    pub fn show(&self, text: &[u8], spell: impl Fn(&[u8]) -> Vec<u8>) -> Option<Vec<u8>> {
        let mut shown = Vec::new();
        for (index, piece) in text.split(|&byte| byte == 0).enumerate() {
            match index % 2 {
                0 => shown.extend(piece),
                _ => shown.extend(spell(bytes_of(self.get(str::from_utf8(piece).ok()?)?))),
            }
        }
        Some(shown)
    }
}

/// Stands for a folder in a text, which holds no other NUL.
pub fn mark(name: &str) -> Vec<u8> {
    format!("\0{name}\0").into_bytes()
}

/// Where `text` has `path`, or a path inside it. An option's name may stand before it.
pub fn occurrences<'t>(text: &'t [u8], path: &'t [u8]) -> impl Iterator<Item = usize> + 't {
    memmem::find_iter(text, path).filter(move |&at| {
        let is_in_path = |byte: &&u8| is_plain(byte) || **byte == b'/';
        let before = &text[at - text[..at].iter().rev().take_while(is_in_path).count()..at];
        let is_option = before.starts_with(b"-") && !before.contains(&b'/');
        // A colour ends like `[01m` or `[K`.
        let is_colour = text[..at - before.len()].ends_with(b"\x1b[") && !before.contains(&b'/');
        (before.is_empty() || is_option || is_colour)
            && !text.get(at + path.len()).is_some_and(is_plain)
    })
}

/// `text` with each of `paths` replaced by its partner. The longest that starts at a place counts.
pub(super) fn replace_paths(text: &[u8], paths: Vec<(Vec<u8>, Vec<u8>)>) -> Vec<u8> {
    let mut found = Vec::new();
    for (path, new) in &paths {
        found.extend(occurrences(text, path).map(|at| (at, at + path.len(), new)));
    }
    found.sort_by_key(|&(start, end, _)| (start, usize::MAX - end));
    let (mut replaced, mut done) = (Vec::new(), 0);
    for (start, end, new) in found {
        if start >= done {
            replaced.extend(text[done..start].iter().chain(new));
            done = end;
        }
    }
    replaced.extend(&text[done..]);
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_leaves_a_text_only_where_a_path_starts_with_it() {
        let mut folders = Folders::default();
        folders.add("a", "/w".as_ref(), Role::Searched);
        folders.add("b", "/w/x y".as_ref(), Role::Searched);
        for (text, hidden) in [
            ("-I/w -isystem /w/inc", "-I<a> -isystem <a>/inc"),
            ("\"/w/x y/k.cu\",/w/x z", "\"<b>/k.cu\",<a>/x z"),
            ("/ws /w.d /v/w a/w -I/v/w", "/ws /w.d /v/w a/w -I/v/w"),
            ("\x1b[01m\x1b[K/w/k.cu:1", "\x1b[01m\x1b[K<a>/k.cu:1"),
        ] {
            let stored = folders.hide(text.as_bytes());
            assert_eq!(stored, hidden.replace(['<', '>'], "\0").as_bytes(), "{text}");
            assert_eq!(folders.show(&stored, <[u8]>::to_vec).unwrap(), text.as_bytes());
        }
        assert_eq!(folders.show(b"\0c\0", <[u8]>::to_vec), None);
    }

    #[test]
    fn a_folder_stays_in_the_key_if_a_shell_or_the_compiler_may_know_better() {
        for path in ["/w", "/w/job 1/src", "/home/jürgen/a-1.0+b", "/usr/local/src/app"] {
            assert!(Folders::is_movable(path.as_ref()), "{path}");
        }
        for path in ["", "w", "/", "/usr", "/usr/include/x", "/w/$A", "/w,/v", "/w//v", "/w/~"] {
            assert!(!Folders::is_movable(path.as_ref()), "{path}");
        }
    }
}
