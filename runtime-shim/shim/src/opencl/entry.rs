//! The core functions that we handle, for a dispatch table and for preloading alike.

use std::{
    ffi::{CStr, c_char, c_uchar, c_void},
    mem,
};

use jitcache_drivers::opencl;
use jitcache_flow::Environment;
use opencl_sys::{cl_icd::cl_icd_dispatch, *};

use super::{
    build::{self, Notify},
    create,
    driver::{BELOW, Below, call},
    extensions, kernels, queries,
};
use crate::{
    guard::protect,
    preload::{Address, Api, Library, hooks},
};

pub static API: Api =
    Api { hooks: HOOKS, libraries: &["libOpenCL"], missing: CL_INVALID_OPERATION as isize, admits };

/// A loader has set up its layers by the time that any hooked function can be called. If we are one
/// of them, the call will reach us there.
fn admits(real: Address) -> bool {
    if BELOW.get().is_none()
        && let Some(loader) = Library::containing(real)
    {
        let (api, start) = (opencl::Api::of(&loader).0, Environment::new(|_| true));
        BELOW.get_or_init(|| {
            Box::new(Below { api, is_layer: false, loader: Some(loader.path().into()), start })
        });
    }
    BELOW.get().is_some_and(|below| !below.is_layer)
}

macro_rules! entry_points {
    (
        $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $handler:path;)*
    ) => {
        /// Our functions, with the signatures of OpenCL's.
        #[allow(non_snake_case)]
        pub mod ours {
            use super::*;
            $(
                pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
                    // SAFETY: the arguments are the application's, for a function like this.
                    protect(|| unsafe { $handler($($argument),*) }, || unsafe {
                        call!($name($($argument),*))
                    })
                }
            )*
        }

        /// Each of our functions, with its name and its index in a dispatch table.
        pub fn all() -> impl Iterator<Item = (&'static str, usize, Address)> {
            let index = |offset: usize| offset / size_of::<Address>();
            [$((
                stringify!($name),
                index(mem::offset_of!(cl_icd_dispatch, $name)),
                ours::$name as Address,
            )),*]
            .into_iter()
        }

        hooks!(API, HOOKS: $($name => ours::$name),*);
    };
}

entry_points! {
    fn clCreateProgramWithSource(
        context: cl_context, count: cl_uint, strings: *mut *const c_char, lengths: *const usize,
        status: *mut cl_int
    ) -> cl_program = create::with_source;
    fn clCreateProgramWithIL(
        context: cl_context, il: *const c_void, size: usize, status: *mut cl_int
    ) -> cl_program = create::with_il;
    fn clCreateProgramWithBinary(
        context: cl_context, count: cl_uint, devices: *const cl_device_id, sizes: *const usize,
        binaries: *mut *const c_uchar, each: *mut cl_int, status: *mut cl_int
    ) -> cl_program = create::with_binary;
    fn clSetProgramSpecializationConstant(
        program: cl_program, id: cl_uint, size: usize, value: *const c_void
    ) -> cl_int = create::set_constant;
    fn clRetainProgram(program: cl_program) -> cl_int = create::retain;
    fn clReleaseProgram(program: cl_program) -> cl_int = create::release;

    fn clBuildProgram(
        program: cl_program, count: cl_uint, devices: *const cl_device_id, options: *const c_char,
        notify: Notify, data: *mut c_void
    ) -> cl_int = build::build;
    fn clCompileProgram(
        program: cl_program, count: cl_uint, devices: *const cl_device_id, options: *const c_char,
        header_count: cl_uint, headers: *const cl_program, names: *mut *const c_char,
        notify: Notify, data: *mut c_void
    ) -> cl_int = build::compile;
    fn clLinkProgram(
        context: cl_context, count: cl_uint, devices: *const cl_device_id, options: *const c_char,
        input_count: cl_uint, inputs: *const cl_program, notify: Notify, data: *mut c_void,
        status: *mut cl_int
    ) -> cl_program = build::link;

    fn clCreateKernel(
        program: cl_program, name: *const c_char, status: *mut cl_int
    ) -> cl_kernel = kernels::create;
    fn clCreateKernelsInProgram(
        program: cl_program, room: cl_uint, into: *mut cl_kernel, count: *mut cl_uint
    ) -> cl_int = kernels::create_all;
    fn clCloneKernel(kernel: cl_kernel, status: *mut cl_int) -> cl_kernel = kernels::clone;
    fn clRetainKernel(kernel: cl_kernel) -> cl_int = kernels::retain;
    fn clReleaseKernel(kernel: cl_kernel) -> cl_int = kernels::release;

    fn clGetProgramInfo(
        program: cl_program, parameter: cl_uint, room: usize, to: *mut c_void, size: *mut usize
    ) -> cl_int = queries::program;
    fn clGetProgramBuildInfo(
        program: cl_program, device: cl_device_id, parameter: cl_uint, room: usize,
        to: *mut c_void, size: *mut usize
    ) -> cl_int = queries::build;
    fn clGetKernelInfo(
        kernel: cl_kernel, parameter: cl_uint, room: usize, to: *mut c_void, size: *mut usize
    ) -> cl_int = queries::kernel;
    fn clGetKernelWorkGroupInfo(
        kernel: cl_kernel, device: cl_device_id, parameter: cl_uint, room: usize, to: *mut c_void,
        size: *mut usize
    ) -> cl_int = queries::work_group;
    fn clGetKernelArgInfo(
        kernel: cl_kernel, index: cl_uint, parameter: cl_uint, room: usize, to: *mut c_void,
        size: *mut usize
    ) -> cl_int = queries::argument;

    fn clGetExtensionFunctionAddressForPlatform(
        platform: cl_platform_id, name: *const c_char
    ) -> *mut c_void = for_platform;
}

unsafe fn for_platform(platform: cl_platform_id, name: *const c_char) -> *mut c_void {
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
    let mut all = all().map(|(name, _, ours)| (name, ours)).chain(extensions::all());
    all.find(|ours| ours.0.as_bytes() == name).map_or(real, |ours| ours.1.cast_mut())
}
