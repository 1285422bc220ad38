use std::env;

use super::{
    settings::{in_user_cache, set, starts},
    table::{BASE, Cached, Clock, OwnCache, Parts, RelativePaths, Table},
};

/// The starts of its settings that concern its cache, its messages or its threads.
const OTHERS: &[&str] = &[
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

/// What Clang reads to link a kernel at its first launch, which is after the build was observed.
const LINKING: [&str; 4] =
    ["CLANG_NO_DEFAULT_CONFIG", "COMPILER_PATH", "CONDA_BUILD_SYSROOT", "LIBRARY_PATH"];

pub static POCL: Table = Table {
    name: "PoCL",
    libraries: &["libpocl.so"],
    parts: &[
        Parts::In("pocl", &["libpocl-"]),
        Parts::In("../share/pocl", &["kernel-"]),
        Parts::In("../../share/pocl", &["kernel-"]),
        Parts::Needed(&["libLLVM", "libclang"]),
    ],
    variables: Some(|name| {
        (name.starts_with("POCL_") && !starts(name, OTHERS))
            || name == "LLVM_OVERRIDE_PRODUCER"
            || LINKING.contains(&name)
    }),
    harmless_variables: &["POCL_KERNEL_CACHE", "POCL_DEBUG", "POCL_DEBUG_LLVM_PASSES"],
    programs: &[Parts::In("../bin", &["llvm-spirv"]), Parts::In("../../bin", &["llvm-spirv"])],
    own_cache: Some(OwnCache {
        folders: || {
            let mut usual = ["pocl/kcache", "pocl/uncached"].map(in_user_cache).to_vec();
            let setting = env::var_os("POCL_KERNEL_CACHE");
            if setting.is_some_and(|value| !value.as_encoded_bytes().starts_with(b"1")) {
                usual.reverse();
            }
            set("POCL_CACHE_DIR").map_or(usual, |folder| vec![folder])
        },
        classify,
    }),
    clock: Clock::Observed,
    relative_paths: RelativePaths::Kept,
    search_folders: &["include"],
    // They compile each kernel again at its first launch.
    has_busy_threads: true,
    ..BASE
};

/// A program's folder is named like `AB/CDEF…`, or with the cache off `_UNCACHED_abcdef`.
fn classify(name: &str) -> Option<Cached> {
    let is_letters = |step: &str, count| {
        step.len() == count && step.bytes().all(|byte| (b'A'..=b'P').contains(&byte))
    };
    let steps: Vec<_> = name.split('/').collect();
    let inside = match steps[..] {
        [first, second, ref inside @ ..] if is_letters(first, 2) && is_letters(second, 37) => {
            inside
        }
        [first, ref inside @ ..] if first.starts_with("_UNCACHED_") => inside,
        _ => return None,
    };
    Some(match inside {
        [] | ["last_accessed"] => Cached::Bookkeeping,
        ["program.bc" | "build.log"] => Cached::Dispensable,
        _ if inside.contains(&"..") => return None,
        _ => Cached::Result,
    })
}
