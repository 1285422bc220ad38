//! The OpenCL loader's functions, and ownership of its handles.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::ptr::null_mut;

use opencl_sys::{CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES};

use crate::error::{Error, Result};

/// Any OpenCL handle, or a pointer argument that we leave null.
pub(super) type Raw = *mut c_void;
type Release = unsafe extern "C" fn(Raw) -> i32;
type Query = unsafe extern "C" fn(Raw, u32, usize, Raw, *mut usize) -> i32;
type Text = *const c_char;

macro_rules! functions {
    ($($name:ident: $type:ty,)*) => {
        #[allow(non_snake_case)]
        pub(super) struct Api {
            $(pub $name: $type,)*
        }

        impl Api {
            /// # Safety
            ///
            /// `library` must be an OpenCL loader that is never unloaded.
            unsafe fn find(library: &libloading::Library) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: each type is the one that the OpenCL specification gives the name.
                Ok(unsafe { Self { $($name: *library.get(stringify!($name).as_bytes())?,)* } })
            }
        }
    };
}

functions! {
    clGetPlatformIDs: unsafe extern "C" fn(u32, *mut Raw, *mut u32) -> i32,
    clGetDeviceIDs: unsafe extern "C" fn(Raw, u64, u32, *mut Raw, *mut u32) -> i32,
    clGetPlatformInfo: Query,
    clGetDeviceInfo: Query,
    clGetProgramInfo: Query,
    clGetProgramBuildInfo: unsafe extern "C" fn(Raw, Raw, u32, usize, Raw, *mut usize) -> i32,
    clGetExtensionFunctionAddressForPlatform: unsafe extern "C" fn(Raw, Text) -> Raw,
    clCreateContext: unsafe extern "C" fn(Raw, u32, *const Raw, Raw, Raw, *mut i32) -> Raw,
    clCreateCommandQueue: unsafe extern "C" fn(Raw, Raw, u64, *mut i32) -> Raw,
    clCreateProgramWithIL: unsafe extern "C" fn(Raw, *const u8, usize, *mut i32) -> Raw,
    clCreateProgramWithBinary: unsafe extern "C" fn(Raw, u32, *const Raw, *const usize, *const *const u8, Raw, *mut i32) -> Raw,
    clSetProgramSpecializationConstant: unsafe extern "C" fn(Raw, u32, usize, *const u8) -> i32,
    clBuildProgram: unsafe extern "C" fn(Raw, u32, *const Raw, Text, Raw, Raw) -> i32,
    clCompileProgram: unsafe extern "C" fn(Raw, u32, *const Raw, Text, u32, Raw, Raw, Raw, Raw) -> i32,
    clLinkProgram: unsafe extern "C" fn(Raw, u32, *const Raw, Text, u32, *const Raw, Raw, Raw, *mut i32) -> Raw,
    clCreateKernel: unsafe extern "C" fn(Raw, Text, *mut i32) -> Raw,
    clSetKernelExecInfo: unsafe extern "C" fn(Raw, u32, usize, *const u32) -> i32,
    clEnqueueNDRangeKernel: unsafe extern "C" fn(Raw, Raw, u32, Raw, *const usize, Raw, u32, Raw, Raw) -> i32,
    clFinish: Release,
    clReleaseKernel: Release,
    clReleaseProgram: Release,
    clReleaseCommandQueue: Release,
    clReleaseContext: Release,
}

impl Api {
    /// The loader stays for good: drivers do not survive being unloaded.
    pub fn load(loader: &OsStr) -> Result<&'static Self> {
        // SAFETY: the caller names an OpenCL loader, whose initializers ask nothing of us.
        let api = unsafe { libloading::Library::new(loader) }.and_then(|library| {
            // SAFETY: it is a loader, and leaked.
            unsafe { Self::find(Box::leak(Box::new(library))) }
        });
        let api = api.map_err(|error| Error::Backend(format!("cannot load OpenCL: {error}")))?;
        Ok(Box::leak(Box::new(api)))
    }

    /// # Safety
    ///
    /// `platform` must be valid, and `F` the type of the function `name`.
    pub unsafe fn extension<F: Copy>(&self, platform: Raw, name: &CStr) -> Result<F> {
        // SAFETY: the caller's promises. A null address becomes `None`.
        let function: Option<F> = unsafe {
            let address = (self.clGetExtensionFunctionAddressForPlatform)(platform, name.as_ptr());
            std::mem::transmute_copy(&address)
        };
        function.ok_or_else(|| Error::Backend(format!("the OpenCL driver has no {name:?}")))
    }
}

/// An OpenCL object, which is released when this is dropped.
#[derive(Debug)]
pub struct Handle {
    raw: Raw,
    release: Release,
}

// SAFETY: every OpenCL call that we make on an object is thread-safe.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// Takes over the object that `create` returns, along with a status.
    pub(super) fn new(
        call: &str,
        release: Release,
        create: impl FnOnce(&mut i32) -> Raw,
    ) -> Result<Self> {
        let mut status = 0;
        let handle = Self::adopt(create(&mut status), release);
        check(call, status)?;
        handle.ok_or_else(|| Error::Backend(format!("{call} returned nothing")))
    }

    pub(super) fn adopt(raw: Raw, release: Release) -> Option<Self> {
        (!raw.is_null()).then(|| Self { raw, release })
    }

    /// The `cl_context`, `cl_command_queue`, `cl_program` or `cl_kernel`.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: we hold one reference, and this is the function for its type.
        unsafe { (self.release)(self.raw) };
    }
}

pub(super) fn check(call: &str, status: i32) -> Result<()> {
    match status {
        0 => Ok(()),
        CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY | CL_MEM_OBJECT_ALLOCATION_FAILURE => {
            Err(Error::OutOfMemory)
        }
        _ => Err(Error::Backend(format!("{call} failed with error {status}"))),
    }
}

/// The answer of a `clGet…Info` call, which `ask` makes with a size, a buffer and a place for the size.
pub(super) fn query(ask: impl Fn(usize, Raw, *mut usize) -> i32) -> Option<Vec<u8>> {
    let mut size = 0;
    (ask(0, null_mut(), &mut size) == 0).then_some(())?;
    let mut answer = vec![0; size];
    (size == 0 || ask(size, answer.as_mut_ptr().cast(), null_mut()) == 0).then_some(answer)
}

pub(super) fn text(answer: Option<Vec<u8>>) -> String {
    String::from_utf8_lossy(&answer.unwrap_or_default()).trim_end_matches('\0').into()
}

pub(super) fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Backend(format!("{text:?} has a NUL in it")))
}
