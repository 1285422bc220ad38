//! Builds that read files.
//!
//! While the compiler runs, the shim's file hooks [`observe`] each path that it looks at. The entry
//! lists what was there, and a reader takes the entry only if it finds the same.

mod check;
mod look;
mod macros;
mod observations;
mod scan;
mod trace;

use std::{
    borrow::Cow,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use jitcache_client::Artifact;
use jitcache_proto::{
    Digest,
    limits::MAX_ENTRY,
    v1::{Dependency, dependency::State},
};
use memchr::memmem;
use prost::Message;

pub(crate) use self::{
    check::Checker,
    look::Stamp,
    trace::{Trace, watch},
};
use self::{
    look::{Found, Header},
    macros::Macros,
    trace::Seen,
};
pub use self::{
    observations::Observations,
    trace::{Access, is_watching, observe},
};
use crate::Bypass;

/// The text that a compiler with a preprocessor is given, and where it looks for more.
#[derive(Clone, Default)]
pub struct Sources<'a> {
    /// The source, and the headers that are passed in memory.
    pub texts: Vec<&'a [u8]>,
    /// The options as they stand in the key, and any that the environment adds.
    pub options: Vec<Cow<'a, [u8]>>,
    /// The names of the headers that are passed in memory.
    pub header_names: Vec<&'a [u8]>,
    /// Folders that hold only the driver's own cache and temporary files.
    pub ignored: Vec<PathBuf>,
    /// Folders that the key leaves out.
    pub roots: Vec<Root<'a>>,
}

/// A folder that each process has at a path of its own. Files under it are listed relative to it.
#[derive(Clone)]
pub struct Root<'a> {
    name: &'static str,
    path: &'a Path,
    /// The name that the compiler was given for the source, if that lies in this folder.
    source: Option<&'a Path>,
    may_be_in: MayBeIn<'a>,
}

/// Whether a folder's path may have reached the code. If so, the entry serves only processes with
/// the same path. The flag says whether the build's text asks for the name of a file there, as
/// `__FILE__` does.
pub type MayBeIn<'a> = &'a dyn Fn(&Artifact, bool) -> bool;

const BASE: &str = "base";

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

    /// What follows this folder in `path`.
    fn rest_of<'p>(&self, path: &'p Path) -> Option<&'p [u8]> {
        let rest = bytes_of(path).strip_prefix(bytes_of(self.path))?;
        matches!(rest, [] | [b'/', ..]).then_some(rest)
    }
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
            // No option can hold a NUL, so this stands for nothing else.
            rewritten.extend([&options[done..at], b"\0base"].concat());
            done = at + base.len();
        }
    }
    rewritten.extend(&options[done..]);
    rewritten.into()
}

const SEARCH_FLAGS: [&str; 7] =
    ["-I", "-isystem", "-include", "--include-path", "--include-path=", "--pre-include=", "-I="];

fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

