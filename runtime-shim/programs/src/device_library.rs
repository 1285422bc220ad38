//! Tells DPC++'s device libraries from a program's own bitcode, by their file names.

use std::path::Path;

/// How the names of DPC++'s own libraries go on after `libsycl-`.
const SYCL_LIBRARIES: [&str; 13] = [
    "asan",
    "bfloat16",
    "cmath",
    "complex",
    "crt",
    "fallback-",
    "imf",
    "itt-",
    "msan",
    "native-bfloat16",
    "nativecpu_utils",
    "sanitizer",
    "tsan",
];

/// What bitcode is linked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkTarget {
    Nvptx,
    Amdgcn,
    NativeCpu,
}

impl LinkTarget {
    /// Whether the file's name is that of a device library. Its folder does not count.
    pub fn is_device_library(self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let of_target = match self {
            Self::Nvptx => {
                name.starts_with("devicelib-")
                    || name.contains("libspirv")
                    || name.contains("libdevice")
            }
            Self::Amdgcn => name.starts_with("devicelib-"),
            Self::NativeCpu => name.contains("libspirv"),
        };
        let has_suffix = name.ends_with(".bc") || self == Self::Nvptx && name.ends_with(".cubin");
        let library = name.strip_prefix("libsycl-").filter(|_| has_suffix);
        of_target
            || library
                .is_some_and(|rest| SYCL_LIBRARIES.iter().any(|known| rest.starts_with(known)))
    }

    /// Whether a link takes only the symbols that its first input needs: when that is no device
    /// library and all the others are.
    pub fn links_only_needed(self, inputs: &[impl AsRef<Path>]) -> bool {
        let mut libraries = inputs.iter().map(|input| self.is_device_library(input.as_ref()));
        inputs.len() > 1 && libraries.next() == Some(false) && libraries.all(|library| library)
    }
}

#[cfg(test)]
mod tests {
    use super::LinkTarget::*;

    #[test]
    fn each_target_has_its_own_library_names() {
        for (name, expected) in [
            ("devicelib-nvptx64-nvidia-cuda.bc", [true, true, false]),
            ("remangled-l64-signed_char.libspirv-nvptx64-nvidia-cuda.bc", [true, false, true]),
            ("/cuda/nvvm/libdevice/libdevice.10.bc", [true, false, false]),
            ("/cuda/nvvm/libdevice/app.bc", [false, false, false]),
            ("my-devicelib-app.bc", [false, false, false]),
            ("libsycl-crt.bc", [true, true, true]),
            ("libsycl-fallback-cmath-sm_50.cubin", [true, false, false]),
            ("libsycl-crt.spv", [false, false, false]),
            ("libsycl-app.bc", [false, false, false]),
        ] {
            let found =
                [Nvptx, Amdgcn, NativeCpu].map(|target| target.is_device_library(name.as_ref()));
            assert_eq!(found, expected, "{name}");
        }
    }

    #[test]
    fn only_a_program_followed_by_libraries_is_linked_as_needed() {
        for (target, inputs, expected) in [
            (Nvptx, "app.bc libspirv.bc libdevice.10.bc", true),
            (NativeCpu, "app.bc libspirv.bc libdevice.10.bc", false),
            (NativeCpu, "app.bc libspirv.bc", true),
            (Nvptx, "app.bc other.bc libspirv.bc", false),
            (Nvptx, "libspirv.bc libdevice.10.bc", false),
            (Nvptx, "app.bc", false),
        ] {
            let inputs: Vec<_> = inputs.split(' ').collect();
            assert_eq!(target.links_only_needed(&inputs), expected, "{target:?} {inputs:?}");
        }
    }
}
