use super::{
    settings::{in_user_cache, set, starts},
    table::{BASE, Cached, Clock, OwnCache, Parts, Table},
};

pub static AMD_OPENCL: Table = Table {
    name: "AMD's OpenCL",
    libraries: &["libamdocl"],
    parts: &[Parts::Near(&["libamd_comgr"])],
    variables: Some(|name| starts(name, &["AMD_OCL_", "AMD_COMGR_", "GPU_DUMP_"])),
    ..BASE
};

pub static HIPRTC: Table = Table {
    name: "hipRTC",
    libraries: &["libhiprtc.", "libamdhip64"],
    parts: &[Parts::In(".", &["libhiprtc-builtins"])],
    // Its own switches are read straight from the environment, when it starts.
    variables: Some(|name| {
        let own = ["HIPRTC_", "GPU_ENABLE_W", "GPU_DUMP_", "AMD_GPU_", "HIP_ALWAYS_", "HIP_USE_"];
        let comgr = name.starts_with("AMD_COMGR_") && !name.starts_with("AMD_COMGR_CACHE");
        // A program may set these between builds. Outside the table, that would end its caching.
        let language = name.strip_suffix("_INCLUDE_PATH");
        let search =
            name == "CPATH" || matches!(language, Some("C" | "CPLUS" | "OBJC" | "OBJCPLUS"));
        starts(name, &own) || comgr || search || name == "LLVM_OVERRIDE_PRODUCER"
    }),
    // Clang looks for a linker along `PATH`, and then links within the process.
    harmless_variables: &["PATH", "AMD_COMGR_CACHE", "AMD_COMGR_CACHE_DIR"],
    harmless_paths: &["/proc/self/maps", "/proc/self/fd", "/proc/self/fd/#", "/dev/urandom"],
    own_cache: Some(OwnCache {
        folders: || vec![set("AMD_COMGR_CACHE_DIR").unwrap_or_else(|| in_user_cache("comgr"))],
        classify: |name| name.starts_with("llvmcache").then_some(Cached::Dispensable),
    }),
    clock: Clock::Observed,
    ..BASE
};

pub static HIP_CLANG: Table = Table { name: "Clang", variables: Some(|_| false), ..BASE };
