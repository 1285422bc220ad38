//! Chooses among the images of one kernel, as DPC++ and `urDeviceSelectBinary` do.

use jitcache_image::sycl::Image;

use crate::device::{Device, DeviceKind};
use crate::error::{Error, Result};

const PORTABLE: &str = "spir64";

/// The index of the image that `device` runs.
///
/// Images that are for another architecture are dropped. Among the rest only the target string
/// counts, except that a HIP device looks for its own name in each bundle.
pub fn select_image(device: &Device, images: &[&Image<'_>]) -> Result<usize> {
    if images.is_empty() {
        return Err(Error::NoCandidates);
    }
    let with_target = |target| {
        (0..images.len()).filter(move |index| {
            images[*index].target == target && device.has_architecture_for(images[*index])
        })
    };
    let first = |target| with_target(target).next();
    let last_portable = || with_target(PORTABLE).next_back();
    let chosen = match device.kind {
        DeviceKind::OpenClCpu => first("spir64_x86_64").or_else(last_portable),
        DeviceKind::OpenClGpu => first("spir64_gen").or_else(last_portable),
        DeviceKind::OpenClAccelerator => first("spir64_fpga").or_else(last_portable),
        DeviceKind::LevelZero => first("spir64_gen").or_else(|| first(PORTABLE)),
        DeviceKind::Cuda => first("nvptx64"),
        DeviceKind::Hip => with_target("amdgcn")
            .find(|index| bundle_holds(images[*index], device))
            .or_else(|| first("amdgcn")),
        DeviceKind::NativeCpu => first("native_cpu"),
    };
    chosen.ok_or_else(|| Error::NoImage { device: device.name.clone() })
}

/// An id reads `hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-`.
fn bundle_holds(image: &Image<'_>, device: &Device) -> bool {
    let processor = device.architecture.as_deref().and_then(|name| name.strip_prefix("amd_gpu_"));
    let ids = image.bundle_ids().unwrap_or_default();
    ids.iter().any(|id| id.split(['-', ':']).any(|word| Some(word) == processor))
}

#[cfg(test)]
mod tests {
    use jitcache_image::sycl::{Property, Value};

    use super::*;
    use crate::DeviceKind::*;

    fn select(device: &Device, images: &[Image<'_>]) -> Result<usize> {
        select_image(device, &images.iter().collect::<Vec<_>>())
    }

    fn with_architecture(kind: DeviceKind, name: &str) -> Device {
        Device { architecture: Some(name.into()), ..Device::new(kind, "") }
    }

    #[test]
    fn each_backend_has_its_first_choice_and_its_fallback() {
        let all = "spir64 nvptx64 spir64_fpga amdgcn spir64_gen native_cpu spir64_x86_64 spir64";
        let portable = "spir64 spir64 other";
        for (kind, targets, expected) in [
            (OpenClCpu, all, Some(6)),
            (OpenClGpu, all, Some(4)),
            (OpenClAccelerator, all, Some(2)),
            (LevelZero, all, Some(4)),
            (Cuda, all, Some(1)),
            (Hip, all, Some(3)),
            (NativeCpu, all, Some(5)),
            (OpenClCpu, portable, Some(1)),
            (OpenClGpu, portable, Some(1)),
            (OpenClAccelerator, portable, Some(1)),
            (LevelZero, portable, Some(0)),
            (Cuda, portable, None),
            (Hip, portable, None),
            (NativeCpu, portable, None),
            (OpenClCpu, "spir64_x86_64 spir64_x86_64", Some(0)),
            (OpenClCpu, "spir64_gen spir64-unknown-unknown SPIR64", None),
            (Cuda, "nvptx64-nvidia-cuda", None),
        ] {
            let images = targets.split(' ').map(|target| Image { target, ..Image::default() });
            let chosen = select(&Device::new(kind, "x"), &images.collect::<Vec<_>>());
            let expected = expected.ok_or(Error::NoImage { device: "x".into() });
            assert_eq!(chosen, expected, "{kind:?} among {targets}");
        }
        assert_eq!(select(&Device::new(Cuda, ""), &[]), Err(Error::NoCandidates));
    }

    #[test]
    fn an_image_for_another_architecture_is_dropped_first() {
        let compiled_for = |name: &'static str| {
            let (set, value) = ("SYCL/device requirements", Value::Bytes(name.as_bytes()));
            let properties = vec![Property { set, name: "compile_target", value }];
            Image { target: "spir64_gen", properties, ..Image::default() }
        };
        let portable = Image { target: "spir64", ..Image::default() };
        let images = [compiled_for("intel_gpu_skl"), compiled_for("intel_gpu_pvc"), portable];
        assert_eq!(select(&with_architecture(LevelZero, "intel_gpu_pvc"), &images), Ok(1));
        assert_eq!(select(&with_architecture(LevelZero, "intel_gpu_dg1"), &images), Ok(2));
        assert_eq!(select(&Device::new(LevelZero, ""), &images), Ok(2));
    }

    #[test]
    fn a_hip_device_takes_the_bundle_that_names_it() {
        let bundles = ["gfx906", "gfx90a:xnack-", "gfx1100"].map(|processor| {
            let id = format!("hipv4-amdgcn-amd-amdhsa--{processor}");
            let fields = [1, 0, 0, id.len() as u64].map(u64::to_le_bytes).concat();
            [b"__CLANG_OFFLOAD_BUNDLE__", &fields[..], id.as_bytes()].concat()
        });
        let images =
            bundles.each_ref().map(|binary| Image { target: "amdgcn", binary, ..Image::default() });
        for (name, expected) in [("gfx90a", 1), ("gfx1100", 2), ("gfx110", 0), ("gfx942", 0)] {
            let device = with_architecture(Hip, &format!("amd_gpu_{name}"));
            assert_eq!(select(&device, &images), Ok(expected), "{name}");
        }
    }
}
