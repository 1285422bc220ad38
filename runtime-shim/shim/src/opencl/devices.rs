//! Sorts devices into those that one binary serves.

use std::{
    collections::BTreeMap,
    ffi::c_void,
    mem::offset_of,
    process,
    sync::{Arc, Mutex, OnceLock},
};

use jitcache_flow::{
    Bypass,
    drivers::Family,
    opencl::{self, Target},
};
use opencl_sys::{cl_icd::cl_icd_dispatch, *};

use super::{
    driver::{Device, ask, below, call},
    pocl,
};
use crate::guard::lock;

/// Identical devices.
#[derive(Clone)]
pub struct Class {
    pub target: Arc<Target>,
    pub devices: Vec<Device>,
}

pub fn classes(devices: &[Device]) -> Result<Vec<Class>, Bypass> {
    let mut classes = Vec::<Class>::new();
    for &device in devices {
        let target = target(device)?;
        match classes.iter_mut().find(|class| class.target.is_like(&target)) {
            Some(class) => class.devices.push(device),
            None => classes.push(Class { target, devices: vec![device] }),
        }
    }
    Ok(classes)
}

/// Worked out once for each root device, as a sub-device's handle may be freed and used again.
/// Other threads wait for that, but never the child of a `fork`, which has not got the first thread.
fn target(device: Device) -> Result<Arc<Target>, Bypass> {
    type Slot = Arc<OnceLock<Result<Arc<Target>, Bypass>>>;
    static KNOWN: Mutex<BTreeMap<(u32, Device), Slot>> = Mutex::new(BTreeMap::new());

    let device = device.ancestry().last().unwrap_or(device);
    let key = (process::id(), device);
    let slot = Arc::clone(lock(&KNOWN).entry(key).or_default());
    slot.get_or_init(|| {
        let target =
            Target::identify(&device, below().start.clone()).and_then(|target| {
                match target.family {
                    Family::Pocl => pocl::refuse_sanitizer().map(|()| target),
                    _ => Ok(target),
                }
            });
        // The cause may pass, as a lack of descriptors does.
        target.map(Arc::new).inspect_err(|_| _ = lock(&KNOWN).remove(&key))
    })
    .clone()
}

impl opencl::Device for Device {
    fn info(&self, parameter: u32) -> Option<Vec<u8>> {
        Device::info(*self, parameter).ok()
    }

    fn platform_info(&self, parameter: u32) -> Option<Vec<u8>> {
        let platform = self.platform()?;
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe { call!(clGetPlatformInfo(platform, parameter, n, to, size)) })
            .ok()
    }

    fn driver_addresses(&self) -> Vec<*const c_void> {
        let extensions = self.platform_info(CL_PLATFORM_EXTENSIONS).unwrap_or_default();
        if memchr::memmem::find(&extensions, b"cl_khr_icd").is_none() {
            return below().table.clGetDeviceInfo.map(|it| it as _).into_iter().collect();
        }
        // SAFETY: with `cl_khr_icd`, every object starts with a pointer to its driver's table.
        unsafe {
            let table = *self.0.cast::<*const c_void>();
            let entry = table.byte_add(offset_of!(cl_icd_dispatch, clGetDeviceInfo));
            vec![*entry.cast(), table]
        }
    }
}
