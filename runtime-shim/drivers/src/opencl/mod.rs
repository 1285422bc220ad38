//! OpenCL: a dispatch table, and the calls that we make on its objects.

mod api;
mod objects;
mod owned;

pub use opencl_sys as sys;

pub use self::{
    api::{Answer, Api, CopyVariable, LOADER, number, raw_list, raw_strings, words},
    objects::{Context, Device, Kernel, Platform, Program},
    owned::Owned,
};
