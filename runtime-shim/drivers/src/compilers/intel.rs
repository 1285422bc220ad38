use super::{
    settings::{in_user_cache, is_hexadecimal, means_on, set, starts},
    table::{BASE, Cached, Clock, DebugKeys, OwnCache, Parts, Place, RelativePaths, Table},
};

const SEARCH_FOLDERS: &[&str] = &["/usr/local/include", "include", "/usr/include"];

pub static INTEL_CPU: Table = Table {
    name: "Intel's CPU runtime",
    libraries: &["libintelocl"],
    parts: &[
        Parts::In(".", &["libcommon_clang", "libopencl-clang", "libOclCpu", "libcpu_device"]),
        Parts::In(".", &["clbltfn", "cllibrary", "libocl_svml", "__ocl_svml"]),
    ],
    variables: Some(|name| {
        starts(name, &["CL_CONFIG_", "VOLCANO_", "OCLBACKEND_", "OPENCL_PROGRAM_"])
            || ["DISABLE_INFER_AS", "LLVM_OVERRIDE_PRODUCER", "NO_OVERRIDE_CLANG_VERSION"]
                .contains(&name)
    }),
    files: &[("cl.cfg", Place::BesideLibrary("cl.cfg")), ("./cl.cfg", Place::Path("cl.cfg"))],
    // How work-groups are spread over threads.
    harmless_variables: &["SYCL_CPU_SCHEDULE", "DPCPP_CPU_SCHEDULE"],
    // It finds its own folder in the first.
    harmless_paths: &["/proc/self/maps", "/proc/self/fd", "/proc/self/fd/#"],
    clock: Clock::Observed,
    relative_paths: RelativePaths::MayBecomeAbsolute,
    search_folders: SEARCH_FOLDERS,
    ..BASE
};

/// Its settings that concern its cache, the loader, or which devices a process sees.
const GPU_OTHERS: &[&str] = &["NEO_CACHE_", "ZE_", "ZES_"];

pub static INTEL_GPU: Table = Table {
    name: "Intel's GPU driver",
    libraries: &["libigdrcl", "libze_intel_gpu"],
    parts: &[Parts::Near(&["libigc", "libigdfcl", "libopencl-clang"])],
    // A debugger or an instrumenting tool gets code of its own.
    variables: Some(|name| {
        let code = ["IGC_", "NEO_", "OverrideDefaultFP64Settings", "ONEAPI_PVC_"];
        (starts(name, &code) && !starts(name, GPU_OTHERS))
            || starts(name, &["ZET_ENABLE_PROGRAM_", "LLVM_OVERRIDE_PRODUCER"])
    }),
    debug_keys: Some(DebugKeys {
        switch: "NEOReadDebugKeys",
        files: &["igdrcl.config", "neo.config"],
        except: GPU_OTHERS,
    }),
    files: &[("Options.txt", Place::Path("/tmp/IntelIGC/debugFlags/Options.txt"))],
    // It then compiles the SPIR-V inside a binary, without the constants that it was built with.
    always_rebuilds: || {
        let value = |name: &str| Some(means_on(set(name)?.as_os_str().as_encoded_bytes()));
        let rebuilds = |prefix| value(&format!("{prefix}RebuildPrecompiledKernels")) == Some(true);
        if value("ONEAPI_PVC_SEND_WAR_WA") == Some(false) {
            return Some("ONEAPI_PVC_SEND_WAR_WA");
        }
        let prefixes = ["", "NEO_", "NEO_OCL_", "NEO_L0_"];
        prefixes.into_iter().any(rebuilds).then_some("RebuildPrecompiledKernels")
    },
    harmless_variables: &["NEO_CACHE_PERSISTENT", "NEO_CACHE_DIR", "NEO_CACHE_MAX_SIZE"],
    own_cache: Some(OwnCache {
        folders: || {
            let today = set("NEO_CACHE_DIR").unwrap_or_else(|| in_user_cache("neo_compiler_cache"));
            let older = ["cl_cache", "l0_cache"]
                .map(|name| set(&format!("{name}_dir")).unwrap_or_else(|| name.into()));
            [today].into_iter().chain(older).collect()
        },
        classify: |name| match name.split_once('.') {
            Some((hash, "cl_cache" | "l0_cache")) if is_hexadecimal(hash) => {
                Some(Cached::Dispensable)
            }
            _ => (name == "config.file").then_some(Cached::Bookkeeping),
        },
    }),
    clock: Clock::Observed,
    relative_paths: RelativePaths::MayBecomeAbsolute,
    search_folders: SEARCH_FOLDERS,
    ..BASE
};
