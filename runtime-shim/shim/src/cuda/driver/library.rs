//! The driver's library, and the GPUs that it sees.

use std::{env, path::Path};

use jitcache_drivers::{
    compilers::CUDA_DRIVER,
    cuda::{Api, Gpu},
    ptx_compiler,
};
use jitcache_flow::{
    Bypass, Compiler, Description, Facts, Reason,
    identity::library_at,
    process::OnceBox,
    recipe::{Recipe, Step},
};

use crate::{
    cuda::settings::starting,
    kit::Memo,
    preload::{Address, Library},
};

/// With these the user tests the JIT, or forbids it.
const OVERRIDES: [&str; 4] =
    ["CUDA_FORCE_PTX_JIT", "CUDA_FORCE_JIT", "CUDA_DISABLE_PTX_JIT", "CUDA_DISABLE_JIT"];

pub struct Driver {
    pub api: Api,
    compiler: Compiler,
    /// The one of [`OVERRIDES`] that is set.
    pub overridden_by: Option<&'static str>,
    identity: Memo<Facts>,
    gpus: OnceBox<Vec<Gpu>>,
}

impl Driver {
    fn new(library: &Library) -> Option<Self> {
        let is_set = |name: &&str| env::var_os(name).is_some_and(|it| it != "0" && !it.is_empty());
        Some(Self {
            api: Api::of(library).ok()?,
            compiler: starting(&CUDA_DRIVER, &library_at(library.symbol(c"cuLinkComplete")?)?),
            overridden_by: OVERRIDES.into_iter().find(is_set),
            identity: Memo::default(),
            gpus: OnceBox::new(),
        })
    }

    /// The driver that has a function at `address`. A process has only one.
    pub fn at(address: Address) -> Option<&'static Self> {
        static DRIVER: OnceBox<Option<Driver>> = OnceBox::new();
        let open = || Self::new(&Library::containing(address)?);
        DRIVER.get_or_init(|| Box::new(open())).as_ref()
    }

    /// `None` until the application has started the driver.
    pub fn gpus(&self) -> Option<&[Gpu]> {
        if self.gpus.get().is_none() {
            let gpus = self.api.list_gpus()?;
            self.gpus.get_or_init(|| Box::new(gpus));
        }
        self.gpus.get().map(Vec::as_slice)
    }

    /// The GPU of this thread's context.
    pub fn current_gpu(&self) -> Option<&Gpu> {
        let device = self.api.device_in_use()?;
        self.gpus()?.iter().find(|gpu| gpu.device == device)
    }

    /// The key of a build for `gpu`, but for its inputs and options.
    pub fn describe(&self, gpu: &Gpu) -> Result<Description, Bypass> {
        if let Some(variable) = self.overridden_by {
            return Err(Reason::JitOverride.because(variable));
        }
        let identify = || {
            let mut facts = Facts::default();
            facts.text("CUDA", self.api.cuda_version().to_string());
            self.compiler.identify(&mut facts, "libraries", None).map(|()| facts)
        };
        let mut key = Description::default();
        key.device.text("architecture", format!("sm_{}", gpu.capability));
        key.compiler = self.identity.get_or_make(identify)?;
        key.watch(&self.compiler)?;
        Ok(key)
    }

    /// Refuses the driver's own switches, under which it may give its compiler options that we do not.
    pub fn refuse_switches(&self) -> Result<(), Bypass> {
        let mut set =
            self.compiler.environment().for_recipe().into_iter().map(|variable| variable.name);
        set.find(|name| name.starts_with("CUDA_"))
            .map_or(Ok(()), |it| Err(Reason::JitOverride.because(it)))
    }

    /// The compiler that the driver would load, if that is the one beside it, which the key names.
    pub fn compiler(&self) -> Result<ptx_compiler::Api, Bypass> {
        let refusal =
            |what| Reason::UnknownCompiler.because(format!("{}: {what}", ptx_compiler::LIBRARY));
        let library = Library::load([Path::new(ptx_compiler::LIBRARY)]);
        let library = library.ok_or_else(|| refusal("it does not load".to_owned()))?;
        let api = ptx_compiler::Api::of(&library).map_err(|error| refusal(error.to_string()))?;
        let folder = |path: &Path| Some(path.canonicalize().ok()?.parent()?.to_owned());
        let found = library_at(api.steps.compile as _).and_then(|path| folder(&path));
        if found.is_none() || found != folder(self.compiler.library()) {
            return Err(refusal(format!(
                "it is not the one beside {}",
                self.compiler.library().display()
            )));
        }
        Ok(api)
    }

    pub fn recipe(&self, backend: &str, step: Step) -> Recipe {
        let mut recipe = Recipe::new(backend, step);
        recipe.environment = self.compiler.environment().for_recipe();
        recipe
    }
}
