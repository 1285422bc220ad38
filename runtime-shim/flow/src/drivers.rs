//! What each vendor's driver is made of, and what changes its code behind the API's back.

use std::{
    collections::HashSet,
    env,
    fs::File,
    path::{Path, PathBuf},
};

use object::{Object, ObjectSection, ReadCache};

use crate::{
    Bypass, Environment, Facts,
    identity::{add_libraries, files_in, is_named, libraries_near, loaded_libraries},
    settings::{is_on, variable},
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
}

/// PoCL's settings that concern its cache, its messages or its threads.
const POCL_HARMLESS: [&str; 10] = [
    "POCL_CACHE_DIR",
    "POCL_KERNEL_CACHE",
    "POCL_DEBUG",
    "POCL_TRACING",
    "POCL_AFFINITY",
    "POCL_DEVICES",
    "POCL_DUMP_TASK_GRAPHS",
    "POCL_MAX_PTHREAD_COUNT",
    "POCL_CPU_MAX_CU_COUNT",
    "POCL_MEMORY_LIMIT",
];

/// What changes the code of Intel's GPU driver without its debug keys. A debugger or an
/// instrumenting tool gets code of its own.
const INTEL_GPU_CODE: [&str; 5] =
    ["IGC_", "NEO_", "OverrideDefaultFP64Settings", "ONEAPI_PVC_", "ZET_ENABLE_PROGRAM_"];

/// Its settings that concern its cache, the loader, or which devices a process sees.
const INTEL_GPU_HARMLESS: [&str; 3] = ["NEO_CACHE_", "ZE_", "ZES_"];

/// Names that any library may hold, and that differ between one shell and the next.
const EVERYDAY: [&str; 14] = [
    "_",
    "HOME",
    "HOSTNAME",
    "LANG",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LOGNAME",
    "OLDPWD",
    "PATH",
    "PWD",
    "SHELL",
    "TERM",
    "TMPDIR",
    "USER",
];

