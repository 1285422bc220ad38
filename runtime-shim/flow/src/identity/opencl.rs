//! The part of an OpenCL build's key that its device decides.

use std::{ffi::c_void, path::PathBuf};

use jitcache_drivers::compilers::{self, Table};

use super::{
    Compiler, Description, Environment, compiler, cpu_features,
    libraries::{self, is_named, library_at, loaded_libraries},
};
use crate::{Bypass, Reason};

const PLATFORM_VERSION: u32 = 0x0901;
const PLATFORM_NAME: u32 = 0x0902;
const DEVICE_TYPE: u32 = 0x1000;
const DRIVER_VERSION: u32 = 0x102D;
const EXTENSIONS: u32 = 0x1030;
const FEATURES: u32 = 0x106F;
const TYPE_CPU: u8 = 1 << 1;

const DEVICE_TEXTS: [(&str, u32); 4] =
    [("name", 0x102B), ("version", 0x102F), ("language", 0x103D), ("profile", 0x102E)];
const DEVICE_NUMBERS: [(&str, u32); 7] = [
    ("type", DEVICE_TYPE),
    ("vendor", 0x1001),
    ("address bits", 0x100D),
    ("compute capability major", 0x4000),
    ("compute capability minor", 0x4001),
    ("IP version", 0x4250),
    ("device id", 0x4251),
];

/// Whose driver a device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Family {
    IntelCpu,
    IntelGpu,
    Pocl,
    Nvidia,
    Amd,
    Other,
    Rusticl,
}

impl Family {
    pub fn table(self) -> &'static Table {
        match self {
            Self::IntelCpu => &compilers::INTEL_CPU,
            Self::IntelGpu => &compilers::INTEL_GPU,
            Self::Pocl => &compilers::POCL,
            Self::Nvidia => &compilers::NVIDIA_OPENCL,
            Self::Amd => &compilers::AMD_OPENCL,
            Self::Rusticl => &compilers::RUSTICL,
            Self::Other => &compilers::UNKNOWN,
        }
    }
}

/// Answers queries about one device.
pub trait Device {
    /// `clGetDeviceInfo`, or `None` if it fails.
    fn info(&self, parameter: u32) -> Option<Vec<u8>>;
    /// `clGetPlatformInfo` for the device's platform.
    fn platform_info(&self, parameter: u32) -> Option<Vec<u8>>;
    /// Addresses that may lie in the driver's library, best first: its dispatch table's entries.
    fn driver_addresses(&self) -> Vec<*const c_void>;
}

/// A device and its driver. Work it out once per device.
#[derive(Clone)]
#[non_exhaustive]
pub struct Target {
    pub family: Family,
    pub environment: Environment,
    compiler: Compiler,
    fixed: Description,
}

fn text(answer: Option<Vec<u8>>) -> String {
    String::from_utf8_lossy(&answer.unwrap_or_default()).trim_end_matches('\0').to_owned()
}

impl Target {
    /// `start` is `Environment::new(|_| true)`, made when the driver started.
    pub fn identify(device: &impl Device, start: Environment) -> Result<Self, Bypass> {
        let is_cpu =
            device.info(DEVICE_TYPE).is_some_and(|it| it.iter().any(|b| b & TYPE_CPU != 0));
        let platform = text(device.platform_info(PLATFORM_NAME));
        let version = text(device.platform_info(PLATFORM_VERSION));
        let family = match platform.as_str() {
            _ if version.to_lowercase().contains("pocl") => Family::Pocl,
            name if name.starts_with("Intel") && name.contains("Graphics") => Family::IntelGpu,
            name if name.starts_with("Intel") => Family::IntelCpu,
            name if name.starts_with("NVIDIA") => Family::Nvidia,
            name if name.starts_with("AMD") => Family::Amd,
            "rusticl" => Family::Rusticl,
            _ => Family::Other,
        };
        let library = driver_library(device, family)
            .ok_or_else(|| Reason::UnknownCompiler.because(format!("no library for {platform}")))?;

        let mut fixed = Description::default();
        for (label, parameter) in DEVICE_TEXTS {
            fixed.device.text(label, text(device.info(parameter)));
        }
        for (label, parameter) in DEVICE_NUMBERS {
            if let Some(number) = device.info(parameter) {
                let number = number.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
                fixed.device.text(label, number.to_string());
            }
        }
        // These become the preprocessor's macros.
        fixed.device.content("extensions", text(device.info(EXTENSIONS)));
        fixed.device.content("features", feature_names(&device.info(FEATURES).unwrap_or_default()));
        if is_cpu || family == Family::IntelCpu {
            fixed.device.text("host", cpu_features());
        }
        fixed.compiler.text("driver", text(device.info(DRIVER_VERSION))).text(&platform, version);
        let compiler = Compiler::new(family.table(), &library, start);
        compiler.identify(&mut fixed.compiler, "libraries", None)?;
        Ok(Self { family, environment: compiler.environment().clone(), compiler, fixed })
    }

    /// A description with the device, the compiler and the present environment filled in.
    pub fn describe(&self) -> Result<Description, Bypass> {
        let mut key = self.fixed.clone();
        key.watch(&self.compiler)?;
        Ok(key)
    }

    /// Whether one binary serves both.
    pub fn is_like(&self, other: &Self) -> bool {
        self.fixed == other.fixed
    }
}

/// The names in an array of `cl_name_version`. What follows a name's NUL may be unset.
fn feature_names(records: &[u8]) -> Vec<u8> {
    let name =
        |record: &'_ [u8]| record[4..].split_inclusive(|&byte| byte == 0).next().map(Vec::from);
    records.chunks_exact(68).filter_map(name).flatten().collect()
}

/// A tool may have put its own functions into the dispatch table, so a known name comes first.
fn driver_library(device: &impl Device, family: Family) -> Option<PathBuf> {
    let mut owners = device.driver_addresses().into_iter().filter_map(library_at);
    let first = owners.next();
    let is_known = |path: &PathBuf| is_named(path, family.table().libraries);
    let known = first.clone().into_iter().chain(owners).find(is_known);
    known.or_else(|| loaded_libraries().into_iter().find(is_known)).or(first)
}

/// Starts to identify Intel's CPU runtime, if it is loaded. Its files are large, and have no build id.
pub fn prepare() {
    let table = Family::IntelCpu.table();
    for library in loaded_libraries().into_iter().filter(|it| is_named(it, table.libraries)) {
        libraries::prepare(library.clone(), move || compiler::parts_of(&library, table.parts));
    }
}

/// Refuses options that make a compiler write files.
pub fn refuse_side_effects(options: &[u8]) -> Result<(), Bypass> {
    let flags = ["dump", "save-temps", "ftime-trace", "cl-intel-dump"];
    let mut words = options.split(u8::is_ascii_whitespace).map(String::from_utf8_lossy);
    let writes = |word: &str| {
        word.starts_with('-') && flags.iter().any(|it| word.trim_start_matches('-').starts_with(it))
    };
    words.find(|word| writes(word)).map_or(Ok(()), |word| Err(Reason::SideEffect.because(word)))
}
