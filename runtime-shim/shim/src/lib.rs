//! `libjitcache.so`: the hooks that serve unmodified programs, and the C API.
//!
//! Each backend is one module. It says how to describe, run, capture and load a build, and leaves
//! the rest to `jitcache_flow`.

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the shim's trampolines are written for Linux on x86-64");

mod backends;
mod cuda;
mod embedding;
mod guard;
mod kit;
mod level_zero;
mod opencl;
mod preload;
mod private;

use backends::APIS;
