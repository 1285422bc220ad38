//! A SYCL program manager that follows DPC++'s rules and builds through the cache.
//!
//! A [`ProgramManager`] knows a process's images and device globals. A [`Context`] builds programs
//! from them on one [`Backend`], and keeps its kernels and the globals' values.
//!
//! All may be shared between threads. One thread builds a program while the others wait. A compile error is given to every later caller, and other failures
//! are tried again. When the driver is out of memory, the context drops the programs that hold no global's value, and tries once more.
//!
//! A device global has one allocation for each device and context, whose address is written into each program that names it. With `device_image_scope`
//! it lives in the one program that holds it; two are an error. Copies block, and are checked against its size.
//!
//! `link_bitcode` runs `llvm-link` through the cache. It takes only the needed symbols if all inputs but the first are
//! device libraries; one that goes unrecognized links every library whole.
//!
//! Libraries of `-fsycl-device-lib-jit-link` are not linked. The tests compare selection and options with DPC++ 2025.3 on Intel's CPU runtime. The rules
//! for other devices and for ESIMD have table tests only.

mod backend;
mod context;
mod device;
mod device_library;
mod error;
mod globals;
mod image_id;
mod link;
mod manager;
mod memory;
mod once_map;
pub mod opencl;
mod options;
mod select;

pub use backend::{Backend, Constants, Job, Place};
pub use context::{Context, Kernel, Program, Request};
pub use device::{Device, DeviceKind};
pub use device_library::LinkTarget;
pub use error::Error;
pub use globals::{Global, GlobalName};
pub use link::{Linked, link_bitcode};
pub use manager::{Plan, ProgramManager, Registration};
pub use memory::images_at;
pub use options::{Environment, Options};
pub use select::select_image;
