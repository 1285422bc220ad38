//! The vendors' libraries: their functions, types and constants. It knows nothing of the cache.
//!
//! Each API is a table of functions, filled from any [`ffi::Symbols`]: a library that is opened as an
//! application opens it, or what lies below the shim's hooks.

pub mod compilers;
pub mod cuda;
pub mod ffi;
pub mod hip;
pub mod level_zero;
pub mod nvjitlink;
pub mod nvvm;
pub mod opencl;
pub mod ptx_compiler;
pub mod rtc;
