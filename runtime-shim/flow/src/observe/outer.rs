//! A step that is served within another command's tree, which must still learn what it stands for.

use std::{
    env,
    path::{Path, PathBuf},
};

use jitcache_proto::v1::{Dependency, dependency::State};

use super::{
    log::{Action, Log},
    tree::{Tree, VARIABLE},
};
use crate::{
    dependencies::{
        Access,
        folders::Folders,
        search::{LIBRARIES, PRELOADED},
    },
    environ::bytes_of,
};

pub struct Outer(PathBuf);

impl Outer {
    /// A server that a command has started outlives its tree.
    pub fn of_this_process() -> Option<Self> {
        env::var_os(VARIABLE).map(PathBuf::from).filter(|log| log.exists()).map(Self)
    }

    pub fn into_log(self) -> PathBuf {
        self.0
    }

    /// This process is about to run, or to wait for its child that does.
    pub fn record_input(&self) {
        Log::at(&self.0).append_preprocessed();
    }

    /// This process ran the step as its child.
    pub fn record_run(&self, tree: &Tree<'_>) {
        let log = Log::at(&self.0);
        log.append_start();
        log.append_path(Action::Spawn, bytes_of(&env::current_exe().unwrap_or_default()));
        match tree.read_log() {
            Some(records) => log.append_records(&[&records]),
            None => log.append(Action::Opaque, 0, b"a step whose log was not written"),
        }
    }

    pub(crate) fn record_log_line(&self, line: &str) {
        Log::at(&self.0).append(Action::LogLine, 0, line.as_bytes());
    }

    /// This process took an entry with `dependencies`, whose roots are among `folders`.
    pub fn record_hit(
        &self,
        dependencies: &[Dependency],
        folders: &Folders,
        given: &[PathBuf],
        made: &[PathBuf],
    ) {
        let log = Log::at(&self.0);
        let record = |access, path: &Path| log.append_path(Action::Path(access), bytes_of(path));
        log.append_start();
        log.append_preprocessed();
        given.iter().for_each(|path| record(Access::Read, path));
        made.iter().for_each(|path| record(Access::Create, path));
        for dependency in dependencies {
            let action = match dependency.state() {
                State::Content => Action::Path(Access::Read),
                State::Absent | State::Directory | State::File => Action::Path(Access::Probe),
                State::Link => Action::Path(Access::Link),
                State::Resolved => Action::Path(Access::Resolve),
                State::Listing => Action::Path(Access::List),
                State::Variable => Action::Variable,
                State::Search if dependency.root == LIBRARIES => Action::Library,
                // The command works these out for itself.
                State::SameRoot | State::SameFiles | State::SameTime => continue,
                State::Search if dependency.root == PRELOADED => continue,
                State::Search | State::Packed | State::Unspecified => Action::Opaque,
            };
            let root = folders.get(&dependency.root).map_or(&[][..], bytes_of);
            log.append_path(action, &[root, &dependency.path].concat());
        }
    }
}
