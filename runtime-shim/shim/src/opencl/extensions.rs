//! Extension functions bypass the dispatch table, so those that take a program are wrapped where
//! their address is fetched.

use std::{
    ffi::{CStr, c_void},
    ptr,
};

use jitcache_drivers::ffi::function;
use opencl_sys::*;

use super::{
    create,
    driver::{Context, Device, Handle, cl},
    program::code_of,
};
use crate::{guard::protect, preload::Address};

/// Our extension functions, by name.
pub fn all() -> impl Iterator<Item = (&'static str, Address)> {
    redirected().chain([("clCreateProgramWithILKHR", with_il as Address)])
}

/// The function of the platform that `devices` belong to. `name` ends in a NUL.
fn real(devices: Result<Vec<Device>, cl_int>, name: &str) -> Option<Address> {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
    devices.ok()?.first()?.platform(cl())?.extension(cl(), name)
}

unsafe extern "C" fn with_il(
    context: cl_context,
    il: *const c_void,
    size: usize,
    status: *mut cl_int,
) -> cl_program {
    type Real = unsafe extern "C" fn(cl_context, *const c_void, usize, *mut cl_int) -> cl_program;
    let real =
        protect(|| real(Context(context).devices(cl()), "clCreateProgramWithILKHR\0"), || None);
    // SAFETY: the function has this signature, and the arguments are the application's.
    unsafe {
        let Some(real) = real else {
            status.as_mut().into_iter().for_each(|status| *status = CL_INVALID_CONTEXT);
            return ptr::null_mut();
        };
        let program = function::<Real>(real)(context, il, size, status);
        protect(|| create::track_il(program, context, il, size), || program)
    }
}

/// Functions whose second argument is a program. All their arguments are passed as whole words.
macro_rules! redirect {
    ($($($name:ident)+: $arguments:tt;)*) => {
        fn redirected() -> impl Iterator<Item = (&'static str, Address)> {
            [$($((stringify!($name), redirect!(@one $name $arguments)),)+)*].into_iter()
        }
    };
    (@one $name:ident ($($rest:ident)*)) => {{
        unsafe extern "C" fn ours(first: usize, program: cl_program, $($rest: usize),*) -> cl_int {
            type Real = unsafe extern "C" fn(usize, cl_program, $($rest: usize),*) -> cl_int;
            let find = || {
                let real = real(Handle(program).devices(cl()), concat!(stringify!($name), "\0"))?;
                Some((real, code_of(Handle(program))))
            };
            let Some((real, code)) = protect(find, || None) else { return CL_INVALID_PROGRAM };
            // SAFETY: the function has this signature, and the arguments are the application's.
            unsafe { function::<Real>(real)(first, code.0, $($rest),*) }
        }
        ours as Address
    }};
}

redirect! {
    clEnqueueReadGlobalVariableINTEL clEnqueueWriteGlobalVariableINTEL:
        (name blocking size offset data count events event);
    clEnqueueReadHostPipeINTEL clEnqueueWriteHostPipeINTEL:
        (name blocking data size count events event);
    clGetDeviceGlobalVariablePointerINTEL: (name size pointer);
    clGetDeviceFunctionPointerINTEL: (name pointer);
}
