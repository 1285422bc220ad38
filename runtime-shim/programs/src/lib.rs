//! A SYCL program manager that follows DPC++'s rules and builds through the cache.
//!
//! A [`ProgramManager`] knows a process's images and device globals. A [`Context`] builds programs
//! from them on one [`Backend`], and keeps its kernels and the globals' values.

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
