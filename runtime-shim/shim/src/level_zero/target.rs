//! The part of a key that the device and its driver decide.

use std::{collections::BTreeMap, sync::Arc};

use jitcache_drivers::compilers::INTEL_GPU;
use jitcache_drivers::{
    ffi::{Handle, text},
    level_zero::Loader,
};
use jitcache_flow::{
    Bypass, Compiler, Description, Environment, Reason,
    identity::{is_named, loaded_libraries},
    process::{Lock, OnceBox},
};

const GPU: u32 = 1;
const INTEL: u32 = 0x8086;

/// The variables as they were when Level Zero started.
pub fn start() -> &'static Environment {
    static START: OnceBox<Environment> = OnceBox::new();
    START.get_or_init(|| Box::new(Environment::new(|_| true)))
}

/// What decides the instruction set. A device and its sub-devices are of one model.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Model {
    pub name: String,
    id: u32,
    /// Architecture, release and revision, packed. An older driver gives 0.
    pub ip_version: u32,
    threads_per_unit: u32,
    simd_width: u32,
}

impl Model {
    /// # Safety
    /// `device` is a device of `loader`.
    pub unsafe fn of(loader: &Loader, device: Handle) -> Result<Self, Bypass> {
        // SAFETY: the caller's promise.
        let (it, ip_version) = unsafe { loader.device(device) }.map_err(|status| {
            Reason::UnknownDevice.because(format_args!("Level Zero error {status:#x}"))
        })?;
        let name = text(&it.name);
        if (it.vendor, it.kind) != (INTEL, GPU) {
            return Err(Reason::UnknownCompiler.because(format_args!("{name} is no Intel GPU")));
        }
        let (id, threads_per_unit, simd_width) = (it.id, it.threads_per_unit, it.simd_width);
        Ok(Self { name, id, ip_version, threads_per_unit, simd_width })
    }

    /// Worked out once for each model.
    pub fn target(&self) -> Result<Arc<Target>, Bypass> {
        static KNOWN: Lock<BTreeMap<Model, Arc<Target>>> = Lock::new(BTreeMap::new());

        if let Some(target) = KNOWN.lock().get(self) {
            return Ok(Arc::clone(target));
        }
        let target = Arc::new(self.identify()?);
        KNOWN.lock().insert(self.clone(), Arc::clone(&target));
        Ok(target)
    }

    /// A device does not lead to its driver, and asking the loader for drivers could start one. So
    /// every Intel GPU driver in the process counts: older GPUs have one of their own.
    fn identify(&self) -> Result<Target, Bypass> {
        let mut drivers = loaded_libraries();
        drivers.retain(|path| is_named(path, &["libze_intel_gpu.", "libze_intel_gpu_legacy"]));
        drivers.sort_by(|a, b| a.file_name().cmp(&b.file_name()));
        let first = drivers
            .first()
            .ok_or_else(|| Reason::UnknownCompiler.because("libze_intel_gpu is not loaded"))?;

        let mut fixed = Description::default();
        fixed.device.text("name", &self.name).text("device id", format!("{:#x}", self.id));
        for (label, number) in [
            ("IP version", self.ip_version),
            ("threads per unit", self.threads_per_unit),
            ("SIMD width", self.simd_width),
        ] {
            fixed.device.text(label, number.to_string());
        }
        let compiler = Compiler::new(&INTEL_GPU, first, start().clone());
        compiler.identify(&mut fixed.compiler, "libraries", None)?;
        for other in &drivers[1..] {
            let other = Compiler::new(&INTEL_GPU, other, start().clone());
            other.identify(&mut fixed.compiler, "libraries", None)?;
        }
        Ok(Target { fixed, compiler })
    }
}

pub struct Target {
    fixed: Description,
    pub compiler: Compiler,
}

impl Target {
    /// A description with the device, the compiler and the present environment filled in.
    pub fn describe(&self) -> Result<Description, Bypass> {
        let mut key = self.fixed.clone();
        key.watch(&self.compiler)?;
        Ok(key)
    }
}
