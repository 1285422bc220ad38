//! What a build read, as its caller tells it.

use std::path::Path;

use jitcache_proto::v1::Dependency;

use super::{Checker, Sources, look::look, trace::Seen};
use crate::Bypass;

/// The inputs of a build that its description does not hold.
#[derive(Default)]
pub struct Observations {
    paths: Seen,
    problem: Option<Bypass>,
}

impl Observations {
    /// The build read the file at `path`, or found none there.
    pub fn file(&mut self, path: &Path) {
        match look(path, true) {
            Ok(found) => self.paths.push((path.into(), found)),
            Err(error) => self.problem = Some(Bypass::new("files-unknown", error)),
        }
    }
}

impl Checker {
    pub(crate) fn list(&self, observations: Observations) -> Result<Vec<Dependency>, Bypass> {
        observations.problem.map_or(Ok(()), Err)?;
        Sources::default().dependencies(Some(observations.paths), None)
    }
}
