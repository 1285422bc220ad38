//! Lists the Level Zero GPUs.

use std::ffi::{CStr, OsStr, c_void};
use std::ptr::null_mut;

use jitcache_programs::{Device, DeviceKind};
use libloading::{Library, Symbol};

pub const LOADER: &str = "libze_loader.so.1";

const INIT_GPU_ONLY: u32 = 1;
const DEVICE_PROPERTIES: u32 = 3;
const MODULE_PROPERTIES: u32 = 5;
const MODULE_FP16: u32 = 1 << 0;
const MODULE_FP64: u32 = 1 << 1;

type Handle = *mut c_void;
type List<T> = unsafe extern "C" fn(Handle, *mut u32, *mut T) -> u32;
type Query<T> = unsafe extern "C" fn(Handle, *mut Tagged<T>) -> u32;

/// How every structure of properties starts.
#[repr(C)]
struct Tagged<T> {
    tag: u32,
    next: Handle,
    body: T,
}

#[repr(C)]
struct DeviceProperties {
    kind: u32,
    vendor_id: u32,
    device_id: u32,
    others: [u8; 84],
    name: [u8; 256],
}

#[repr(C)]
struct ModuleProperties {
    spirv_version: u32,
    flags: u32,
    others: [u8; 36],
}

#[repr(C)]
struct Extension {
    name: [u8; 256],
    version: u32,
}

/// What DPC++'s adapter adds to the options of every module.
pub fn adapter_flags() -> &'static str {
    let relaxed = std::env::var("UR_L0_ENABLE_RELAXED_ALLOCATION_LIMITS").unwrap_or_default();
    match relaxed.trim().parse() {
        Ok(0) | Err(_) => "",
        Ok::<i32, _>(_) => " -ze-opt-greater-than-4GB-buffer-required",
    }
}

pub fn devices(loader: &OsStr) -> Result<Vec<Device>, libloading::Error> {
    // SAFETY: it is a Level Zero loader, which stays loaded. The types are those of its specification,
    // every handle comes from the loader, and all zeros is a value of each structure.
    unsafe {
        let loader = Box::leak(Box::new(Library::new(loader)?));
        let init: Symbol<'_, unsafe extern "C" fn(u32) -> u32> = loader.get(b"zeInit")?;
        let drivers: Symbol<'_, unsafe extern "C" fn(*mut u32, *mut Handle) -> u32> =
            loader.get(b"zeDriverGet")?;
        let devices: List<Handle> = *loader.get(b"zeDeviceGet")?;
        let extensions: List<Extension> = *loader.get(b"zeDriverGetExtensionProperties")?;
        let device_properties: Query<DeviceProperties> = *loader.get(b"zeDeviceGetProperties")?;
        let module_properties: Query<ModuleProperties> =
            *loader.get(b"zeDeviceGetModuleProperties")?;
        let mut found = Vec::new();
        if init(INIT_GPU_ONLY) != 0 {
            return Ok(found);
        }
        for driver in list(|count, into| drivers(count, into)) {
            let bfloat16 = list(|count, into| extensions(driver, count, into))
                .iter()
                .any(|extension| text(&extension.name) == "ZE_extension_bfloat16_conversions");
            for handle in list(|count, into| devices(driver, count, into)) {
                let properties = query(device_properties, handle, DEVICE_PROPERTIES);
                let modules = query(module_properties, handle, MODULE_PROPERTIES);
                let (Some(properties), Some(modules)) = (properties, modules) else { continue };
                let mut device = Device::new(DeviceKind::LevelZero, text(&properties.name));
                (device.vendor_id, device.device_id) = (properties.vendor_id, properties.device_id);
                device.fp16 = modules.flags & MODULE_FP16 != 0;
                device.fp64 = modules.flags & MODULE_FP64 != 0;
                device.bfloat16 = bfloat16;
                found.push(device);
            }
        }
        Ok(found)
    }
}

/// # Safety
///
/// All zeros must be a `T`.
unsafe fn list<T>(ask: impl Fn(*mut u32, *mut T) -> u32) -> Vec<T> {
    let mut count = 0;
    ask(&mut count, null_mut());
    // SAFETY: the caller's promise.
    let mut items: Vec<T> = (0..count).map(|_| unsafe { std::mem::zeroed() }).collect();
    let filled = count > 0 && ask(&mut count, items.as_mut_ptr()) == 0;
    items.truncate(if filled { count as usize } else { 0 });
    items
}

/// # Safety
///
/// `device` must be valid, `tag` must be that of `T`, and all zeros must be a `T`.
unsafe fn query<T>(ask: Query<T>, device: Handle, tag: u32) -> Option<T> {
    // SAFETY: the caller's promises.
    unsafe {
        let mut properties = Tagged { tag, next: null_mut(), body: std::mem::zeroed() };
        (ask(device, &mut properties) == 0).then_some(properties.body)
    }
}

fn text(bytes: &[u8]) -> String {
    CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into()
}
