//! All that is written for one processor.
//!
//! A hook is a trampoline. It asks a router where to go and jumps there, so a call that is left
//! alone has no frame of ours beneath it, and its function sees the true caller.

#![no_std]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("the trampolines are written for Linux on x86-64 and aarch64");

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// The address of a function.
pub type Address = *const core::ffi::c_void;

/// Ends `call` with `value`, when a router returns this.
pub fn finish(call: &mut Call, value: usize) -> Address {
    extern "C" fn identity(value: usize) -> usize {
        value
    }
    call.arguments[0] = value;
    identity as Address
}
