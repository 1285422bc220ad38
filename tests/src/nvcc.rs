//! nvcc and other compilers that run as programs, with a counter in each of their processes.

use std::path::PathBuf;

use crate::{Calls, Rig, Sandbox, Workload, images::site_packages, toolchain};

pub fn pinned() -> Option<PathBuf> {
    Some(site_packages("compilers")?.join("nvidia/cu13/bin/nvcc"))
}

pub fn newest() -> Option<PathBuf> {
    let folders = std::fs::read_dir(site_packages("nvcc-newest")?.join("nvidia")).ok()?.flatten();
    folders.map(|folder| folder.path().join("bin/nvcc")).find(|nvcc| nvcc.exists())
}

/// `cmake`, `ninja`, `ccache`, `sccache`, or a second GCC.
pub fn tool(name: &str) -> Option<PathBuf> {
    Some(toolchain::part("commands")?.join("bin").join(name))
}

pub fn rig() -> Rig {
    let mut sandbox = Sandbox::new();
    sandbox.set("LD_PRELOAD", Workload::c("counter/main.c").shared("libmain.so").build());
    Rig::new(sandbox)
}

/// How often the compiler `name` really ran.
pub fn runs(calls: &Calls, name: &str) -> usize {
    calls.0.iter().filter(|line| line.strip_prefix("compile ") == Some(name)).count()
}