impl Family {
    /// The starts of the names of the library that implements the API.
    pub fn library_names(self) -> &'static [&'static str] {
        match self {
            Self::IntelCpu => &["libintelocl"],
            Self::IntelGpu => &["libigdrcl", "libze_intel_gpu"],
            Self::Pocl => &["libpocl.so"],
            Self::Nvidia => &["libnvidia-opencl", "libcuda.so"],
            Self::Amd => &["libamdocl"],
            Self::Other => &[],
        }
    }

    /// Adds the identity of `library`, and of the compiler behind it, to a key's `compiler` field.
    pub fn identify(self, library: &Path, compiler: &mut Facts) -> Result<(), Bypass> {
        let library = library.canonicalize().unwrap_or_else(|_| library.to_owned());
        let folder = library.parent().unwrap_or(Path::new("/"));
        let mut files = match self {
            Self::IntelCpu => {
                let code = ["libcommon_clang", "libopencl-clang", "libOclCpu", "libcpu_device"];
                let built_ins = ["clbltfn", "cllibrary", "libocl_svml", "__ocl_svml"];
                files_in(folder, &[code, built_ins].concat())
            }
            Self::IntelGpu => libraries_near(&library, &["libigc", "libigdfcl", "libopencl-clang"]),
            Self::Pocl => [
                files_in(&folder.join("pocl"), &["libpocl-"]),
                files_in(&folder.join("../share/pocl"), &["kernel-"]),
                files_in(&folder.join("../../share/pocl"), &["kernel-"]),
                needed(&library, &["libLLVM", "libclang"]),
            ]
            .concat(),
            Self::Nvidia => files_in(
                folder,
                &["libnvidia-nvvm", "libnvidia-ptxjitcompiler", "libnvidia-gpucomp"],
            ),
            Self::Amd => libraries_near(&library, &["libamd_comgr"]),
            Self::Other => needed(&library, &["libLLVM", "libclang", "libSPIRV"]),
        };
        files.push(library);
        add_libraries(compiler, "libraries", files)
    }

    /// The settings that change the code of the driver in `library`. `start` watches every variable
    /// and no file, and was made when the driver started.
    pub fn environment(self, library: &Path, start: Environment) -> Environment {
        let starting = |prefixes: &'static [&str]| {
            move |name: &str| prefixes.iter().any(|prefix| name.starts_with(prefix))
        };
        match self {
            Self::IntelCpu => {
                let beside = library.canonicalize().unwrap_or_default().with_file_name("cl.cfg");
                let prefixes = &["CL_CONFIG_", "VOLCANO_", "OCLBACKEND_", "OPENCL_PROGRAM_"];
                let start = start.narrowed(starting(prefixes));
                start.with_file("cl.cfg", beside).with_file("./cl.cfg", "cl.cfg")
            }
            Self::IntelGpu => {
                let (always, harmless) = (starting(&INTEL_GPU_CODE), starting(&INTEL_GPU_HARMLESS));
                if !is_on("NEOReadDebugKeys") {
                    return start.narrowed(move |name| always(name) && !harmless(name));
                }
                // The debug keys have no common prefix.
                let known = named_in(library);
                let start =
                    start.narrowed(move |name| (always(name) || known(name)) && !harmless(name));
                start
                    .with_file("igdrcl.config", "igdrcl.config")
                    .with_file("neo.config", "neo.config")
            }
            Self::Pocl => {
                let harmless = starting(&POCL_HARMLESS);
                start.narrowed(move |name| name.starts_with("POCL_") && !harmless(name))
            }
            Self::Nvidia => start.narrowed(starting(&[
                "CUDA_FORCE_",
                "CUDA_DISABLE_",
                "CUDA_JIT_",
                "CUDA_PTX",
                "NV_NVVM_",
                "NVVM_",
                "__NV_",
            ])),
            Self::Amd => start.narrowed(starting(&["AMD_OCL_", "AMD_COMGR_", "GPU_DUMP_"])),
            Self::Other => start.narrowed(named_in(library)),
        }
    }

    /// Refuses settings under which the driver loads no binary. Intel's GPU driver then compiles the
    /// SPIR-V inside one, without the specialization constants that it was built with.
    pub fn refuse_settings(self) -> Result<(), Bypass> {
        let refuse = |name| Err(Bypass::new("always-rebuilds", name));
        let is_off = |name| variable(name).is_some() && !is_on(name);
        let is_rebuild = |prefix| is_on(&format!("{prefix}RebuildPrecompiledKernels"));
        match self {
            Self::IntelGpu if is_off("ONEAPI_PVC_SEND_WAR_WA") => refuse("ONEAPI_PVC_SEND_WAR_WA"),
            Self::IntelGpu if ["", "NEO_", "NEO_OCL_", "NEO_L0_"].into_iter().any(is_rebuild) => {
                refuse("RebuildPrecompiledKernels")
            }
            _ => Ok(()),
        }
    }

    /// The folders of the driver's own cache and temporary files.
    pub fn private_folders(self) -> Vec<PathBuf> {
        let home = |path: &str| variable("HOME").map(|home| Path::new(&home).join(path));
        let cache = |name: &str| {
            let cache = variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| home(".cache"));
            cache.unwrap_or_else(|| "/tmp".into()).join(name)
        };
        let set = |name: &str| variable(name).map(PathBuf::from);
        match self {
            Self::Pocl => set("POCL_CACHE_DIR")
                .map_or_else(|| vec![cache("pocl/kcache"), cache("pocl/uncached")], |it| vec![it]),
            Self::Nvidia => set("CUDA_CACHE_PATH").or_else(|| home(".nv")).into_iter().collect(),
            Self::IntelGpu => {
                vec![set("NEO_CACHE_DIR").unwrap_or_else(|| cache("neo_compiler_cache"))]
            }
            _ => Vec::new(),
        }
    }
}

fn section(library: &Path, name: &str) -> Option<Vec<u8>> {
    let data = ReadCache::new(File::open(library).ok()?);
    Some(object::File::parse(&data).ok()?.section_by_name(name)?.data().ok()?.to_vec())
}

/// The loaded libraries with one of `prefixes` that `library` names as its own.
fn needed(library: &Path, prefixes: &[&str]) -> Vec<PathBuf> {
    let names = section(library, ".dynstr").unwrap_or_default();
    let is_needed = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        is_named(path, prefixes) && memchr::memmem::find(&names, name).is_some()
    };
    loaded_libraries().into_iter().filter(is_needed).collect()
}

/// Picks every variable that `library` might read: those whose name ends one of its strings. One
/// that is set later is taken to be among them.
fn named_in(library: &Path) -> impl Fn(&str) -> bool + Send + Sync + 'static {
    let mut foreign: HashSet<String> = HashSet::new();
    if let Some(strings) = section(library, ".rodata") {
        foreign.extend(env::vars_os().filter_map(|(name, _)| name.into_string().ok()));
        foreign.retain(|name| {
            memchr::memmem::find(&strings, format!("{name}\0").as_bytes()).is_none()
        });
    }
    move |name| {
        !foreign.contains(name) && !EVERYDAY.contains(&name) && !name.starts_with("JITCACHE_")
    }
}

/// Refuses options that make a compiler write files.
pub fn refuse_side_effects(options: &[u8]) -> Result<(), Bypass> {
    let flags = ["dump", "save-temps", "ftime-trace", "cl-intel-dump"];
    let mut words = options.split(u8::is_ascii_whitespace).map(String::from_utf8_lossy);
    let writes = |word: &str| {
        word.starts_with('-') && flags.iter().any(|it| word.trim_start_matches('-').starts_with(it))
    };
    words.find(|word| writes(word)).map_or(Ok(()), |word| Err(Bypass::new("side-effect", word)))
}
