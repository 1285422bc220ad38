//! Lists the Level Zero GPUs.

use std::ffi::OsStr;

use jitcache_drivers::ffi::{Error, Opened, text};
use jitcache_drivers::level_zero::{Application, FP16, FP64, Gpu, Loader};
use jitcache_programs::{Device, DeviceKind};

/// What DPC++'s adapter adds to the options of every module.
pub fn adapter_flags() -> &'static str {
    let relaxed = std::env::var("UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS").unwrap_or_default();
    match relaxed.trim().parse() {
        Ok(0) | Err(_) => "",
        Ok::<i32, _>(_) => " -ze-opt-greater-than-4GB-buffer-required",
    }
}

pub fn devices(loader: &OsStr) -> Result<Vec<Device>, Error> {
    let library = Opened::first_of(&[loader])?;
    let (application, loader) = (Application::of(&library)?, Loader::of(&library)?);
    let facts = |gpu: Gpu<'_>| {
        // SAFETY: the device is this loader's.
        let (properties, _) = unsafe { loader.device(gpu.handle()) }.ok()?;
        let flags = gpu.module_properties().ok()?.flags;
        let mut device = Device::new(DeviceKind::LevelZero, text(&properties.name));
        (device.vendor_id, device.device_id) = (properties.vendor, properties.id);
        (device.fp16, device.fp64) = (flags & FP16 != 0, flags & FP64 != 0);
        device.bfloat16 = gpu.has_extension("ZE_extension_bfloat16_conversions");
        Some(device)
    };
    // A loader that has no driver fails to start.
    Ok(application.gpus().unwrap_or_default().into_iter().filter_map(facts).collect())
}
