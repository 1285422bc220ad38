//! Extension functions bypass the dispatch table, so those that take a program are wrapped where
//! their address is fetched.

use std::{
    ffi::{CStr, c_char, c_void},
    mem, ptr,
};

use opencl_sys::*;

use super::{
    create,
    driver::{Context, Device, Handle, call},
    entry,
    program::code_of,
};
use crate::{guard::protect, preload::Address};

pub unsafe fn for_platform(platform: cl_platform_id, name: *const c_char) -> *mut c_void {
    // SAFETY: the application's arguments.
    unsafe { wrap(call!(clGetExtensionFunctionAddressForPlatform(platform, name)), name) }
}

pub unsafe extern "C" fn for_any_platform(name: *const c_char) -> *mut c_void {
    // SAFETY: the application's argument.
    let real = unsafe { call!(clGetExtensionFunctionAddress(name)) };
    // SAFETY: the driver has read the name.
    protect(|| unsafe { wrap(real, name) }, || real)
}

/// Ours in place of `real`, if we have one called `name`. Drivers hand out core functions here too.
unsafe fn wrap(real: *mut c_void, name: *const c_char) -> *mut c_void {
    if real.is_null() {
        return real;
    }
    // SAFETY: a name that was found is a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    let core = entry::all().map(|(name, _, ours)| (name, ours));
    let mut all =
        core.chain(redirected()).chain([("clCreateProgramWithILKHR", with_il as Address)]);
    all.find(|ours| ours.0.as_bytes() == name).map_or(real, |ours| ours.1.cast_mut())
}

/// The function of the platform that `devices` belong to. `name` ends in a NUL.
fn real(devices: Result<Vec<Device>, cl_int>, name: &str) -> Option<*mut c_void> {
    let platform = devices.ok()?.first()?.platform()?;
    // SAFETY: the name is a C string.
    let real =
        unsafe { call!(clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr().cast())) };
    (!real.is_null()).then_some(real)
}

unsafe extern "C" fn with_il(
    context: cl_context,
    il: *const c_void,
    size: usize,
    status: *mut cl_int,
) -> cl_program {
    type Real = unsafe extern "C" fn(cl_context, *const c_void, usize, *mut cl_int) -> cl_program;
    let real = protect(|| real(Context(context).devices(), "clCreateProgramWithILKHR\0"), || None);
    // SAFETY: the function has this signature, and the arguments are the application's.
    unsafe {
        let Some(real) = real else {
            status.as_mut().into_iter().for_each(|status| *status = CL_INVALID_CONTEXT);
            return ptr::null_mut();
        };
        let program = mem::transmute::<*mut c_void, Real>(real)(context, il, size, status);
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
                let real = real(Handle(program).devices(), concat!(stringify!($name), "\0"))?;
                Some((real, code_of(Handle(program))))
            };
            let Some((real, code)) = protect(find, || None) else { return CL_INVALID_PROGRAM };
            // SAFETY: the function has this signature, and the arguments are the application's.
            unsafe { mem::transmute::<*mut c_void, Real>(real)(first, code.0, $($rest),*) }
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
