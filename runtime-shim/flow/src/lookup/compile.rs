//! The flow in one call, for a runtime whose build ends in bytes.

use bytes::Bytes;

use super::{Build, Cache};
use crate::{Artifact, Bypass, Description};

/// A binary, from the cache or from the caller's compiler.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Compiled {
    pub binary: Bytes,
    /// Whether it came from the cache.
    pub hit: bool,
}

impl Cache {
    /// Returns the binary that `description` stands for. If the cache has none, or does not work,
    /// `compile` runs once, on this thread. The only error is its own, and is not cached.
    ///
    /// `backend` names the runtime and the step, such as `my-runtime/build`. The description must
    /// hold everything that `compile` reads, files included.
    pub fn get_or_compile<B: Into<Bytes>, E>(
        &self,
        backend: &str,
        description: &Description,
        compile: impl FnOnce() -> Result<B, E>,
    ) -> Result<Compiled, E> {
        // No entry has an empty binary.
        self.replace_rejected(backend, description, &[], compile)
    }

    /// As [`Self::get_or_compile`], after the driver refused the binary `rejected`. An entry that
    /// still holds it is removed and built again.
    pub fn replace_rejected<B: Into<Bytes>, E>(
        &self,
        backend: &str,
        description: &Description,
        rejected: &[u8],
        compile: impl FnOnce() -> Result<B, E>,
    ) -> Result<Compiled, E> {
        let compile = Some(|| compile().map(Into::into));
        let built = self.get_or_build(&mut Closure { backend, description, rejected, compile });
        built.result.map(|binary| Compiled { binary, hit: built.hit })
    }
}

struct Closure<'a, F> {
    backend: &'a str,
    description: &'a Description,
    rejected: &'a [u8],
    compile: Option<F>,
}

impl<F: FnOnce() -> Result<Bytes, E>, E> Build for Closure<'_, F> {
    type Output = Bytes;
    type Error = E;

    fn backend(&self) -> &str {
        self.backend
    }

    fn describe(&self) -> Result<Description, Bypass> {
        Ok(self.description.clone())
    }

    fn build(&mut self) -> Result<Bytes, E> {
        self.compile.take().expect("the flow builds once at most")()
    }

    fn capture(&mut self, binary: &Bytes) -> Result<Artifact, Bypass> {
        Ok(Artifact::new(binary.clone()))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<Bytes> {
        Some(artifact.binary().clone()).filter(|binary| binary != self.rejected)
    }
}