impl Sources<'_> {
    fn all_text(&self) -> impl Iterator<Item = &[u8]> {
        self.texts.iter().copied().chain(self.options.iter().map(|options| &options[..]))
    }

    /// What checks an entry's files for this build, if the build can be cached at all.
    pub(crate) fn checker(&self) -> Result<Checker, Bypass> {
        if let Some(name) = self.all_text().find_map(scan::time_macro) {
            return Err(Bypass::new("time-macro", name));
        }
        Ok(Checker::new(self.roots.iter().map(|root| (root.name, root.path.to_owned())).collect()))
    }

    /// What watches the build, unless its text cannot make it read a file.
    pub(crate) fn trace(&self) -> Option<Trace> {
        let mut includes: Vec<_> =
            self.texts.iter().flat_map(|text| scan::includes(text)).collect();
        if self.options.iter().any(|options| scan::reads_files(options)) {
            includes.push(None);
        }
        if includes.is_empty() {
            return None;
        }
        includes
            .retain(|name| name.as_ref().is_none_or(|it| !self.header_names.contains(&&it[..])));
        // NVRTC asks about the source's name and its folder, and compiles the same either way.
        let sources = self.roots.iter().filter_map(|root| root.source);
        let idle = sources.flat_map(|name| name.ancestors().take(2)).map(Into::into).collect();
        Some(Trace::new(includes, self.ignored.clone(), idle))
    }

    /// The list for an entry, from what its build was seen to look at.
    pub(crate) fn dependencies(
        &self,
        seen: Option<Seen>,
        artifact: Option<&Artifact>,
    ) -> Result<Vec<Dependency>, Bypass> {
        let seen = seen.unwrap_or_default();
        let headers: Vec<_> =
            seen.iter().filter_map(|(path, it)| Some((path, it.header()?))).collect();
        if let Some((path, name)) =
            headers.iter().find_map(|(path, header)| Some((path, header.time_macro?)))
        {
            return Err(Bypass::new("time-macro", format_args!("{name} in {}", path.display())));
        }
        let files: Vec<_> = seen.iter().map(|(path, it)| self.dependency(path, it)).collect();
        let is_pinned = |root: &&Root<'_>| {
            let is_used = root.source.is_some()
                || files.iter().any(|dependency| dependency.root == root.name)
                || artifact.is_some_and(|it| (root.may_be_in)(it, false));
            is_used && self.depends_on_path(root, &headers, artifact)
        };
        let same_root = |root: &Root<'_>| Dependency {
            root: root.name.to_owned(),
            state: State::SameRoot.into(),
            digest: Digest::of(bytes_of(root.path)).to_bytes(),
            ..Dependency::default()
        };
        // These come first, as a reader checks them at no cost.
        let mut list: Vec<_> = self.roots.iter().filter(is_pinned).map(same_root).collect();
        list.extend(files);
        if list.iter().map(Message::encoded_len).sum::<usize>() > MAX_ENTRY / 4 * 3 {
            return Err(Bypass::new("too-many-files", format_args!("{} paths", list.len())));
        }
        Ok(list)
    }

    /// Whether the build might come out otherwise with `root` at another path.
    fn depends_on_path(
        &self,
        root: &Root<'_>,
        headers: &[(&PathBuf, &Header)],
        artifact: Option<&Artifact>,
    ) -> bool {
        let texts: Vec<_> =
            self.all_text().chain(headers.iter().map(|it| &it.1.text[..])).collect();
        // Text that spells the path out leads every reader there, whatever its own root is.
        let path = memmem::Finder::new(bytes_of(root.path));
        if texts.iter().chain(&self.header_names).any(|text| path.find(text).is_some()) {
            return true;
        }
        let asks = if root.source.is_some() {
            let is_inside = |path: &Path| root.name != BASE && root.rest_of(path).is_some();
            let inside = headers.iter().filter(|it| is_inside(it.0)).map(|it| &it.1.text[..]);
            let options = self.options.iter().map(|options| &options[..]);
            let own = self.texts.iter().take(1).copied().chain(options).chain(inside);
            let given = self.all_text().map(|text| Macros::of(&Bytes::copy_from_slice(text)));
            let given: Vec<_> = given.collect();
            let all: Vec<_> = given.iter().chain(headers.iter().map(|it| &it.1.macros)).collect();
            macros::may_ask_name(own, &all)
        } else {
            texts.iter().any(|text| scan::names_files(text))
        };
        artifact.is_none_or(|artifact| (root.may_be_in)(artifact, asks))
    }

    fn dependency(&self, path: &Path, found: &Found) -> Dependency {
        let under = |root: &Root<'_>| Some((root.name, root.rest_of(path)?));
        let innermost = self.roots.iter().filter_map(under).min_by_key(|(_, rest)| rest.len());
        let (root, path) = innermost.unwrap_or(("", bytes_of(path)));
        Dependency {
            root: root.to_owned(),
            path: Bytes::copy_from_slice(path),
            state: found.state().into(),
            digest: found.digest().map(Digest::to_bytes).unwrap_or_default(),
        }
    }
}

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
