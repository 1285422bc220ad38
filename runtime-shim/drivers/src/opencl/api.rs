//! The table of functions, and OpenCL's conventions for lists and queries.

use std::{
    ffi::{c_char, c_void},
    mem, ptr,
};

use opencl_sys::{cl_icd::cl_icd_dispatch, *};

use crate::ffi::{Address, Error, Handle, Symbols, check};

/// The name of the system's loader.
pub const LOADER: &str = "libOpenCL.so.1";

/// `clEnqueueReadGlobalVariableINTEL` and `clEnqueueWriteGlobalVariableINTEL`.
pub type CopyVariable = unsafe extern "C" fn(
    Handle,
    Handle,
    *const c_char,
    cl_bool,
    usize,
    usize,
    Handle,
    cl_uint,
    Handle,
    Handle,
) -> cl_int;

/// A loader's functions, or those below a layer.
pub struct Api(pub cl_icd_dispatch);

// SAFETY: the table holds only addresses of functions.
unsafe impl Send for Api {}
// SAFETY: as above.
unsafe impl Sync for Api {}

/// Calls a function of an [`Api`](crate::opencl::Api), and panics if it has none. Use it inside
/// `unsafe`.
#[macro_export]
macro_rules! opencl_call {
    ($api:expr, $name:ident($($argument:expr),* $(,)?)) => {
        ($api.0.$name.expect(stringify!($name)))($($argument),*)
    };
}

macro_rules! used {
    ($($name:ident)*) => {
        /// The functions that we call, as far as `loader` has them, and the first that it lacks.
        pub fn of(loader: &impl Symbols) -> (Self, Result<(), Error>) {
            let mut lack = Ok(());
            // SAFETY: an entry is null or the function of its name.
            unsafe {
                let mut table: cl_icd_dispatch = mem::zeroed();
                $(match loader.find(stringify!($name)) {
                    Ok(found) => table.$name = Some(found),
                    Err(error) => lack = lack.and(Err(error)),
                })*
                (Self(table), lack)
            }
        }
    };
}

impl Api {
    used! {
        clGetPlatformIDs clGetPlatformInfo clGetDeviceIDs clGetDeviceInfo
        clGetExtensionFunctionAddressForPlatform
        clCreateContext clGetContextInfo clReleaseContext
        clCreateCommandQueue clEnqueueNDRangeKernel clFinish clReleaseCommandQueue
        clCreateProgramWithSource clCreateProgramWithIL clCreateProgramWithBinary
        clSetProgramSpecializationConstant clBuildProgram clCompileProgram clLinkProgram
        clGetProgramInfo clGetProgramBuildInfo clRetainProgram clReleaseProgram
        clCreateKernel clCreateKernelsInProgram clCloneKernel clSetKernelExecInfo
        clGetKernelInfo clGetKernelWorkGroupInfo clGetKernelArgInfo clRetainKernel clReleaseKernel
    }

    /// From a loader's table, which may be longer or shorter than the one we know.
    ///
    /// # Safety
    /// `entries` is a dispatch table.
    pub unsafe fn from_table(entries: &[Address]) -> Self {
        // SAFETY: a dispatch table is an array of addresses, and any may be null.
        unsafe {
            let mut table: cl_icd_dispatch = mem::zeroed();
            let size = size_of_val(entries).min(size_of_val(&table));
            ptr::copy_nonoverlapping(entries.as_ptr().cast::<u8>(), (&raw mut table).cast(), size);
            Self(table)
        }
    }
}

pub type Answer = Result<Vec<u8>, cl_int>;

/// Makes a `clGet…Info` call twice: for the size, then for the value.
pub(super) fn ask(get: impl Fn(usize, *mut c_void, *mut usize) -> cl_int) -> Answer {
    let mut size = 0;
    check(get(0, ptr::null_mut(), &mut size))?;
    let mut value = vec![0_u8; size];
    if size > 0 {
        check(get(size, value.as_mut_ptr().cast(), ptr::null_mut()))?;
    }
    Ok(value)
}

/// An answer that is an array of sizes or handles.
pub fn words(answer: Answer) -> Result<Vec<usize>, cl_int> {
    Ok(answer?.as_chunks().0.iter().copied().map(usize::from_ne_bytes).collect())
}

pub fn number(answer: Answer) -> Option<cl_uint> {
    Some(cl_uint::from_ne_bytes(answer.ok()?.try_into().ok()?))
}

/// A list as OpenCL takes it: an empty one is a null pointer.
pub fn raw_list<T, U>(items: &[T]) -> (cl_uint, *const U) {
    (items.len() as cl_uint, if items.is_empty() { ptr::null() } else { items.as_ptr().cast() })
}

/// A list of strings as OpenCL takes it. The driver only reads it.
pub fn raw_strings(items: &[*const c_char]) -> *mut *const c_char {
    raw_list::<_, *const c_char>(items).1.cast_mut()
}
