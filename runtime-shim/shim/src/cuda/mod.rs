//! CUDA's compilers: NVRTC, libNVVM, nvJitLink, the driver's linker and the driver's PTX JIT.

pub mod driver;
pub mod nvjitlink;
pub mod nvrtc;
pub mod nvvm;
pub mod settings;
mod targets;
