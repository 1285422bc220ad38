//! Intel's GPU driver in its capture mode, where it compiles and loads code without a GPU.

use std::path::PathBuf;

use crate::opencl::Runtime;
use crate::{Rig, Sandbox, Workload, source, toolchain};

const DRIVER: &str = "/usr/lib/x86_64-linux-gnu/libze_intel_gpu.so.1";
const OPENCL_DRIVER: &str = "/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so";

/// The settings that make the driver write ZEBIN, as today's do. Its older format holds unset bytes,
/// which differ from build to build.
pub const ZEBIN: [&str; 2] = ["EnableZeBinary", "IGC_EnableZEBinary"];

/// Receiver 1 writes commands to a file in the working folder. Others open network connections.
fn capturing(mut sandbox: Sandbox) -> Rig {
    sandbox.set("NEOReadDebugKeys", "1").set("SetCommandStreamReceiver", "1");
    sandbox.set("ProductFamilyOverride", "tgllp");
    ZEBIN.iter().for_each(|name| _ = sandbox.set(name, "1"));
    Rig::new(sandbox)
}

/// A rig whose only Level Zero driver is this one, behind the compile counter.
pub fn rig() -> Option<Rig> {
    let driver = toolchain::file(DRIVER, "level-zero")?;
    toolchain::file("/usr/include/level_zero", "level-zero")?;
    let counter = Workload::c("counter/level_zero.c").arg("-Wl,--no-as-needed").arg(driver);
    let mut sandbox = Sandbox::new();
    sandbox.set("ZE_ENABLE_ALT_DRIVERS", counter.shared("libcounter.so").build());
    Some(capturing(sandbox))
}

/// A rig whose only OpenCL platform is this driver's, and the runtime to build programs for it.
pub fn opencl_rig() -> Option<(Rig, Runtime)> {
    let driver = toolchain::file(OPENCL_DRIVER, "level-zero")?;
    let runtime = Runtime { driver, prefix: Some(toolchain::part("opencl")?) };
    Some((capturing(runtime.sandbox()), runtime))
}

/// `tests/workloads/level_zero/NAME.cl` as SPIR-V that the driver's old compiler can read.
pub fn spirv(name: &str) -> PathBuf {
    let ocloc = Workload::new(source("images/ocloc.sh"), format!("level_zero/{name}.cl"));
    let flags = ["-device", "tgllp", "-spv_only", "-options", "-cl-std=CL2.0"];
    ocloc.args(flags).build().with_extension("spv")
}
