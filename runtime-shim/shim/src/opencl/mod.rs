//! OpenCL, as a loader layer or, where the loader has no layers, by preloading.
//!
//! Options are known only when a program is built, and by then the application holds its handle.
//! So on a hit a hidden program, made from the cached binary, stands in for that handle.

mod answers;
mod build;
mod create;
mod devices;
mod driver;
mod entry;
mod extensions;
mod for_class;
mod job;
mod kernels;
mod layer;
mod pocl;
mod pocl_lean;
mod probe;
mod program;
mod queries;
mod replay;
mod serve;

use crate::kit::Backend;

pub static BACKEND: Backend = Backend {
    name: "opencl",
    hooks: &[&entry::API],
    replay: replay::replay,
    probe: Some(probe::PROBE),
};
