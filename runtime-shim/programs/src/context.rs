//! One context's programs, kernels and device globals.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jitcache_flow::Cache;
use jitcache_image::sycl::Scope;

use crate::backend::{Backend, CachedBuild, Constants, Job, Place};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::globals::{Global, GlobalName};
use crate::image_id::ImageId;
use crate::manager::{Plan, ProgramManager};
use crate::once_map::OnceMap;
use crate::options::Options;

/// What the API's caller asks of a build.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub options: Options,
    pub constants: Constants,
}

/// A built program, whose device globals are ready.
pub struct Program<B: Backend> {
    pub native: B::Program,
    /// Whether it was loaded from the cache instead of compiled.
    pub cached: bool,
    key: ProgramKey,
    /// Tells it from a program that had the same key and was dropped.
    serial: u64,
    /// Whether it holds the value of a global with `device_image_scope`.
    holds_values: bool,
    /// The allocations whose addresses were written into it.
    _values: Vec<Arc<B::Memory>>,
}

/// A kernel, which keeps its program alive.
pub struct Kernel<B: Backend> {
    pub native: B::Kernel,
    pub program: Arc<Program<B>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct ProgramKey {
    images: Vec<ImageId>,
    device: usize,
    options: Options,
    constants: Constants,
}

/// The in-memory caches of one driver context, for any number of threads.
pub struct Context<'a, B: Backend> {
    // In the order in which they must be released.
    kernels: OnceMap<(u64, String), Kernel<B>>,
    programs: OnceMap<ProgramKey, Program<B>>,
    /// By device, id and life.
    values: OnceMap<(usize, String, u64), B::Memory>,
    backend: B,
    manager: Arc<ProgramManager<'a>>,
    cache: &'a Cache,
    serials: AtomicU64,
    seen_removals: AtomicU64,
}

impl<'a, B: Backend> Context<'a, B> {
    pub fn new(manager: Arc<ProgramManager<'a>>, backend: B, cache: &'a Cache) -> Self {
        let (kernels, programs, values) = (OnceMap::new(), OnceMap::new(), OnceMap::new());
        let (serials, seen_removals) = Default::default();
        Self { kernels, programs, values, backend, manager, cache, serials, seen_removals }
    }

    pub fn backend(&self) -> &B {
        &self.backend
    }

    /// The kernel `name` for a device. Its program is built if need be.
    pub fn kernel(&self, device: usize, name: &str, request: &Request) -> Result<Arc<Kernel<B>>> {
        let plan = self.manager.plan(name, self.device(device)?, &request.options)?;
        let program = self.program(device, &plan, &request.constants)?;
        self.kernels.get_or_make((program.serial, name.into()), || {
            Ok(Kernel { native: self.backend.kernel(&program.native, name)?, program })
        })
    }

    /// Copies `bytes` into a device global, from `offset` on.
    pub fn write_global(
        &self,
        device: usize,
        name: GlobalName<'_>,
        offset: usize,
        bytes: &[u8],
    ) -> Result<()> {
        self.with_global(device, name, offset, bytes.len(), |place| {
            self.backend.write(device, place, offset, bytes)
        })
    }

    /// Fills `bytes` from a device global, from `offset` on.
    pub fn read_global(
        &self,
        device: usize,
        name: GlobalName<'_>,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<()> {
        self.with_global(device, name, offset, bytes.len(), |place| {
            self.backend.read(device, place, offset, bytes)
        })
    }

    fn with_global(
        &self,
        device: usize,
        name: GlobalName<'_>,
        offset: usize,
        length: usize,
        copy: impl FnOnce(Place<'_, B>) -> Result<()>,
    ) -> Result<()> {
        let (facts, global) = (self.device(device)?, self.manager.global(name)?);
        global.check_bounds(offset, length)?;
        if length == 0 {
            return Ok(());
        }
        if global.scope == Scope::Context {
            return copy(Place::Memory(&*self.value(device, &global)?));
        }
        let plan = self.manager.plan_holding(&global, facts)?;
        let built =
            (self.programs).values(|key| key.device == device && key.images.contains(&plan.ids[0]));
        let program = match &built[..] {
            [] => self.program(device, &plan, &Constants::new())?,
            [only] => only.clone(),
            _ => return Err(Error::AmbiguousGlobal(global.id)),
        };
        copy(Place::Variable(&program.native, &global.id))
    }

    /// The allocation of a global without `device_image_scope`.
    fn value(&self, device: usize, global: &Global) -> Result<Arc<B::Memory>> {
        self.values.get_or_make((device, global.id.clone(), global.life), || {
            global.check_bounds(0, global.initial.len())?;
            let memory = self.backend.allocate(device, global.size)?;
            let mut initial = global.initial.to_vec();
            initial.resize(global.size, 0);
            self.backend.write(device, Place::Memory(&memory), 0, &initial)?;
            Ok(memory)
        })
    }

    fn program(
        &self,
        device: usize,
        plan: &Plan<'a>,
        constants: &Constants,
    ) -> Result<Arc<Program<B>>> {
        let key = ProgramKey {
            images: plan.ids.clone(),
            device,
            options: plan.options.clone(),
            constants: constants.clone(),
        };
        self.programs.get_or_make(key.clone(), || match self.build(plan, &key) {
            Err(Error::OutOfMemory) => {
                // Dropping a program with a global in it would lose the global's value.
                self.drop_programs(|_, program| program.is_some_and(|built| !built.holds_values));
                self.build(plan, &key)
            }
            result => result,
        })
    }

    fn build(&self, plan: &Plan<'a>, key: &ProgramKey) -> Result<Program<B>> {
        let images =
            plan.images.iter().map(|image| Ok(image.contents()?)).collect::<Result<_>>()?;
        let ProgramKey { device, options, constants, .. } = key;
        let job = Job { device: *device, images, options, constants };
        let built = self.cache.get_or_build(&mut CachedBuild { backend: &self.backend, job });
        let native = built.result?;

        let (mut values, mut holds_values) = (Vec::new(), false);
        for image in &plan.images {
            for global in image.device_globals()? {
                if global.scope == Scope::Image {
                    holds_values = true;
                    continue;
                }
                let value =
                    self.value(*device, &self.manager.global(GlobalName::Id(global.name))?)?;
                let address = self.backend.address(&value).to_ne_bytes();
                self.backend.write(*device, Place::Variable(&native, global.name), 0, &address)?;
                values.push(value);
            }
        }
        let (key, serial) = (key.clone(), self.serials.fetch_add(1, Ordering::Relaxed));
        Ok(Program { native, cached: built.hit, key, serial, holds_values, _values: values })
    }

    fn drop_programs(&self, unwanted: impl Fn(&ProgramKey, Option<&Program<B>>) -> bool) {
        self.kernels.retain(|_, kernel| {
            kernel.is_none_or(|kernel| !unwanted(&kernel.program.key, Some(&kernel.program)))
        });
        self.programs.retain(|key, program| !unwanted(key, program));
    }

    /// Every request starts here, so this is also where unregistered images are let go of.
    fn device(&self, index: usize) -> Result<&Device> {
        let registry = self.manager.read();
        if self.seen_removals.swap(registry.removals, Ordering::Relaxed) != registry.removals {
            self.drop_programs(|key, _| !key.images.iter().all(|id| registry.has(id)));
            self.values.retain(|(_, id, life), _| registry.globals.is_alive(id, *life));
        }
        self.backend.devices().get(index).ok_or(Error::UnknownDevice(index))
    }
}
