//! What a build read, as data.
//!
//! Each path is examined when it is noted, and again after the build. If both agree, that is what
//! the compiler saw.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use jitcache_proto::Digest;

use super::look::{Found, PathQuery, look};
use crate::{Bypass, Reason, environ::value_of, identity::Values};

/// What a build does with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Probe,
    Read,
    /// It opens a file that it makes if there is none.
    Update,
    /// Whatever is there from now on is the build's own work.
    Create,
    /// It asks about the path without following a link.
    Link,
    Resolve,
    List,
}

/// The inputs of a build that its description does not hold.
#[derive(Clone)]
pub struct Observations {
    /// By spelling: as paths, `a/./b` and `a/b/` would equal `a/b`.
    pub(crate) paths: BTreeMap<OsString, Found>,
    pub(super) answers: BTreeMap<(OsString, PathQuery), Digest>,
    pub(crate) variables: Values,
    /// Whether the compiler asked for the name of the working folder.
    pub(crate) knows_folder: bool,
    pub(super) folder: Option<PathBuf>,
    /// The first reason why the inputs are not certain.
    problem: Option<Bypass>,
    start: SystemTime,
}

impl Default for Observations {
    fn default() -> Self {
        Self::new()
    }
}

impl Observations {
    /// Make this before the build starts. Paths may then be noted before or after it reads them.
    pub fn new() -> Self {
        Self {
            paths: BTreeMap::new(),
            answers: BTreeMap::new(),
            variables: Values::new(),
            knows_folder: false,
            folder: env::current_dir().ok(),
            problem: None,
            start: SystemTime::now(),
        }
    }

    /// The build reads the file at `path`, or looks there in vain.
    pub fn file(&mut self, path: &Path) {
        self.look(path, true);
        if self.paths.get(path.as_os_str()).is_some_and(|it| it.changed_since(self.start)) {
            self.refuse(Reason::FilesChanged.because(path.display()));
        }
    }

    /// The build asks whether there is something at `path`.
    pub fn probe(&mut self, path: &Path) {
        self.look(path, false);
    }

    /// The build reads a variable. Only a salted hash of its value is stored.
    pub fn variable(&mut self, name: &OsStr) {
        self.variables.entry(name.into()).or_insert_with(|| value_of(name));
    }

    /// The build uses the date or the time, and so cannot be cached.
    pub fn clock(&mut self) {
        self.refuse(
            Reason::TimeMacro.because("the compiler told the time, as for __DATE__ or __TIME__"),
        );
    }

    pub(crate) fn refuse(&mut self, bypass: Bypass) {
        self.problem.get_or_insert(bypass);
    }

    pub(crate) fn unknown(&mut self, path: &Path, error: io::Error) {
        self.refuse(Reason::FilesUnknown.because(format_args!("{}: {error}", path.display())));
    }

    /// What a hook has seen, on a thread or in a process of the build.
    pub(crate) fn access(&mut self, path: &Path, access: Access) {
        match access {
            Access::Link => self.ask(path, PathQuery::Link),
            Access::Resolve => self.ask(path, PathQuery::Resolved),
            Access::List => self.ask(path, PathQuery::Listing),
            _ => {}
        }
        self.look(path, matches!(access, Access::Read | Access::Update));
    }

    fn look(&mut self, path: &Path, read: bool) {
        let known = self.paths.get(path.as_os_str());
        if known.is_none_or(|known| read && matches!(known, Found::File(_))) {
            match look(path, read) {
                Ok(found) => _ = self.paths.insert(path.into(), found),
                Err(error) => self.unknown(path, error),
            }
        }
    }

    fn ask(&mut self, path: &Path, query: PathQuery) {
        match query.answer(path) {
            Ok(answer) => _ = self.answers.entry((path.into(), query)).or_insert(answer),
            Err(error) => self.unknown(path, error),
        }
    }

    /// Refuses observations that are incomplete, or no longer true.
    pub(crate) fn confirm(&self) -> Result<(), Bypass> {
        self.problem.clone().map_or(Ok(()), Err)?;
        let paths = self.paths.iter().filter(|(path, found)| {
            !look(path.as_ref(), found.digest().is_some()).is_ok_and(|now| now.is_same(found))
        });
        let answers = self
            .answers
            .iter()
            .filter(|((path, query), answer)| query.answer(path.as_ref()).ok() != Some(**answer));
        let variables = self.variables.iter().filter(|(name, value)| value_of(name) != **value);
        let is_relative =
            self.knows_folder || self.paths.keys().any(|it| Path::new(it).is_relative());
        let has_moved = is_relative && env::current_dir().ok() != self.folder;
        let changed = has_moved.then_some(OsStr::new("the working folder")).into_iter();
        let mut changed = changed
            .chain(paths.map(|it| it.0.as_os_str()))
            .chain(answers.map(|it| it.0.0.as_os_str()))
            .chain(variables.map(|it| it.0.as_os_str()));
        changed.next().map_or(Ok(()), |name| Err(Reason::FilesChanged.because(name.display())))
    }
}
