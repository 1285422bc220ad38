use super::{
    settings::{is_hexadecimal, set, starts},
    table::{BASE, Cached, Clock, OwnCache, Parts, RelativePaths, Sign, Table},
};

/// What NVVM and ptxas read, in whichever library they are.
fn is_compilers(name: &str) -> bool {
    starts(name, &["NVVM_", "LIBNVVM_", "NV_NVVM_", "__NV_", "PTXAS_", "FINALIZER_"])
        || ["LLVM_OVERRIDE_PRODUCER", "CAN_FINALIZE_DEBUG", "DUMP_KNOBS_TO_FILE"].contains(&name)
}

/// What bears on which code the driver picks or makes. It has switches like `CUDA_03b69110` too.
fn is_drivers(name: &str) -> bool {
    let starts_of_rest = [
        "FORCE_ALLOW_",
        "FORCE_BT",
        "FORCE_INTERTASK_",
        "JIT_",
        "PTX",
        "PREFER_",
        "DEVCODE_",
        "TEST_",
        "ENABLE_TMEM_",
    ];
    let is_rest = |rest| starts(rest, &starts_of_rest) || (rest.len() >= 8 && is_hexadecimal(rest));
    is_compilers(name) || name.strip_prefix("CUDA_").is_some_and(is_rest)
}

const NVIDIA: Table = Table {
    parts: &[],
    // `MAKEFLAGS` leads to make's job server, which only limits the number of threads.
    harmless_variables: &["MAKEFLAGS", "CUDA_CACHE_DISABLE", "AS_SECURE_LOG_FILE"],
    // The compilers start the driver for the sake of its cache.
    bystanders: &["libcuda.so"],
    own_cache: Some(OwnCache {
        folders: || {
            let usual = || Some(set("HOME")?.join(".nv/ComputeCache"));
            set("CUDA_CACHE_PATH").or_else(usual).into_iter().collect()
        },
        classify: |name| match name.split('/').collect::<Vec<_>>()[..] {
            ["index"] => Some(Cached::Bookkeeping),
            [a, b, rest] if a.len() == 1 && b.len() == 1 && rest.len() == 14 => {
                is_hexadecimal(&[a, b, rest].concat()).then_some(Cached::Dispensable)
            }
            _ => None,
        },
    }),
    ..BASE
};

pub static NVRTC: Table = Table {
    name: "NVRTC",
    libraries: &["libnvrtc"],
    variables: Some(|name| {
        is_compilers(name)
            || starts(name, &["NVRTC_APPEND", "NVRTC_PREPEND", "NVRTCWIZ", "EDG_"])
            || ["NVRTC_DISABLE_PCH", "NVRTC_PCH_HEAP_SIZE"].contains(&name)
    }),
    preprocessor: &[Sign::Path("__nv_nvrtc_builtin_header.h"), Sign::Variable("EDG_BASE")],
    clock: Clock::Scanned,
    relative_paths: RelativePaths::MayBecomeAbsolute,
    ..NVIDIA
};

pub static NVVM: Table = Table {
    name: "libNVVM",
    libraries: &["libnvvm."],
    variables: Some(is_compilers),
    own_cache: None,
    ..NVIDIA
};

pub static NVJITLINK: Table = Table {
    name: "nvJitLink",
    libraries: &["libnvJitLink"],
    variables: Some(|name| is_compilers(name) || name.starts_with("NVJITLINK_TRACE")),
    ..NVIDIA
};

pub static CUDA_DRIVER: Table = Table {
    name: "NVIDIA's driver",
    libraries: &["libcuda.so"],
    parts: &[Parts::In(".", &["libnvidia-nvvm", "libnvidia-ptxjitcompiler", "libnvidia-gpucomp"])],
    variables: Some(is_drivers),
    ..NVIDIA
};

pub static NVIDIA_OPENCL: Table = Table {
    name: "NVIDIA's OpenCL",
    libraries: &["libnvidia-opencl", "libcuda.so"],
    variables: Some(|name| {
        is_drivers(name)
            || starts(name, &["CUDA_FORCE_", "CUDA_DISABLE_", "NV_OPENCL_", "NVCL_", "NVVMCCWIZ"])
    }),
    preprocessor: &[Sign::Path("."), Sign::Variable("NVVM_IR_VER_CHK")],
    relative_paths: RelativePaths::Kept,
    ..CUDA_DRIVER
};
