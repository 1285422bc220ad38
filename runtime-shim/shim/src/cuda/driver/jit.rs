//! A load that needs the JIT, as the flow sees it.
//!
//! The driver never returns what it compiled. So on a miss we run its compiler ourselves, with the
//! options that it would pass, and load that cubin in place of the image.
//!
//! NVIDIA's OpenCL cannot be served this way: the driver runs that compiler in a private mode, which
//! gives other relocations and constant banks.

use std::{cell::OnceCell, convert::Infallible, ffi::CString};

use jitcache_drivers::{
    cuda::Gpu,
    ffi::{Status, check},
};
use jitcache_flow::{
    Artifact, Build, Bypass, Cache, Description, Mode, Reason, Settings, Verdict,
    recipe::{Input, Recipe, Step},
};

use super::{
    image::{Image, Ptx},
    library::Driver,
    options::{self, INFO_LOG},
};
use crate::link::{from_constants, to_constants};

pub const BACKEND: &str = "cuda/load";
const INVALID_IMAGE: Status = 200;

pub struct Jit<'a> {
    driver: &'static Driver,
    gpu: &'a Gpu,
    ptx: &'a Ptx<'a>,
    options: &'a [(u32, u32)],
}

/// Loads an entry as the application's call, or gives `None` if the driver refuses it.
type LoadCubin<'a> = &'a dyn Fn(&Artifact) -> Option<()>;

impl<'a> Jit<'a> {
    pub fn new(
        driver: &'static Driver,
        gpu: &'a Gpu,
        ptx: &'a Ptx<'a>,
        options: &'a [(u32, u32)],
    ) -> Self {
        Self { driver, gpu, ptx, options }
    }

    /// `ordinary` is the application's own call.
    pub fn serve(
        self,
        load: LoadCubin<'a>,
        ordinary: &'a dyn Fn() -> Status,
    ) -> Result<(), Status> {
        let mut build = Load { jit: self, load, words: OnceCell::new() };
        let Ok(loaded) = Cache::global().get_or_build(&mut build).result;
        // Outside the flow, which would keep the driver from its own cache.
        loaded.map(drop).or_else(|_| check(ordinary()))
    }

    fn compile(&self, words: &[CString]) -> Result<Artifact, Bypass> {
        let compiled = self.driver.compiler()?.compile(&self.ptx.text()?, words);
        let compiled = compiled.map_err(|error| Reason::NoBinary.because(error))?;
        // The driver ends its log with neither.
        let log = compiled.log.strip_suffix(b"\0").unwrap_or(&compiled.log);
        let log = log.strip_suffix(b"\n").unwrap_or(log).to_vec();
        Ok(Artifact::new(compiled.cubin).with(INFO_LOG, log))
    }
}

struct Load<'a> {
    jit: Jit<'a>,
    load: LoadCubin<'a>,
    /// The compiler's options, once the flow has a key. Without one no cubin need be made.
    words: OnceCell<Vec<CString>>,
}

impl Build for Load<'_> {
    /// The cubin that was loaded, or why the driver is to get the image itself.
    type Output = Result<Artifact, Bypass>;
    type Error = Infallible;

    fn backend(&self) -> &str {
        BACKEND
    }

    fn describe(&self) -> Result<Description, Bypass> {
        let Jit { driver, gpu, ptx, options } = self.jit;
        let mut key = driver.describe(gpu)?;
        driver.refuse_switches()?;
        let words = options::for_compiler(ptx.options, options, gpu.capability)?;
        // Earlier entries hold the code of the driver's linker.
        key.require_format(jitcache_flow::KeyFormat::Observed).inputs.content("image", ptx.image);
        options::describe(options, &mut key.compile_options);
        _ = self.words.set(words);
        Ok(key)
    }

    fn build(&mut self) -> Result<Self::Output, Infallible> {
        let may_store = Settings::from_env().is_ok_and(|it| it.mode != Mode::ReadOnly);
        let unused = |detail| Reason::NoBinary.because(detail);
        let words = self.words.get().filter(|_| may_store).ok_or_else(|| unused("none was made"));
        Ok(words.and_then(|words| self.jit.compile(words)).and_then(|cubin| {
            (self.load)(&cubin).map(|()| cubin).ok_or_else(|| unused("the cubin does not load"))
        }))
    }

    fn capture(&mut self, output: &Self::Output) -> Result<Artifact, Bypass> {
        output.clone()
    }

    fn load(&mut self, artifact: &Artifact) -> Option<Self::Output> {
        // The driver is given no size, and would take anything else for PTX.
        artifact.binary().starts_with(b"\x7fELF").then_some(())?;
        (self.load)(artifact).map(|()| Ok(artifact.clone()))
    }

    /// The compiler has no cache, and only its log holds times.
    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        Verdict::of_stable("the cubin", cached.binary(), fresh.binary())
    }

    fn recipe(&self) -> Option<Recipe> {
        let inputs = vec![Input::new("image", self.jit.ptx.image.to_vec())];
        let constants = to_constants(self.jit.options);
        let step = Step { action: "load".to_owned(), inputs, constants, ..Step::default() };
        Some(self.jit.driver.recipe(BACKEND, step))
    }
}

/// Makes the cubin for a recipe's image. False if `gpu` needs none that we can make.
pub fn replay(driver: &'static Driver, gpu: &Gpu, step: &Step) -> Result<bool, String> {
    let damaged = "the recording holds no CUDA image";
    // An older recording may list the parts of relocatable code.
    let (image, []) = step.inputs.split_first().ok_or(damaged)? else { return Ok(false) };
    let image = Image::of(&image.content).ok_or(damaged)?;
    let Some(Ok(ptx)) = image.source(gpu.capability, false) else { return Ok(false) };
    let options = from_constants(&step.constants);
    let served = Jit::new(driver, gpu, &ptx, &options).serve(&|_| Some(()), &|| INVALID_IMAGE);
    served.map(|()| true).map_err(|_| format!("the image cannot be compiled for {}", gpu.name))
}
