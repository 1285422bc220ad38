//! What the program manager needs from a driver.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jitcache_flow::{Artifact, Build, Bypass, Description, Reason, Verdict};

use crate::device::Device;
use crate::error::{Error, Result};
use crate::options::Options;

/// The values of specialization constants, by their SPIR-V ids.
pub type Constants = BTreeMap<u32, Vec<u8>>;

/// The inputs of one program.
#[non_exhaustive]
pub struct Job<'a> {
    /// An index into [`Backend::devices`].
    pub device: usize,
    /// The main image, then those that it is linked with. None is compressed.
    pub images: Vec<Cow<'a, [u8]>>,
    pub options: &'a Options,
    /// For the main image.
    pub constants: &'a Constants,
}

/// Where a value lies on a device.
pub enum Place<'a, B: Backend + ?Sized> {
    Memory(&'a B::Memory),
    /// A program's variable of this name.
    Variable(&'a B::Program, &'a str),
}

/// One context of a driver. Its devices are named by their index, which the caller has checked.
/// Programs, kernels and memory are released when they are dropped.
pub trait Backend {
    type Program;
    type Kernel;
    type Memory;

    /// The API and the step in the cache's key, such as `my-runtime/cuda`.
    const NAME: &str;

    fn devices(&self) -> &[Device];

    /// The device, the compiler and the environment, for the cache's key. The manager adds the job.
    /// A job that needs no compiler should be a [`Bypass`].
    fn describe(&self, job: &Job<'_>) -> std::result::Result<Description, Bypass>;

    /// The real build. Fails with [`Error::Compile`] if trying again would not help.
    fn build(&self, job: &Job<'_>) -> Result<Self::Program>;

    /// The native code of a program that was just built.
    fn binary(&self, program: &Self::Program) -> Result<Vec<u8>>;

    /// Makes a new program from what [`Self::binary`] gave for an equal job.
    fn load(&self, job: &Job<'_>, binary: &[u8]) -> Result<Self::Program>;

    /// In an audit, compares a cached binary with what [`Self::binary`] gave for a real build.
    fn judge(&self, cached: &[u8], fresh: &[u8]) -> Verdict {
        Verdict::of_code([[cached, fresh]])
    }

    fn kernel(&self, program: &Self::Program, name: &str) -> Result<Self::Kernel>;

    fn allocate(&self, device: usize, size: usize) -> Result<Self::Memory>;

    /// The address by which kernels reach `memory`.
    fn address(&self, memory: &Self::Memory) -> u64;

    /// Copies to the device, and waits until that is done.
    fn write(&self, device: usize, to: Place<'_, Self>, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Copies from the device, and waits until that is done.
    fn read(
        &self,
        device: usize,
        from: Place<'_, Self>,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<()>;
}

/// A job, as the get-or-build flow sees it.
pub(crate) struct CachedBuild<'a, B> {
    pub backend: &'a B,
    pub job: Job<'a>,
}

impl<B: Backend> Build for CachedBuild<'_, B> {
    type Output = B::Program;
    type Error = Error;

    fn backend(&self) -> &str {
        B::NAME
    }

    fn describe(&self) -> std::result::Result<Description, Bypass> {
        let Job { images, options, constants, .. } = &self.job;
        jitcache_flow::identity::opencl::refuse_side_effects(options.joined().as_bytes())?;
        let mut description = self.backend.describe(&self.job)?;
        for image in images {
            description.inputs.content("image", image);
        }
        description.compile_options.options(&options.compile);
        description.link_options.options(&options.link);
        for (id, value) in *constants {
            description.constants.constant(*id, value);
        }
        Ok(description)
    }

    fn build(&mut self) -> Result<B::Program> {
        self.backend.build(&self.job)
    }

    fn capture(&mut self, program: &B::Program) -> std::result::Result<Artifact, Bypass> {
        let binary = self.backend.binary(program);
        binary.map(Artifact::new).map_err(|error| Reason::NoBinary.because(error))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<B::Program> {
        self.backend.load(&self.job, artifact.binary()).ok()
    }

    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        self.backend.judge(cached.binary(), fresh.binary())
    }
}
