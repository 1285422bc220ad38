//! Finds the OpenCL devices that can run SYCL images.

use std::ffi::{OsStr, c_void};

use jitcache_drivers::ffi::Opened;
use jitcache_drivers::opencl::sys::{
    CL_DEVICE_EXTENSIONS, CL_DEVICE_ID_INTEL, CL_DEVICE_IL_VERSION, CL_DEVICE_NAME, CL_DEVICE_TYPE,
    CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, CL_DEVICE_VENDOR_ID,
};
use jitcache_drivers::opencl::{self, Api};
use jitcache_flow::identity::opencl::Device as Queries;

use crate::device::{Device, DeviceKind};
use crate::error::{Error, Result};

/// An OpenCL device that takes SPIR-V.
#[derive(Clone)]
pub struct OpenClDevice {
    pub(super) api: &'static Api,
    pub(super) raw: opencl::Device,
    /// The variables as they were when the driver started.
    pub(super) start: jitcache_flow::Environment,
}

/// Every device of every platform that takes SPIR-V. `loader` is [`opencl::LOADER`], or a loader's path.
pub fn devices(loader: impl AsRef<OsStr>) -> Result<Vec<OpenClDevice>> {
    let start = jitcache_flow::Environment::new(|_| true);
    let load = |loader| {
        let (api, completeness) = Api::of(&Opened::first_of(&[loader])?);
        completeness.map(|()| &*Box::leak(Box::new(api)))
    };
    let api =
        load(loader).map_err(|error| Error::Backend(format!("cannot load OpenCL: {error}")))?;
    let all = opencl::Device::all(api).into_iter();
    let all = all.filter(|device| device.text(api, CL_DEVICE_IL_VERSION).contains("SPIR-V"));
    Ok(all.map(|raw| OpenClDevice { api, raw, start: start.clone() }).collect())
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
        let extensions = self.raw.text(self.api, CL_DEVICE_EXTENSIONS);
        let has = |name| extensions.split_whitespace().any(|extension| extension == name);
        let is_x86 = kind == DeviceKind::OpenClCpu && cfg!(target_arch = "x86_64");
        Device {
            vendor_id: number(CL_DEVICE_VENDOR_ID),
            device_id: number(CL_DEVICE_ID_INTEL),
            architecture: is_x86.then(|| "spir64_x86_64".into()),
            fp16: has("cl_khr_fp16"),
            fp64: has("cl_khr_fp64"),
            bfloat16: has("cl_intel_bfloat16_conversions"),
            ..Device::new(kind, self.raw.text(self.api, CL_DEVICE_NAME))
        }
    }

    /// The `cl_device_id`.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.0
    }
}

impl Queries for OpenClDevice {
    fn info(&self, parameter: u32) -> Option<Vec<u8>> {
        self.raw.info(self.api, parameter).ok()
    }

    fn platform_info(&self, parameter: u32) -> Option<Vec<u8>> {
        self.raw.platform(self.api)?.info(self.api, parameter).ok()
    }

    fn driver_addresses(&self) -> Vec<*const c_void> {
        self.raw.driver_addresses(self.api)
    }
}
