use super::{
    settings::{in_user_cache, set, starts},
    table::{BASE, Cached, Clock, OwnCache, RelativePaths, Sign, Table},
};

/// Its binary is SPIR-V, so only what reaches Clang counts. The rest is compiled on loading.
pub static RUSTICL: Table = Table {
    name: "rusticl",
    libraries: &["libRusticlOpenCL"],
    variables: Some(|name| {
        let picks_devices = name == "RUSTICL_ENABLE";
        starts(name, &["RUSTICL_", "CLC_", "LLVM_OVERRIDE_PRODUCER"]) && !picks_devices
    }),
    // It opens its cache, and starts the device's threads, in the first build.
    harmless_variables: &[
        "HOME",
        "XDG_CACHE_HOME",
        "MESA_SHADER_CACHE_DIR",
        "MESA_SHADER_CACHE_DISABLE",
        "MESA_SHADER_CACHE_MAX_SIZE",
        "MESA_SHADER_CACHE_SHOW_STATS",
        "MESA_DISK_CACHE_SINGLE_FILE",
        "MESA_DISK_CACHE_MULTI_FILE",
        "MESA_DISK_CACHE_DATABASE",
        "MESA_DISK_CACHE_DATABASE_NUM_PARTS",
    ],
    // When that cache answers, the preprocessor is not seen, and nothing is stored.
    own_cache: Some(OwnCache {
        folders: || {
            let top = set("MESA_SHADER_CACHE_DIR").unwrap_or_else(|| in_user_cache(""));
            [top.join("mesa_shader_cache"), top].into_iter().chain(set("HOME")).collect()
        },
        classify: |name| {
            let is_own = name.starts_with("mesa_shader_cache") && !name.contains("..");
            (is_own || name.is_empty()).then_some(Cached::Bookkeeping)
        },
    }),
    preprocessor: &[Sign::Path("input.cl")],
    clock: Clock::Observed,
    relative_paths: RelativePaths::Kept,
    // They write its cache.
    has_busy_threads: true,
    ..BASE
};
