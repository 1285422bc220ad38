//! Real device binaries and SYCL executables, made from `tests/workloads/images/`.

use std::path::PathBuf;

use crate::{Workload, source, toolchain};

/// The kernels of `app.cpp`.
pub const APP_KERNELS: [&str; 3] = ["_ZTS5Scale", "_ZTS6Square", "_ZTS7Advance"];
/// What `app.cpp` prints.
pub const APP_OUTPUT: &str = "42 25\n";
/// Makes an image of each kernel.
pub const SPLIT: &str = "-fsycl-device-code-split=per_kernel";

/// `kernels.cl` through `ocloc`. The SPIR-V for a single device is beside it, ending in `.spv`.
pub fn ocloc(devices: &str, format: &str) -> Option<PathBuf> {
    toolchain::file("/usr/bin/ocloc", "compilers")?;
    let ocloc = Workload::new(source("images/ocloc.sh"), "images/kernels.cl");
    Some(ocloc.args(["-device", devices, "--format", format]).build())
}

/// `kernels.cu` through `nvcc`.
pub fn nvcc(arguments: &str) -> Option<PathBuf> {
    Some(
        Workload::new(crate::nvcc::pinned()?, "images/kernels.cu")
            .args(arguments.split(' '))
            .build(),
    )
}

/// `kernels.cl` through DPC++'s `clang`.
pub fn clang(arguments: &str) -> Option<PathBuf> {
    let clang = Workload::new(llvm_tool("clang")?, "images/kernels.cl");
    Some(clang.args(arguments.split(' ')).build())
}

/// `app.cpp` through `icpx`. The slow first step is shared by all that differ only in `link`.
pub fn sycl_app(compile: &[&str], link: &[&str]) -> Option<PathBuf> {
    let prefix = toolchain::part("sycl")?;
    let object = Workload::sycl(&prefix, "images/app.cpp")
        .args(["-c", "-fPIC", "-Wno-unused-command-line-argument", "-Wno-unused-function"])
        .args(compile)
        .named("app.o");
    Some(Workload::sycl(&prefix, object.build()).args(compile).args(link).build())
}

/// `app.cpp` with an image for Intel's CPU runtime before the portable one.
pub fn fat_sycl_app(link: &[&str]) -> Option<PathBuf> {
    sycl_app(&["-fsycl-targets=spir64_x86_64,spir64"], link)
}

/// `imports.cpp`, whose kernels are linked with other images when it runs.
pub fn importing_sycl_app() -> Option<PathBuf> {
    let flags = ["-fsycl-allow-device-image-dependencies", SPLIT];
    Some(Workload::sycl(&toolchain::part("sycl")?, "images/imports.cpp").args(flags).build())
}

/// One of the LLVM programs that come with DPC++.
pub fn llvm_tool(name: &str) -> Option<PathBuf> {
    Some(toolchain::part("sycl")?.join("bin/compiler").join(name))
}

/// Where a part that is a Python environment has its packages.
pub fn site_packages(part: &str) -> Option<PathBuf> {
    let versions = toolchain::part(part)?.join("lib").read_dir().unwrap().flatten();
    versions.map(|version| version.path().join("site-packages")).find(|folder| folder.exists())
}
