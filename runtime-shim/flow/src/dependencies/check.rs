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
    folders::Folders,
    look::{self, Found, Identity, PathQuery, RealPaths, Times, look, same_files},
    packed,
    roots::{self, WORKING},
    search::Searcher,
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
    pub folders: Folders,
    /// A command is a new process each time, so what it has hashed is noted for the next.
    pub is_command: bool,
}

/// What a check has found so far.
#[derive(Default)]
struct Seen<'a> {
    /// The files that remain, if a note vouches for them.
    noted: Option<slice::Iter<'a, (Stamp, bool)>>,
    /// The last of those, if it is no link.
    plain_file: Vec<u8>,
    searcher: Searcher,
    times: Times,
    real_paths: RealPaths,
    digest_size: usize,
    identities: Vec<(Vec<u8>, State, Option<Identity>)>,
    contents: Vec<[u8; 32]>,
}

impl Checker {
    pub fn new(key: Key, compiler: Option<Compiler>, roots: &[Root<'_>]) -> Self {
        let declared = roots.iter().map(|root| (root.name, root.path.to_owned())).collect();
        let inferred = compiler.as_ref().map(roots::of_compiler).unwrap_or_default();
        Self { key, compiler, declared, inferred, folders: Folders::default(), is_command: false }
    }

    /// The first difference, for people.
    pub fn check(&self, dependencies: &[Dependency]) -> Result<(), String> {
        let packed = dependencies.first().filter(|_| dependencies.len() == 1);
        let unpacked = packed.and_then(|it| Some((packed::unpack(it)?, &it.digest)));
        let dependencies = unpacked.as_ref().map_or(dependencies, |it| &it.0);
        let whole = unpacked.as_ref().map(|it| &it.1[..]);
        // An entry that is tied to another folder is not worth a look at its files.
        let mut ties = dependencies.iter().take_while(|it| it.state() == State::SameRoot);
        ties.try_for_each(|it| self.check_one(it, &mut Seen::default()))?;
        let stamps = self.is_command.then(|| self.stamps(dependencies)).flatten();
        let note = stamps.as_ref().and_then(|stamps| {
            let files = dependencies.iter().filter(|it| it.state() == State::Content);
            Note::of(files.map(|it| &it.digest[..]).chain(whole), stamps.iter().map(|it| &it.0))
        });
        let noted = stamps.as_ref().filter(|_| note.as_ref().is_some_and(Note::exists));
        let mut seen = Seen {
            noted: noted.map(|stamps| stamps.iter()),
            digest_size: if whole.is_some() { packed::KEPT } else { size_of::<Digest>() },
            ..Seen::default()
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

    /// Those of the files that were read, if each is there, and whether its last step is a link.
    fn stamps(&self, dependencies: &[Dependency]) -> Option<Vec<(Stamp, bool)>> {
        let stamp = |file: &Dependency| {
            let path = [bytes_of(&self.root(&file.root)?), &file.path].concat();
            // The kernel's files change without a sign.
            let is_kernels = path.starts_with(b"/proc/") || path.starts_with(b"/sys/");
            let found = path_of(&path).symlink_metadata().ok().filter(|_| !is_kernels)?;
            let is_link = found.is_symlink();
            Some((
                Stamp::of(&if is_link { path_of(&path).metadata().ok()? } else { found }),
                is_link,
            ))
        };
        dependencies.iter().filter(|it| it.state() == State::Content).map(stamp).collect()
    }

    pub(super) fn root(&self, name: &str) -> Option<PathBuf> {
        match name {
            "" => Some(PathBuf::new()),
            WORKING => working_folder().ok(),
            _ => {
                let known = self.declared.iter().chain(&self.inferred).find(|it| it.0 == name);
                known.map(|it| &*it.1).or_else(|| self.folders.get(name)).map(Into::into)
            }
        }
    }

    /// Where `path` leads, which is listed under `root`. A place in that folder moves with it.
    pub(super) fn resolved(
        &self,
        root: &str,
        path: &Path,
        known: &mut RealPaths,
    ) -> Option<Digest> {
        let start = Folders::start_of(root, bytes_of(path));
        let real = self.is_command.then(|| known.of(path)).flatten();
        match real.as_ref().map(|real| (real, self.folders.within_real(start, real))) {
            Some((_, Some(rest))) => Some(Digest::of(&[b"\0", rest].concat())),
            Some((real, None)) => Some(Digest::of(bytes_of(real))),
            None => PathQuery::Resolved.answer(path).ok(),
        }
    }

    /// Whether hooks saw the build, so that a look at a file may have learnt its size.
    pub(super) fn lists_sizes(&self) -> bool {
        self.is_command || self.compiler.is_some()
    }

    /// This caller's paths for the folders that an entry is tied to, each with its name and the
    /// cause, unless they are the entry's own.
    pub fn other_ties(&self, dependencies: &[Dependency]) -> Vec<(String, PathBuf, String)> {
        let unpacked = dependencies.first().and_then(packed::unpack);
        let ties = unpacked.as_deref().unwrap_or(dependencies).iter();
        let ties = ties.filter(|it| it.state() == State::SameRoot && !it.path.is_empty());
        let ties = Vec::from_iter(ties.filter_map(|it| Some((it, self.root(&it.root)?))));
        let is_other = ties.iter().any(|(it, path)| Digest::of(bytes_of(path)).0 != it.digest[..]);
        let told = |(it, path): (&Dependency, _)| {
            (it.root.clone(), path, String::from_utf8_lossy(&it.path).into_owned())
        };
        ties.into_iter().filter(|_| is_other).map(told).collect()
    }

    fn check_one(
        &self,
        dependency: &Dependency,
        Seen {
            noted,
            digest_size,
            identities,
            contents,
            plain_file,
            searcher,
            times,
            real_paths,
        }: &mut Seen<'_>,
    ) -> Result<(), String> {
        let Dependency { root: name, path, digest: expected, .. } = dependency;
        if dependency.state() == State::Search {
            let answer = searcher.answer(name, path_of(path).as_os_str(), &self.folders);
            let other = || format!("{name} leads to another {}", path_of(path).display());
            return (answer.0 == expected[..]).then_some(()).ok_or_else(other);
        }
        let path = if dependency.state() == State::SameRoot { &[][..] } else { path };
        let root = self.root(name).ok_or_else(|| format!("this process has no {name} folder"))?;
        let path = [bytes_of(&root), path].concat();
        let path: &Path = path_of(&path);
        let mut found_there =
            |identity| identities.push((bytes_of(path).into(), dependency.state(), identity));
        if let (State::Content, Some(stamps)) = (dependency.state(), noted) {
            let stamp = stamps.next();
            found_there(stamp.map(|it| it.0.identity()));
            plain_file.clear();
            plain_file.extend(bytes_of(path).iter().filter(|_| stamp.is_some_and(|it| !it.1)));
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
                (matches!(look(path, false), Ok(Found::Absent)), "exists now")
            }
            state @ (State::Directory | State::File) => {
                let has_size = |found: &Found| {
                    found.size_digest().filter(|_| self.lists_sizes()).is_none_or(is_expected)
                };
                let found = look(path, false).ok().filter(|it| it.state() == state && has_size(it));
                found_there(found.as_ref().and_then(|found| found.identity()));
                (found.is_some(), "is gone or was replaced")
            }
            State::SameRoot => {
                (is_expected(Digest::of(bytes_of(&root))), "is not the path that the code names")
            }
            State::Link if plain_file == bytes_of(path) => {
                (is_expected(look::NO_ANSWER), "is no link")
            }
            State::Link => (is_answer(PathQuery::Link), "is another link, or none"),
            State::Resolved => {
                (self.resolved(name, path, real_paths).is_some_and(is_expected), "leads elsewhere")
            }
            State::SameTime => (
                times.next(expected, path) == expected[..],
                "has another time than an equal header, or the same now",
            ),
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
            State::Search | State::Packed | State::Unspecified => {
                (false, "is listed in a way that this version does not know")
            }
        };
        if holds { Ok(()) } else { Err(format!("{} {difference}", path.display())) }
    }
}
