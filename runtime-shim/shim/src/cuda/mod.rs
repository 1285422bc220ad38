//! CUDA's four compilers: NVRTC, nvJitLink, the driver's linker and the driver's PTX JIT.

pub mod driver;
mod link;
pub mod nvjitlink;
pub mod nvrtc;
mod settings;
mod targets;
