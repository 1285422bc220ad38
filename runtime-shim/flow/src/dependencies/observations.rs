//! What a build read, as data.
//!
//! Each path is examined when it is noted, and again after the build. If both agree, that is what
//! the compiler saw.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::{OsStr, OsString},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::SystemTime,
};

use jitcache_proto::Digest;

use super::{
    look::{Found, PathQuery, RealPaths, look},
    placement::{Context, Placement},
};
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
    /// Programs and libraries, each with the variable along which it was searched for.
    pub(super) searches: BTreeSet<(&'static str, OsString)>,
    /// For a command: where its paths come from, and the folders whose names count, with the causes.
    pub(super) placement: Option<Arc<Placement>>,
    pub(super) ties: BTreeMap<String, &'static str>,
    /// Whether the compiler asked for the name of the working folder.
    pub(crate) knows_folder: bool,
    pub(super) folder: Option<PathBuf>,
    /// The first reason why the inputs are not certain.
    problem: Option<Bypass>,
    start: SystemTime,
    real_paths: RealPaths,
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
            searches: BTreeSet::new(),
            placement: None,
            ties: BTreeMap::new(),
            knows_folder: false,
            folder: env::current_dir().ok(),
            problem: None,
            start: SystemTime::now(),
            real_paths: RealPaths::default(),
        }
    }

    /// The build reads the file at `path`, or looks there in vain.
    pub fn file(&mut self, path: &Path) {
        self.look(path, true);
        if self.paths.get(path.as_os_str()).is_some_and(|it| it.changed_since(self.start)) {
            self.refuse(Reason::FilesChanged.because(path.display()));
        }
    }

    /// Does now what [`Self::place`] will need of a header that was noted.
    pub(crate) fn scan(&self, path: &Path) {
        let found = self.paths.get(path.as_os_str());
        if let Some(header) = found.and_then(Found::header).filter(|it| it.is_text()) {
            header.includes();
            header.macros();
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

    /// Has a command's paths listed relative to its folders. Call it when all are noted.
    pub fn place(&mut self, context: &Context<'_>) -> Arc<Placement> {
        let headers =
            self.paths.iter().filter_map(|it| Some((it.0.into(), it.1.header()?.clone())));
        let resolved = self.answers.keys().filter(|it| it.1 == PathQuery::Resolved);
        let mut verbatim = context.verbatim.to_vec();
        for value in self.variables.values().flatten() {
            verbatim.extend(value.as_encoded_bytes().iter().chain(&[0]));
        }
        let context = Context { verbatim: &verbatim, ..*context };
        let placement =
            Placement::new(&context, headers.collect(), resolved.map(|it| it.0.as_ref()));
        self.placement.insert(Arc::new(placement)).clone()
    }

    /// The result holds only for callers who have the folder `name` at the same path. `cause`
    /// completes "the entry is tied to it by".
    pub fn tie(&mut self, name: &str, cause: &'static str) {
        self.ties.entry(name.trim_start_matches("real ").to_owned()).or_insert(cause);
    }

    /// The paths that the build has used.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.paths.keys().map(Path::new)
    }

    /// The values of the variables that the build has read.
    pub fn values(&self) -> impl Iterator<Item = &OsStr> {
        self.variables.values().flatten().map(OsString::as_os_str)
    }

    pub(crate) fn search(&mut self, variable: &'static str, name: &OsStr) {
        self.searches.insert((variable, name.into()));
    }

    /// The build follows the links in `path`. Many files share a folder, which a reader then
    /// resolves once.
    pub(crate) fn resolve(&mut self, path: &Path) {
        let is_file = path.symlink_metadata().is_ok_and(|found| found.is_file());
        let folder = path.parent().map(|it| if it == Path::new("") { Path::new(".") } else { it });
        match folder.filter(|_| is_file) {
            Some(folder) => {
                self.ask(folder, PathQuery::Resolved);
                // By this name it is also read, and one look serves both.
                let real = path.is_absolute().then(|| self.real_paths.of(path)).flatten();
                self.ask(real.as_deref().unwrap_or(path), PathQuery::Link);
            }
            None => self.access(path, Access::Resolve),
        }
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
        if known.is_none_or(|known| read && matches!(known, Found::File(..))) {
            match look(path, read) {
                Ok(found) => _ = self.paths.insert(path.into(), found),
                Err(error) => self.unknown(path, error),
            }
        }
    }

    fn ask(&mut self, path: &Path, query: PathQuery) {
        if self.answers.contains_key(&(path.into(), query)) {
            return;
        }
        match query.answer(path) {
            Ok(answer) => _ = self.answers.insert((path.into(), query), answer),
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
