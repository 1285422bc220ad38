//! The functions below us, and safe wrappers for the calls that we make ourselves.

use std::{
    ffi::{CStr, c_char, c_void},
    path::PathBuf,
    ptr,
    sync::OnceLock,
};

use jitcache_flow::Environment;
use opencl_sys::{cl_icd::cl_icd_dispatch, *};

/// What lies below us. It is set before any handler runs.
pub struct Below {
    pub table: cl_icd_dispatch,
    pub is_layer: bool,
    /// The loader, for recipes.
    pub loader: Option<PathBuf>,
    /// The environment when the drivers started.
    pub start: Environment,
}

// SAFETY: the table holds only addresses of functions.
unsafe impl Send for Below {}
// SAFETY: as above.
unsafe impl Sync for Below {}

pub static BELOW: OnceLock<Below> = OnceLock::new();

pub fn below() -> &'static Below {
    BELOW.wait()
}

/// Calls the function below us. Use it inside `unsafe`.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        ($crate::opencl::driver::below().table.$name.expect(stringify!($name)))($($argument),*)
    };
}
pub(super) use call;

macro_rules! handles {
    ($($name:ident)*) => {$(
        /// A driver's object. Whoever makes one vouches that it is alive, or that the application
        /// passed it and the driver is to judge.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(transparent)]
        pub struct $name(pub *mut c_void);
        // SAFETY: OpenCL objects may be used from any thread.
        unsafe impl Send for $name {}
        // SAFETY: as above.
        unsafe impl Sync for $name {}
    )*};
}
handles!(Context Device Handle Kernel);

pub type Answer = Result<Vec<u8>, cl_int>;

pub fn check(status: cl_int) -> Result<(), cl_int> {
    if status == CL_SUCCESS { Ok(()) } else { Err(status) }
}

/// Makes a `clGet…Info` call twice: for the size, then for the value.
pub fn ask(get: impl Fn(usize, *mut c_void, *mut usize) -> cl_int) -> Answer {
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

fn devices(answer: Answer) -> Result<Vec<Device>, cl_int> {
    Ok(words(answer)?.into_iter().map(|device| Device(device as _)).collect())
}

/// A list as OpenCL takes it: an empty one is a null pointer.
pub fn list<T, U>(items: &[T]) -> (cl_uint, *const U) {
    (items.len() as cl_uint, if items.is_empty() { ptr::null() } else { items.as_ptr().cast() })
}

/// A list of strings as OpenCL takes it. The driver only reads it.
pub fn strings(items: &[*const c_char]) -> *mut *const c_char {
    list::<_, *const c_char>(items).1.cast_mut()
}

impl Context {
    pub fn devices(self) -> Result<Vec<Device>, cl_int> {
        // SAFETY: `ask` passes a buffer of the stated size.
        devices(ask(|n, to, size| unsafe {
            call!(clGetContextInfo(self.0, CL_CONTEXT_DEVICES, n, to, size))
        }))
    }
}

impl Device {
    pub fn info(self, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe { call!(clGetDeviceInfo(self.0, parameter, n, to, size)) })
    }

    /// This device, then each one that it is a part of.
    pub fn ancestry(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |device| {
            devices(device.info(CL_DEVICE_PARENT_DEVICE)).ok()?.pop().filter(|it| !it.0.is_null())
        })
    }

    pub fn platform(self) -> Option<cl_platform_id> {
        Some(*words(self.info(CL_DEVICE_PLATFORM)).ok()?.first()? as _)
    }
}

