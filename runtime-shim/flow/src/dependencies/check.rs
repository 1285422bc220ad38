//! Whether an entry's inputs are still as its build found them.

use std::{
    path::{Path, PathBuf},
    slice,
};

use jitcache_proto::{
    Digest, Key,
    v1::{Dependency, dependency::State},
};

use super::{
    Root,
    look::{self, Found, Identity, PathQuery, look, same_files},
    packed,
    roots::{self, WORKING},
};
use crate::{
    Compiler,
    environ::{bytes_of, path_of, value_of, working_folder},
    identity::{hashes::Note, stamp::Stamp, variables::salted},
};

/// What one build's lists mean in this process.
pub(crate) struct Checker {
    pub key: Key,
    pub compiler: Option<Compiler>,
    /// The roots that the backend names, and those of the compiler.
    pub(super) declared: Vec<(&'static str, PathBuf)>,
    pub(super) inferred: Vec<(&'static str, PathBuf)>,
    /// A command is a new process each time, so what it has hashed is noted for the next.
    pub is_command: bool,
}

/// What a check has found so far.
struct Seen<'a> {
    /// The files that remain, if a note vouches for them.
    noted: Option<slice::Iter<'a, Stamp>>,
    digest_size: usize,
    identities: Vec<(Vec<u8>, State, Option<Identity>)>,
    contents: Vec<[u8; 32]>,
    gaps: Gaps,
}

/// A search for headers tries many names in each folder that is not there.
#[derive(Default)]
struct Gaps {
    /// The last folders that were found to be missing and to be there, each with its final slash.
    missing: Option<Vec<u8>>,
    present: Vec<u8>,
}

impl Gaps {
    fn is_absent(&mut self, path: &[u8]) -> bool {
        let is_absent = |path| matches!(look(path_of(path), false), Ok(Found::Absent));
        if self.missing.as_ref().is_some_and(|folder| path.starts_with(folder)) {
            return true;
        }
        for folder in memchr::memrchr_iter(b'/', path).map(|at| &path[..=at]) {
            if self.present.starts_with(folder) || !is_absent(folder) {
                self.present = folder.into();
                break;
            }
            self.missing = Some(folder.into());
        }
        self.missing.as_ref().is_some_and(|folder| path.starts_with(folder)) || is_absent(path)
    }
}

impl Checker {
    pub fn new(key: Key, compiler: Option<Compiler>, roots: &[Root<'_>]) -> Self {
        let declared = roots.iter().map(|root| (root.name, root.path.to_owned())).collect();
        let inferred = compiler.as_ref().map(roots::of_compiler).unwrap_or_default();
        Self { key, compiler, declared, inferred, is_command: false }
    }

    /// The first difference, for people.
    pub fn check(&self, dependencies: &[Dependency]) -> Result<(), String> {
        let packed = dependencies.first().filter(|_| dependencies.len() == 1);
        let unpacked = packed.and_then(|it| Some((packed::unpack(it)?, &it.digest)));
        let dependencies = unpacked.as_ref().map_or(dependencies, |it| &it.0);
        let whole = unpacked.as_ref().map(|it| &it.1[..]);
        let stamps = self.is_command.then(|| self.stamps(dependencies)).flatten();
        let note = stamps.as_ref().and_then(|stamps| {
            let files = dependencies.iter().filter(|it| it.state() == State::Content);
            Note::of(files.map(|it| &it.digest[..]).chain(whole), stamps)
        });
        let noted = stamps.as_ref().filter(|_| note.as_ref().is_some_and(Note::exists));
        let mut seen = Seen {
            noted: noted.map(|stamps| stamps.iter()),
            digest_size: if whole.is_some() { packed::KEPT } else { size_of::<Digest>() },
            identities: Vec::new(),
            contents: Vec::new(),
            gaps: Gaps::default(),
        };
        dependencies.iter().try_for_each(|it| self.check_one(it, &mut seen))?;
        if noted.is_none() {
            if whole.is_some_and(|whole| packed::of_contents(seen.contents).0 != whole) {
                return Err("one of the files changed".to_owned());
            }
            note.filter(|_| self.stamps(dependencies) == stamps).inspect(|note| note.write());
        }
        // The build that a hit spares would have read them.
        if let Some(compiler) = &self.compiler {
            let variables = dependencies.iter().filter(|it| it.state() == State::Variable);
            variables.for_each(|it| compiler.variables().remember(path_of(&it.path).as_os_str()));
        }
        Ok(())
    }

    /// Those of the files that were read, if each is there.
    fn stamps(&self, dependencies: &[Dependency]) -> Option<Vec<Stamp>> {
        let stamp = |file: &Dependency| {
            let path = [bytes_of(&self.root(&file.root)?), &file.path].concat();
            // The kernel's files change without a sign.
            let is_kernels = path.starts_with(b"/proc/") || path.starts_with(b"/sys/");
            Some(Stamp::of(&path_of(&path).metadata().ok().filter(|_| !is_kernels)?))
        };
        dependencies.iter().filter(|it| it.state() == State::Content).map(stamp).collect()
    }

    pub(super) fn root(&self, name: &str) -> Option<PathBuf> {
        match name {
            "" => Some(PathBuf::new()),
            WORKING => working_folder().ok(),
            _ => {
                Some(self.declared.iter().chain(&self.inferred).find(|it| it.0 == name)?.1.clone())
            }
        }
    }

    fn check_one(
        &self,
        dependency: &Dependency,
        Seen { noted, digest_size, identities, contents, gaps }: &mut Seen<'_>,
    ) -> Result<(), String> {
        let Dependency { root: name, path, digest: expected, .. } = dependency;
        let root = self.root(name).ok_or_else(|| format!("this process has no {name} folder"))?;
        let path = [bytes_of(&root), path].concat();
        let path: &Path = path_of(&path);
        let mut found_there =
            |identity| identities.push((bytes_of(path).into(), dependency.state(), identity));
        if let (State::Content, Some(stamps)) = (dependency.state(), noted) {
            found_there(stamps.next().map(Stamp::identity));
            return Ok(());
        }
        let is_expected = |digest: Digest| digest.0 == expected[..];
        let is_answer = |query: PathQuery| query.answer(path).is_ok_and(is_expected);
        let (holds, difference) = match dependency.state() {
            State::Content => match look::digest(path) {
                Ok(Some((digest, identity))) => {
                    found_there(Some(identity));
                    contents.push(digest.0);
                    (digest.0[..*digest_size] == expected[..], "changed")
                }
                _ => (false, "is gone or cannot be read"),
            },
            State::Absent => {
                found_there(None);
                (gaps.is_absent(bytes_of(path)), "exists now")
            }
            state @ (State::Directory | State::File) => {
                let found = look(path, false).ok().filter(|found| found.state() == state);
                found_there(found.as_ref().and_then(|found| found.identity()));
                (found.is_some(), "is gone or was replaced")
            }
            State::SameRoot => {
                (is_expected(Digest::of(bytes_of(&root))), "is not the path that the code names")
            }
            State::Link => (is_answer(PathQuery::Link), "is another link, or none"),
            State::Resolved => (is_answer(PathQuery::Resolved), "leads elsewhere"),
            State::Listing => (is_answer(PathQuery::Listing), "holds other names"),
            State::Variable => {
                let name = path.as_os_str();
                let has_changed =
                    self.compiler.as_ref().is_some_and(|it| it.variables().has_changed(name));
                let holds =
                    !has_changed && salted(self.key, name, value_of(name).as_deref()) == expected;
                (holds, "is a variable that the compiler reads, and it differs")
            }
            State::SameFiles if is_expected(same_files(identities)) => return Ok(()),
            State::SameFiles => return Err("other paths lead to one and the same file".to_owned()),
            State::Search | State::SameTime | State::Packed | State::Unspecified => {
                (false, "is listed in a way that this version does not know")
            }
        };
        if holds { Ok(()) } else { Err(format!("{} {difference}", path.display())) }
    }
}
