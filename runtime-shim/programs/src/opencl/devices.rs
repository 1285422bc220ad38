//! Finds the OpenCL devices that can run SYCL images.

use std::ffi::{OsStr, c_void};
use std::ptr::null_mut;

use jitcache_flow::opencl::Device as Queries;
use opencl_sys::{
    CL_DEVICE_EXTENSIONS, CL_DEVICE_ID_INTEL, CL_DEVICE_IL_VERSION, CL_DEVICE_NAME, CL_DEVICE_TYPE,
    CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, CL_DEVICE_VENDOR_ID,
};

use super::api::{Api, Raw, query, text};
use crate::device::{Device, DeviceKind};
use crate::error::Result;

/// The name of the system's loader.
pub const LOADER: &str = "libOpenCL.so.1";

/// An OpenCL device that takes SPIR-V.
#[derive(Clone)]
pub struct OpenClDevice {
    pub(super) api: &'static Api,
    pub(super) platform: Raw,
    pub(super) raw: Raw,
    /// The variables as they were when the driver started.
    pub(super) start: jitcache_flow::Environment,
}

// SAFETY: platforms and root devices are never released, and queries on them are thread-safe.
unsafe impl Send for OpenClDevice {}
// SAFETY: as above.
unsafe impl Sync for OpenClDevice {}

/// Every device of every platform that takes SPIR-V. `loader` is [`LOADER`], or a loader's path.
pub fn devices(loader: impl AsRef<OsStr>) -> Result<Vec<OpenClDevice>> {
    let start = jitcache_flow::Environment::new(|_| true);
    let api = Api::load(loader.as_ref())?;
    let mut found = Vec::new();
    // SAFETY: `list` passes room for `count` handles.
    for platform in list(|count, into, total| unsafe { (api.clGetPlatformIDs)(count, into, total) })
    {
        // SAFETY: as above, and the loader gave us `platform`.
        let devices = list(|count, into, total| unsafe {
            (api.clGetDeviceIDs)(platform, CL_DEVICE_TYPE_ALL, count, into, total)
        });
        let device = |raw| OpenClDevice { api, platform, raw, start: start.clone() };
        found.extend(devices.into_iter().map(device));
    }
    found.retain(|device| text(device.info(CL_DEVICE_IL_VERSION)).contains("SPIR-V"));
    Ok(found)
}

/// Having none is an error to OpenCL.
fn list(ask: impl Fn(u32, *mut Raw, *mut u32) -> i32) -> Vec<Raw> {
    let mut count = 0;
    ask(0, null_mut(), &mut count);
    let mut handles = vec![null_mut(); count as usize];
    if count == 0 || ask(count, handles.as_mut_ptr(), null_mut()) != 0 {
        handles.clear();
    }
    handles
}

impl OpenClDevice {
    /// What decides its images and options.
    pub fn facts(&self) -> Device {
        let number = |parameter| {
            let answer = self.info(parameter).unwrap_or_default();
            answer.first_chunk().copied().map_or(0, u32::from_le_bytes)
        };
        let kind = match u64::from(number(CL_DEVICE_TYPE)) {
            kind if kind & CL_DEVICE_TYPE_GPU != 0 => DeviceKind::OpenClGpu,
            kind if kind & CL_DEVICE_TYPE_CPU != 0 => DeviceKind::OpenClCpu,
            _ => DeviceKind::OpenClAccelerator,
        };
        let extensions = text(self.info(CL_DEVICE_EXTENSIONS));
        let has = |name| extensions.split_whitespace().any(|extension| extension == name);
        let is_x86 = kind == DeviceKind::OpenClCpu && cfg!(target_arch = "x86_64");
        Device {
            vendor_id: number(CL_DEVICE_VENDOR_ID),
            device_id: number(CL_DEVICE_ID_INTEL),
            architecture: is_x86.then(|| "spir64_x86_64".into()),
            fp16: has("cl_khr_fp16"),
            fp64: has("cl_khr_fp64"),
            bfloat16: has("cl_intel_bfloat16_conversions"),
            ..Device::new(kind, text(self.info(CL_DEVICE_NAME)))
        }
    }

    /// The `cl_device_id`.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw
    }
}

impl Queries for OpenClDevice {
    fn info(&self, parameter: u32) -> Option<Vec<u8>> {
        // SAFETY: the device is valid, and `query` passes room for `size` bytes.
        query(|size, into, total| unsafe {
            (self.api.clGetDeviceInfo)(self.raw, parameter, size, into, total)
        })
    }

    fn platform_info(&self, parameter: u32) -> Option<Vec<u8>> {
        // SAFETY: the platform is valid, and `query` passes room for `size` bytes.
        query(|size, into, total| unsafe {
            (self.api.clGetPlatformInfo)(self.platform, parameter, size, into, total)
        })
    }

    fn driver_addresses(&self) -> Vec<*const c_void> {
        // SAFETY: cl_khr_icd starts every object with a pointer to its driver's table of functions,
        // whose second to fourth entries are the queries above.
        unsafe { self.raw.cast::<*const [*const c_void; 4]>().read().read()[1..].to_vec() }
    }
}
