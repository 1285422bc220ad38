//! The drivers behind OpenCL and Level Zero, by vendor. `jitcache_drivers` has their tables.

use std::path::PathBuf;

use jitcache_drivers::compilers::{self, Table};

use crate::{
    Bypass, Reason, compiler,
    identity::{self, is_named, loaded_libraries},
};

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

    /// The starts of the names of the library that implements the API.
    pub fn library_names(self) -> &'static [&'static str] {
        self.table().libraries
    }

    /// Where the driver may keep its own cache. The first is the folder in use.
    pub fn private_folders(self) -> Vec<PathBuf> {
        self.table().own_cache.map(|cache| (cache.folders)()).unwrap_or_default()
    }
}

/// Starts to identify Intel's CPU runtime, if it is loaded. Its files are large, and have no build id.
pub fn prepare() {
    let table = Family::IntelCpu.table();
    for library in loaded_libraries().into_iter().filter(|it| is_named(it, table.libraries)) {
        identity::prepare(library.clone(), move || compiler::parts_of(&library, table.parts));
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
