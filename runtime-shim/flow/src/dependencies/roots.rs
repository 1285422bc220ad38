//! Folders that each process has at a path of its own.

use std::{
    borrow::Cow,
    path::{Path, PathBuf},
};

use jitcache_client::Artifact;
use memchr::memmem;

use crate::{
    Compiler,
    environ::{bytes_of, path_of},
};

/// A folder that each process has at a path of its own. Files under it are listed relative to it.
#[derive(Clone)]
pub struct Root<'a> {
    pub(super) name: &'static str,
    pub(super) path: &'a Path,
    /// The name that the compiler was given for the source, if that lies in this folder.
    pub(crate) source: Option<&'a Path>,
    pub(super) may_be_in: MayBeIn<'a>,
}

/// Whether a folder's path may have reached the code. If so, the entry serves only processes with
/// the same path. The flag says whether the build's text asks for the name of a file there, as
/// `__FILE__` does.
pub type MayBeIn<'a> = &'a dyn Fn(&Artifact, bool) -> bool;

pub(super) const BASE: &str = "base";
/// The folder of the compiler's library, as the loader spells it.
pub(super) const COMPILER: &str = "compiler";
/// The folder of the compiler's own cache, where PoCL looks for headers first.
pub(super) const OWN_CACHE: &str = "cache";
/// Listed only when its name has reached the code.
pub(super) const WORKING: &str = "working";

/// Stands for the base in keyed options. No option can hold a NUL.
pub(super) const BASE_MARK: &[u8] = b"\0base";

impl<'a> Root<'a> {
    /// `JITCACHE_BASEDIR`.
    pub fn base(path: &'a Path, may_be_in: MayBeIn<'a>) -> Self {
        Self { name: BASE, path, source: None, may_be_in }
    }

    /// The folder in the name of a source that is passed in memory.
    pub fn of_source(path: &'a Path, may_be_in: MayBeIn<'a>) -> Self {
        Self { name: "source", path, source: None, may_be_in }
    }

    /// Says that the first of the texts goes by the name `source`, which starts with this folder.
    #[must_use]
    pub fn holding(self, source: &'a Path) -> Self {
        Self { source: Some(source), ..self }
    }
}

/// What follows `folder` in `path`.
pub(super) fn rest_of<'p>(folder: &Path, path: &'p [u8]) -> Option<&'p [u8]> {
    path.strip_prefix(bytes_of(folder)).filter(|rest| matches!(rest, [] | [b'/', ..]))
}

/// The folders that a compiler looks into unasked, wherever it is installed.
pub(super) fn of_compiler(compiler: &Compiler) -> Vec<(&'static str, PathBuf)> {
    let cache = compiler.table().own_cache.and_then(|it| (it.folders)().into_iter().next());
    let both = [(COMPILER, compiler.library().parent().map(Into::into)), (OWN_CACHE, cache)];
    let plain = |(name, path): (_, Option<PathBuf>)| {
        let path = path.filter(|path| path.is_absolute())?;
        let end = bytes_of(&path).iter().rposition(|&byte| byte != b'/')?;
        Some((name, path_of(&bytes_of(&path)[..=end]).to_owned()))
    };
    both.into_iter().filter_map(plain).collect()
}

/// `options` as the key holds them: without `base` where it starts a folder to search.
pub fn without_base<'a>(options: &'a [u8], base: Option<&Path>) -> Cow<'a, [u8]> {
    let Some(base) = base.map(bytes_of) else { return options.into() };
    let (mut rewritten, mut done) = (Vec::new(), 0);
    for at in memmem::find_iter(options, base) {
        let before = options[..at].strip_suffix(b"\"").unwrap_or(&options[..at]).trim_ascii_end();
        let flag = before.rsplit(u8::is_ascii_whitespace).next().unwrap_or_default();
        let ends = options.get(at + base.len()).is_none_or(|next| b"/\" \t\n".contains(next));
        if ends && SEARCH_FLAGS.iter().any(|search| search.as_bytes() == flag) {
            rewritten.extend([&options[done..at], BASE_MARK].concat());
            done = at + base.len();
        }
    }
    rewritten.extend(&options[done..]);
    rewritten.into()
}

const SEARCH_FLAGS: [&str; 7] =
    ["-I", "-isystem", "-include", "--include-path", "--include-path=", "--pre-include=", "-I="];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_base_is_left_out_only_where_it_names_a_folder_to_search() {
        for (options, keyed) in [
            ("-I/w/a/inc -O2", "-I\0base/inc -O2"),
            ("-I /w/a -I \"/w/a/b c\"", "-I \0base -I \"\0base/b c\""),
            ("--include-path=/w/a/inc", "--include-path=\0base/inc"),
            ("-I/w/ab -I/x/w/a", "-I/w/ab -I/x/w/a"),
            ("-DDATA=/w/a/file -D-I/w/a", "-DDATA=/w/a/file -D-I/w/a"),
        ] {
            let rewritten = without_base(options.as_bytes(), Some(Path::new("/w/a")));
            assert_eq!(String::from_utf8_lossy(&rewritten), keyed);
        }
    }
}
