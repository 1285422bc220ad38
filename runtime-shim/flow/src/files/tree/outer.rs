//! A step that is served within another command's tree, which must still learn what it stands for.

use std::{
    env,
    path::{Path, PathBuf},
};

use jitcache_proto::v1::dependency::State;

use super::{Tree, VARIABLE};
use crate::{
    Receipt,
    files::bytes_of,
    observe::{
        Use,
        member::{Deed, Log},
    },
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

    /// This process ran the step as its child.
    pub fn tell_of_run(&self, tree: &Tree<'_>) {
        let log = Log::at(&self.0);
        log.append_start();
        log.append_path(Deed::Spawn, bytes_of(&env::current_exe().unwrap_or_default()));
        match tree.read_log() {
            Some(records) => log.append_records(&[&records]),
            None => log.append(Deed::Opaque, 0, b"a step whose log was not written"),
        }
    }

    pub fn tell_of_hit(&self, receipt: &Receipt, given: &[PathBuf], made: &[PathBuf]) {
        let log = Log::at(&self.0);
        let tell = |used, path: &Path| log.append_path(Deed::Path(used), bytes_of(path));
        log.append_start();
        given.iter().for_each(|path| tell(Use::Read, path));
        made.iter().for_each(|path| tell(Use::Make, path));
        for dependency in &receipt.dependencies {
            let deed = match dependency.state() {
                State::Content => Deed::Path(Use::Read),
                State::Absent | State::Directory | State::File => Deed::Path(Use::Probe),
                State::Link => Deed::Path(Use::Link),
                State::Resolved => Deed::Path(Use::Resolve),
                State::Listing => Deed::Path(Use::List),
                State::Variable => Deed::Variable,
                State::SameRoot => Deed::WorkingFolder,
                State::SameFiles => continue,
                State::Packed | State::Unspecified => Deed::Opaque,
            };
            log.append_path(deed, &dependency.path);
        }
    }
}
