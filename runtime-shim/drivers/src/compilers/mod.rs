//! One table for each compiler: what it is made of, what it reads unseen, and what it is seen to
//! read that does not matter.
//!
//! A build is observed, and whatever it reads is an input. So a table needs only what a compiler
//! reads once, when it loads or in its first build, and the exact names of harmless things. A name
//! that is missing from the latter costs a miss.

mod amd;
pub mod commands;
mod intel;
mod mesa;
mod nvidia;
mod pocl;
mod settings;
mod table;

pub use self::{
    amd::{AMD_OPENCL, HIP_CLANG, HIPRTC},
    intel::{INTEL_CPU, INTEL_GPU},
    mesa::RUSTICL,
    nvidia::{CUDA_DRIVER, NVIDIA_OPENCL, NVJITLINK, NVRTC, NVVM},
    pocl::POCL,
    settings::{CACHES_OFF, means_on},
    table::*,
};
