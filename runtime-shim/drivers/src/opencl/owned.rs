//! Makes OpenCL's objects, and releases them.

use std::{ffi::CStr, mem::ManuallyDrop, ptr};

use opencl_sys::*;

use super::{
    api::Api,
    objects::{Context, Device, Program},
};
use crate::{
    ffi::{Handle, check},
    opencl_call as call,
};

type Release = Option<unsafe extern "C" fn(Handle) -> cl_int>;

/// An OpenCL object, which is released when this is dropped.
#[derive(Debug)]
pub struct Owned {
    raw: Handle,
    release: Release,
}

// SAFETY: every OpenCL call that we make on an object is thread-safe.
unsafe impl Send for Owned {}
// SAFETY: as above.
unsafe impl Sync for Owned {}

impl Owned {
    /// Takes over the object that `create` returns, along with a status.
    fn new(release: Release, create: impl FnOnce(&mut cl_int) -> Handle) -> Result<Self, cl_int> {
        let mut status = CL_SUCCESS;
        let raw = create(&mut status);
        let owned = (!raw.is_null()).then(|| Self { raw, release });
        check(status).and(owned.ok_or(CL_INVALID_VALUE))
    }

    pub fn context(api: &Api, device: Device) -> Result<Self, cl_int> {
        // SAFETY: one device, and no callback.
        Self::new(api.0.clReleaseContext, |status| unsafe {
            call!(api, clCreateContext(ptr::null(), 1, &device.0, None, ptr::null_mut(), status))
        })
    }

    /// An in-order queue.
    pub fn queue(api: &Api, context: Context, device: Device) -> Result<Self, cl_int> {
        // SAFETY: the driver judges the handles.
        Self::new(api.0.clReleaseCommandQueue, |status| unsafe {
            call!(api, clCreateCommandQueue(context.0, device.0, 0, status))
        })
    }

    pub fn kernel(api: &Api, program: Program, name: &CStr) -> Result<Self, cl_int> {
        // SAFETY: the name is a C string.
        Self::new(api.0.clReleaseKernel, |status| unsafe {
            call!(api, clCreateKernel(program.0, name.as_ptr(), status))
        })
    }

    /// Takes over the caller's reference.
    pub fn adopt(api: &Api, program: Program) -> Self {
        Self { raw: program.0, release: api.0.clReleaseProgram }
    }

    pub fn retain(api: &Api, program: Program) -> Self {
        // SAFETY: the program is alive.
        unsafe { call!(api, clRetainProgram(program.0)) };
        Self::adopt(api, program)
    }

    pub fn from_source(api: &Api, context: Context, source: &[u8]) -> Result<Self, cl_int> {
        // An empty source has no length, and is read up to its NUL.
        let mut start = if source.is_empty() { c"".as_ptr() } else { source.as_ptr().cast() };
        // SAFETY: one string, of the stated length.
        Self::new(api.0.clReleaseProgram, |status| unsafe {
            call!(api, clCreateProgramWithSource(context.0, 1, &mut start, &source.len(), status))
        })
    }

    pub fn from_il(api: &Api, context: Context, il: &[u8]) -> Result<Self, cl_int> {
        // SAFETY: a slice, which the driver copies.
        Self::new(api.0.clReleaseProgram, |status| unsafe {
            call!(api, clCreateProgramWithIL(context.0, il.as_ptr().cast(), il.len(), status))
        })
    }

    pub fn from_binaries(
        api: &Api,
        context: Context,
        binaries: &[(Device, &[u8])],
    ) -> Result<Self, cl_int> {
        let devices: Vec<_> = binaries.iter().map(|binary| binary.0.0).collect();
        let sizes: Vec<_> = binaries.iter().map(|binary| binary.1.len()).collect();
        let mut starts: Vec<_> = binaries.iter().map(|binary| binary.1.as_ptr()).collect();
        let mut each = vec![CL_SUCCESS; binaries.len()];
        let (count, devices, sizes) = (devices.len() as cl_uint, devices.as_ptr(), sizes.as_ptr());
        // SAFETY: the four arrays have one element for each binary.
        let program = Self::new(api.0.clReleaseProgram, |status| unsafe {
            let (starts, each) = (starts.as_mut_ptr(), each.as_mut_ptr());
            call!(
                api,
                clCreateProgramWithBinary(context.0, count, devices, sizes, starts, each, status)
            )
        })?;
        each.into_iter().try_for_each(check).map(|()| program)
    }

    /// The `cl_context`, `cl_command_queue`, `cl_program` or `cl_kernel`.
    pub fn as_raw(&self) -> Handle {
        self.raw
    }

    /// For one that is a program.
    pub fn program(&self) -> Program {
        Program(self.raw)
    }

    /// Hands a program's reference to the caller.
    pub fn into_program(self) -> Program {
        ManuallyDrop::new(self).program()
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: we hold one reference, and this is the function for its type.
        self.release.inspect(|release| _ = unsafe { release(self.raw) });
    }
}
