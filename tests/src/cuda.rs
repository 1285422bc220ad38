//! NVRTC and nvJitLink, which need no GPU, behind the compile counter.

use std::path::PathBuf;

use crate::{Rig, Run, Sandbox, Workload, images::site_packages};

/// The library that counts the work of NVIDIA's compilers, for `LD_PRELOAD`.
pub fn counter() -> PathBuf {
    Workload::c("counter/cuda.c").arg("-ldl").shared("libcounter.so").build()
}

/// One major version of CUDA's libraries.
pub struct Toolkit {
    major: u32,
    nvidia: PathBuf,
}

impl Toolkit {
    /// `major` is 12 or 13.
    pub fn new(major: u32) -> Option<Self> {
        Some(Self { major, nvidia: site_packages("cuda")?.join("nvidia") })
    }

    /// The folder of the package that has `nvrtc` or `nvjitlink`.
    fn package(&self, api: &str) -> PathBuf {
        self.nvidia.join(match (self.major, api) {
            (12, "nvrtc") => "cuda_nvrtc",
            (12, _) => "nvjitlink",
            _ => "cu13",
        })
    }

    /// The library for `nvrtc` or `nvjitlink`.
    pub fn library(&self, api: &str) -> String {
        let name = if api == "nvrtc" { "libnvrtc" } else { "libnvJitLink" };
        format!("{}/lib/{name}.so.{}", self.package(api).display(), self.major)
    }

    /// A path in CUDA 13's runtime, such as `include`.
    pub fn runtime(&self, path: &str) -> String {
        self.nvidia.join("cu13").join(path).display().to_string()
    }

    fn workload(&self, api: &str) -> Workload {
        Workload::c(format!("cuda/{api}.c")).arg("-isystem").arg(self.package(api).join("include"))
    }

    /// `tests/workloads/cuda/API.c`, linked to its library.
    pub fn linked(&self, api: &str) -> PathBuf {
        let folder = self.package(api).join("lib");
        self.workload(api).arg(self.library(api)).library_folder(&folder).build()
    }

    /// The same, for the libraries that its `-L` options name.
    pub fn unlinked(&self, api: &str) -> PathBuf {
        self.workload(api).args(["-DBY_DLSYM", "-ldl"]).build()
    }

    /// A sandbox in which NVRTC finds its built-in headers.
    pub fn sandbox(&self) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox.set("LD_LIBRARY_PATH", self.runtime("lib"));
        sandbox
    }

    pub fn rig(&self) -> Rig {
        let mut sandbox = self.sandbox();
        sandbox.set("LD_PRELOAD", counter());
        Rig::new(sandbox)
    }
}

/// The source of a kernel that computes `expression`.
pub fn kernel(expression: &str) -> String {
    format!("extern \"C\" __global__ void value(int *out) {{ *out = {expression}; }}\n")
}

/// Leaves only the recordings in a sandbox's cache.
pub fn remove_binaries(sandbox: &Sandbox) {
    let entries = sandbox.jitcache(&["ls", "--json"]).succeed().json();
    let binaries = entries.as_array().unwrap().iter().filter(|entry| entry["kind"] == "binary");
    let keys = binaries.map(|entry| entry["key"].as_str().unwrap());
    sandbox.jitcache(&["rm"]).args(keys).succeed();
}
