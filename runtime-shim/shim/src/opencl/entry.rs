//! The core functions that we handle, for a dispatch table and for preloading alike.

use std::{
    ffi::{CStr, c_char, c_uchar, c_void},
    mem,
};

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
        let (table, start) = (table_of(&loader), Environment::new(|_| true));
        _ = BELOW.set(Below { table, is_layer: false, loader: Some(loader.path().into()), start });
    }
    BELOW.get().is_some_and(|below| !below.is_layer)
}

macro_rules! entry_points {
    (
        calls: $($called:ident)*;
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

        /// The functions that we call, from a loader.
        #[allow(clippy::missing_transmute_annotations)]
        pub fn table_of(loader: &Library) -> cl_icd_dispatch {
            let find = |name: &str| {
                let name = CStr::from_bytes_with_nul(name.as_bytes()).ok();
                name.and_then(|name| loader.symbol(name)).unwrap_or_default()
            };
            // SAFETY: an entry is null or the function of its name.
            unsafe {
                let mut table: cl_icd_dispatch = mem::zeroed();
                $(table.$name = mem::transmute(find(concat!(stringify!($name), "\0")));)*
                $(table.$called = mem::transmute(find(concat!(stringify!($called), "\0")));)*
                table
            }
        }

        hooks!(API, HOOKS: $($name => ours::$name),*);
    };
}

entry_points! {
    calls: clGetPlatformIDs clGetPlatformInfo clGetDeviceIDs clGetDeviceInfo clCreateContext
        clGetContextInfo clReleaseContext;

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
    ) -> *mut c_void = extensions::for_platform;
}
