//! One build, as its backend states it.

use jitcache_client::Artifact;

use super::{Receipt, Verdict};
use crate::{Bypass, Description, dependencies::Sources, recipe::Recipe};

/// One build, as its backend sees it. Every method runs on the caller's thread.
pub trait Build {
    /// What the caller gets, from a build and from a load alike.
    type Output;
    /// How the driver reports a failed build.
    type Error;

    /// The API and the step, such as `opencl/link`.
    fn backend(&self) -> &str;

    /// Everything that changes the output, or why that cannot be established.
    fn describe(&self) -> Result<Description, Bypass>;

    /// For a compiler with a preprocessor: the text that it is given.
    fn sources(&self) -> Option<Sources<'_>> {
        None
    }

    /// The real build. It is called once at most.
    fn build(&mut self) -> Result<Self::Output, Self::Error>;

    /// Takes the binary from a real build.
    fn capture(&mut self, output: &Self::Output) -> Result<Artifact, Bypass>;

    /// Loads a cached binary, or returns `None` if the driver rejects it. A rejected one is replaced.
    fn load(&mut self, artifact: &Artifact) -> Option<Self::Output>;

    /// Compares a hit with what [`Self::capture`] gave, for `jitcache run --audit`.
    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        Verdict::unless_equal(cached, fresh)
    }

    /// How to repeat this build, for `jitcache run --record`.
    fn recipe(&self) -> Option<Recipe> {
        None
    }
}

/// How a build ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Built<T, E> {
    pub result: Result<T, E>,
    /// Whether the result was loaded instead of built.
    pub hit: bool,
    /// `None` for a build that failed or was bypassed: nothing made from it can be cached.
    pub receipt: Option<Receipt>,
}
