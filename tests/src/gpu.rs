//! A real NVIDIA GPU, with `nvcc` and a `python3` that has CuPy, PyTorch and JAX on the `PATH`.

use std::{env, path::PathBuf, process::Command};

use crate::{Sandbox, Workload, source};

/// `nvcc`'s options for code that every GPU must compile.
pub const PTX_ONLY: [&str; 2] = ["-gencode", "arch=compute_75,code=compute_75"];

/// A sandbox with the machine's CUDA, and the vendors' caches at their defaults.
pub fn sandbox() -> Sandbox {
    let mut sandbox = Sandbox::new();
    for name in ["PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES"] {
        if let Some(value) = env::var_os(name) {
            sandbox.set(name, value);
        }
    }
    // Or JAX would take three quarters of the memory from the tests beside it.
    sandbox.unset("CUDA_CACHE_DISABLE").set("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
    sandbox
}

/// Gives `command` a new home, as a new container has, so that the vendors' caches are empty.
pub fn in_new_home(sandbox: &Sandbox, mut command: Command) -> Command {
    let home = tempfile::tempdir_in(sandbox.root()).unwrap().keep();
    std::fs::create_dir(home.join(".cache")).unwrap();
    command.env("XDG_CACHE_HOME", home.join(".cache")).env("HOME", home);
    command
}

/// A file in `tests/workloads/cuda/`, for `nvcc`.
pub fn nvcc(name: &str) -> Workload {
    Workload::new("nvcc", format!("cuda/{name}"))
}

/// Thrust's sorts, as PTX only.
pub fn sorts() -> PathBuf {
    nvcc("sorts.cu").args(PTX_ONLY).build()
}

/// A script in `tests/workloads/cuda/`.
pub fn script(name: &str) -> String {
    source(format!("cuda/{name}.py")).display().to_string()
}
