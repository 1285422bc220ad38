//! Whether an entry's files are still as its build found them.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

use jitcache_proto::{
    Digest,
    v1::{Dependency, dependency::State},
};

use super::{
    bytes_of,
    look::{self, look},
};

#[derive(Default)]
pub(crate) struct Checker {
    roots: Vec<(&'static str, PathBuf)>,
}

impl Checker {
    pub(super) fn new(roots: Vec<(&'static str, PathBuf)>) -> Self {
        Self { roots }
    }

    /// The first difference, for people.
    pub fn check(&self, dependencies: &[Dependency]) -> Result<(), String> {
        dependencies.iter().try_for_each(|dependency| self.check_one(dependency))
    }

    fn check_one(&self, dependency: &Dependency) -> Result<(), String> {
        let root = match self.roots.iter().find(|(name, _)| *name == dependency.root) {
            Some((_, path)) => bytes_of(path),
            None if dependency.root.is_empty() => b"",
            None => return Err(format!("this process has no {} folder", dependency.root)),
        };
        let path = PathBuf::from(OsStr::from_bytes(&[root, &dependency.path].concat()));
        let is_expected = |digest: Digest| digest.0 == dependency.digest[..];
        let (holds, difference) = match dependency.state() {
            State::Content => match look::digest(&path) {
                Ok(Some(digest)) => (is_expected(digest), "changed"),
                _ => (false, "is gone or cannot be read"),
            },
            State::SameRoot => {
                (is_expected(Digest::of(root)), "is not the path that the code names")
            }
            State::Unspecified => (false, "is listed in a way that this version does not know"),
            state => (
                look(&path, false).is_ok_and(|found| found.state() == state),
                if state == State::Absent { "exists now" } else { "is gone or was replaced" },
            ),
        };
        if holds { Ok(()) } else { Err(format!("{} {difference}", path.display())) }
    }
}