impl Handle {
    pub fn info(self, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe { call!(clGetProgramInfo(self.0, parameter, n, to, size)) })
    }

    pub fn build_info(self, device: Device, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe {
            call!(clGetProgramBuildInfo(self.0, device.0, parameter, n, to, size))
        })
    }

    pub fn devices(self) -> Result<Vec<Device>, cl_int> {
        devices(self.info(CL_PROGRAM_DEVICES))
    }

    pub fn binary(self, device: Device) -> Answer {
        let (devices, sizes) = (self.devices()?, words(self.info(CL_PROGRAM_BINARY_SIZES))?);
        // PoCL 3.1 leaves out the devices that were not built for, so a position names no device.
        let is_aligned = sizes.len() == devices.len();
        let index = devices.iter().position(|&it| it == device).filter(|_| is_aligned);
        let index = index.ok_or(CL_INVALID_DEVICE)?;
        // Some drivers write through a null pointer, so every device gets a buffer.
        let mut binaries: Vec<_> = sizes.iter().map(|&size| vec![0_u8; size]).collect();
        let mut targets: Vec<_> = binaries.iter_mut().map(Vec::as_mut_ptr).collect();
        let (size, targets) = (size_of_val(&targets[..]), targets.as_mut_ptr().cast());
        // SAFETY: each buffer has the size that the driver asked for.
        check(unsafe {
            call!(clGetProgramInfo(self.0, CL_PROGRAM_BINARIES, size, targets, ptr::null_mut()))
        })?;
        binaries.into_iter().nth(index).ok_or(CL_INVALID_DEVICE)
    }

    pub fn build(self, devices: &[Device], options: Option<&CStr>) -> Result<(), cl_int> {
        let ((count, devices), options) =
            (list(devices), options.map_or(ptr::null(), CStr::as_ptr));
        // SAFETY: the list and the string are valid.
        check(unsafe {
            call!(clBuildProgram(self.0, count, devices, options, None, ptr::null_mut()))
        })
    }

    /// One of each of the program's kernels. The caller releases them.
    pub fn kernels(self) -> Result<Vec<Kernel>, cl_int> {
        let mut count = 0;
        // SAFETY: this only counts.
        check(unsafe { call!(clCreateKernelsInProgram(self.0, 0, ptr::null_mut(), &mut count)) })?;
        let mut kernels = vec![Kernel(ptr::null_mut()); count as usize];
        if count > 0 {
            let into = kernels.as_mut_ptr().cast();
            // SAFETY: there is room for `count`.
            check(unsafe {
                call!(clCreateKernelsInProgram(self.0, count, into, ptr::null_mut()))
            })?;
        }
        Ok(kernels)
    }
}

/// A reference to a program, which we release.
#[derive(Debug)]
pub struct Owned(Handle);

impl Owned {
    pub fn retain(program: Handle) -> Self {
        // SAFETY: the program is alive.
        unsafe { call!(clRetainProgram(program.0)) };
        Self(program)
    }

    pub fn from_source(context: Context, source: &[u8]) -> Option<Self> {
        // An empty source has no length, and is read up to its NUL.
        let mut start = if source.is_empty() { c"".as_ptr() } else { source.as_ptr().cast() };
        // SAFETY: one string, of the stated length.
        let program = unsafe {
            call!(clCreateProgramWithSource(
                context.0,
                1,
                &mut start,
                &source.len(),
                ptr::null_mut()
            ))
        };
        (!program.is_null()).then(|| Self(Handle(program)))
    }

    pub fn from_binaries(context: Context, binaries: &[(Device, &[u8])]) -> Option<Self> {
        let devices: Vec<_> = binaries.iter().map(|binary| binary.0.0).collect();
        let sizes: Vec<_> = binaries.iter().map(|binary| binary.1.len()).collect();
        let starts: Vec<_> = binaries.iter().map(|binary| binary.1.as_ptr()).collect();
        let (mut each, mut status) = (vec![CL_SUCCESS; binaries.len()], CL_SUCCESS);
        // SAFETY: the four arrays have one element for each binary.
        let program = unsafe {
            call!(clCreateProgramWithBinary(
                context.0,
                devices.len() as cl_uint,
                devices.as_ptr(),
                sizes.as_ptr(),
                starts.as_ptr().cast_mut(),
                each.as_mut_ptr(),
                &mut status,
            ))
        };
        let program = (!program.is_null()).then(|| Self(Handle(program)))?;
        each.into_iter().chain([status]).all(|status| status == CL_SUCCESS).then_some(program)
    }

    pub fn handle(&self) -> Handle {
        self.0
    }

    /// Hands the reference to the application.
    pub fn into_handle(self) -> Handle {
        std::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: this reference is ours.
        unsafe { call!(clReleaseProgram(self.0.0)) };
    }
}

impl Kernel {
    pub fn info(self, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe { call!(clGetKernelInfo(self.0, parameter, n, to, size)) })
    }

    pub fn group_info(self, device: Device, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe {
            call!(clGetKernelWorkGroupInfo(self.0, device.0, parameter, n, to, size))
        })
    }

    pub fn argument_count(self) -> cl_uint {
        number(self.info(CL_KERNEL_NUM_ARGS)).unwrap_or(0)
    }

    pub fn argument_info(self, index: cl_uint, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe {
            call!(clGetKernelArgInfo(self.0, index, parameter, n, to, size))
        })
    }

    pub fn release(self) {
        // SAFETY: the caller has a reference to give up.
        unsafe { call!(clReleaseKernel(self.0)) };
    }
}
