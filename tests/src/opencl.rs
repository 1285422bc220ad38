//! Real OpenCL drivers, each behind the compile counter.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Rig, Sandbox, Workload, toolchain};

/// Makes the tests `pocl::NAME` and `intel::NAME` of each `fn NAME(&Runtime)`. PoCL takes a second
/// to start, so there the tests after a semicolon are left to the long suite.
#[macro_export]
macro_rules! on_each_runtime {
    ($($(#[$attribute:meta])* $test:ident),* $(,)?) => {
        $crate::on_each_runtime!(@on pocl: $($(#[$attribute])* $test),*);
        $crate::on_each_runtime!(@on intel: $($(#[$attribute])* $test),*);
    };
    ($($test:ident),*; $($slow:ident),*) => {
        $crate::on_each_runtime!(@on pocl: $($test,)* $(#[ignore = "long suite"] $slow),*);
        $crate::on_each_runtime!(@on intel: $($test,)* $($slow),*);
    };
    (@on $runtime:ident: $($(#[$attribute:meta])* $test:ident),*) => {
        mod $runtime {$(
            #[test]
            $(#[$attribute])*
            fn $test() {
                super::$test(&$crate::need!($crate::opencl::Runtime::$runtime()));
            }
        )*}
    };
}

pub struct Runtime {
    /// The driver's library.
    pub driver: PathBuf,
    /// Where its headers and loader are, unless they are the system's.
    pub prefix: Option<PathBuf>,
}

impl Runtime {
    /// conda-forge's PoCL, or without conda the system's.
    pub fn pocl() -> Option<Self> {
        toolchain::installed("opencl").map_or_else(Self::system_pocl, |_| Self::recent_pocl())
    }

    /// conda-forge's PoCL, for what a system's may be too old for.
    pub fn recent_pocl() -> Option<Self> {
        Self::registered("pocl.icd", toolchain::part("opencl")?, "opencl")
    }

    pub fn system_pocl() -> Option<Self> {
        let icd = toolchain::file("/etc/OpenCL/vendors/pocl.icd", "opencl applications")?;
        Some(Self { driver: driver_in(&icd), prefix: None })
    }

    /// Intel's CPU runtime.
    pub fn intel() -> Option<Self> {
        Self::registered("intel-ocl-cpu.icd", toolchain::part("sycl")?, "sycl")
    }

    /// Mesa's, on the CPU. It brings its own C library.
    pub fn rusticl() -> Option<Self> {
        let folder = toolchain::part("rusticl")?.join("usr/lib/x86_64-linux-gnu");
        Some(Self { driver: folder.join("libRusticlOpenCL.so.1"), ..Self::recent_pocl()? })
    }

    pub(crate) fn registered(icd: &str, prefix: PathBuf, part: &str) -> Option<Self> {
        let icd = toolchain::file(prefix.join("etc/OpenCL/vendors").join(icd), part)?;
        Some(Self { driver: driver_in(&icd), prefix: Some(prefix) })
    }

    /// A C program that sees this runtime's headers and loader, and is not linked to the loader.
    pub fn workload(&self, main: impl AsRef<Path>) -> Workload {
        let mut workload = Workload::c(main).arg("-ldl");
        let loader = self.driver.with_file_name("ld-linux-x86-64.so.2");
        if let Some(folder) = loader.parent().filter(|_| loader.exists()) {
            let flag = format!("-Wl,--disable-new-dtags,--dynamic-linker={}", loader.display());
            workload = workload.arg(flag).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(folder);
        }
        let Some(prefix) = &self.prefix else { return workload };
        workload.arg("-isystem").arg(prefix.join("include")).library_folder(&prefix.join("lib"))
    }

    /// `tests/workloads/opencl/NAME.c`, built.
    pub fn program(&self, name: &str) -> PathBuf {
        self.workload(format!("opencl/{name}.c")).arg("-lOpenCL").build()
    }

    /// The driver that counts the calls to `COUNTER_DRIVER`.
    pub fn counter(&self) -> PathBuf {
        self.workload("counter/opencl.c").shared("libcounter.so").build()
    }

    /// A sandbox whose only OpenCL platform is this one.
    pub fn sandbox(&self) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox.set("OCL_ICD_VENDORS", self.counter()).set("COUNTER_DRIVER", &self.driver);
        sandbox.set("RUSTICL_ENABLE", "llvmpipe");
        sandbox
    }

    pub fn rig(&self) -> Rig {
        Rig::new(self.sandbox())
    }
}

fn driver_in(icd: &Path) -> PathBuf {
    fs::read_to_string(icd).expect("a readable .icd file").trim().into()
}

/// The source of a kernel that computes `expression`.
pub fn kernel(expression: &str) -> String {
    format!("kernel void value(global int *out) {{ *out = {expression}; }}\n")
}

/// A SPIR-V file whose kernel computes specialization constant 1, by default 7.
pub fn spirv_with_constant() -> Option<String> {
    let assembler = toolchain::part("opencl")?.join("bin/spirv-as");
    let module = Workload::new(assembler, "opencl/constant.spvasm").named("constant.spv");
    Some(module.args(["--target-env", "spv1.0"]).build().display().to_string())
}
