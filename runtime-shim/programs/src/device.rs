//! What DPC++'s rules need to know about a device.

use jitcache_image::sycl::{Image, Value};

const INTEL: u32 = 0x8086;
const ASPECT_FP16: u32 = 5;
const ASPECT_FP64: u32 = 6;

/// A device's API, and for OpenCL its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum DeviceKind {
    OpenClCpu,
    OpenClGpu,
    OpenClAccelerator,
    LevelZero,
    Cuda,
    Hip,
    NativeCpu,
}

/// What decides the image and the options that a device gets.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Device {
    pub kind: DeviceKind,
    pub name: String,
    /// The PCI vendor id.
    pub vendor_id: u32,
    /// The PCI device id, or 0.
    pub device_id: u32,
    /// As `-fsycl-targets` names it: `intel_gpu_pvc`, `nvidia_gpu_sm_90`, `amd_gpu_gfx90a`,
    /// `spir64_x86_64`. Without one, no image that is for a single architecture is chosen.
    pub architecture: Option<String>,
    pub fp16: bool,
    pub fp64: bool,
    /// Whether it converts `bfloat16` in hardware.
    pub bfloat16: bool,
}

impl Device {
    /// A device with `half` and `double`, of which nothing else is known.
    pub fn new(kind: DeviceKind, name: impl Into<String>) -> Self {
        Self {
            kind,
            name: name.into(),
            vendor_id: 0,
            device_id: 0,
            architecture: None,
            fp16: true,
            fp64: true,
            bfloat16: false,
        }
    }

    pub(crate) fn is_opencl(&self) -> bool {
        use DeviceKind::*;
        matches!(self.kind, OpenClCpu | OpenClGpu | OpenClAccelerator)
    }

    pub(crate) fn is_intel_gpu(&self) -> bool {
        matches!(self.kind, DeviceKind::OpenClGpu | DeviceKind::LevelZero)
            && self.vendor_id == INTEL
    }

    pub(crate) fn is_ponte_vecchio(&self) -> bool {
        self.is_intel_gpu() && self.device_id & 0xFF00 == 0x0B00
    }

    /// Whether `image` is for any architecture, or for this one.
    pub(crate) fn has_architecture_for(&self, image: &Image<'_>) -> bool {
        requirement(image, "compile_target").is_none_or(|wanted| {
            self.architecture.as_ref().is_some_and(|name| name.as_bytes() == wanted)
        })
    }

    /// A floating-point type that `image` uses and the device lacks.
    pub(crate) fn lacks(&self, image: &Image<'_>) -> Option<&'static str> {
        let (aspects, _) = requirement(image, "aspects")?.as_chunks();
        aspects.iter().find_map(|aspect| match u32::from_le_bytes(*aspect) {
            ASPECT_FP16 if !self.fp16 => Some("half"),
            ASPECT_FP64 if !self.fp64 => Some("double"),
            _ => None,
        })
    }
}

fn requirement<'a>(image: &Image<'a>, name: &str) -> Option<&'a [u8]> {
    match image.property("device requirements", name)? {
        Value::Bytes(bytes) => Some(bytes),
        Value::Number(_) => None,
    }
}
