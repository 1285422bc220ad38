//! Sorts devices into those that one binary serves.

use std::{collections::BTreeMap, ffi::c_void, sync::Arc};

use jitcache_flow::{
    Bypass,
    identity::opencl::Family,
    identity::opencl::{self, Target},
    process::Lock,
};

use super::{
    driver::{Device, below, cl},
    pocl,
};
use crate::kit::Memo;

/// Identical devices.
#[derive(Clone)]
pub struct Class {
    pub target: Arc<Target>,
    pub devices: Vec<Device>,
}

impl Class {
    /// Orders classes alike in all processes that share their keys.
    pub fn rank(&self) -> Option<[u8; 32]> {
        Some(self.target.describe().ok()?.into_message("").key().0.0)
    }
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
fn target(device: Device) -> Result<Arc<Target>, Bypass> {
    static KNOWN: Lock<BTreeMap<Device, Arc<Memo<Arc<Target>>>>> = Lock::new(BTreeMap::new());

    let device = device.ancestry(cl()).last().unwrap_or(device);
    let slot = Arc::clone(KNOWN.lock().entry(device).or_default());
    slot.get_or_make(|| {
        let target = Target::identify(&Queries(device), below().start.clone())?;
        if target.family == Family::Pocl {
            pocl::refuse_sanitizer()?;
        }
        Ok(Arc::new(target))
    })
}

struct Queries(Device);

impl opencl::Device for Queries {
    fn info(&self, parameter: u32) -> Option<Vec<u8>> {
        self.0.info(cl(), parameter).ok()
    }

    fn platform_info(&self, parameter: u32) -> Option<Vec<u8>> {
        self.0.platform(cl())?.info(cl(), parameter).ok()
    }

    fn driver_addresses(&self) -> Vec<*const c_void> {
        self.0.driver_addresses(cl())
    }
}
