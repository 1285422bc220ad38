//! OpenCL's objects. Each method takes the [`Api`] that the object came from.

use std::{
    ffi::{CStr, c_void},
    mem::offset_of,
    ptr,
};

use opencl_sys::{cl_icd::cl_icd_dispatch, *};

use super::api::{Answer, Api, ask, number, raw_list, raw_strings, words};
use crate::{
    ffi::{Address, check, listed, text},
    opencl_call as call,
};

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
handles!(Context Device Kernel Platform Program);

fn devices(answer: Answer) -> Result<Vec<Device>, cl_int> {
    Ok(words(answer)?.into_iter().map(|device| Device(device as _)).collect())
}

impl Platform {
    pub fn info(self, api: &Api, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe { call!(api, clGetPlatformInfo(self.0, parameter, n, to, size)) })
    }

    /// The address of an extension's function.
    pub fn extension(self, api: &Api, name: &CStr) -> Option<Address> {
        // SAFETY: the name is a C string.
        let found =
            unsafe { call!(api, clGetExtensionFunctionAddressForPlatform(self.0, name.as_ptr())) };
        (!found.is_null()).then_some(found.cast_const())
    }
}

impl Context {
    /// The new program and the status. A link that fails may leave a program, for its log.
    pub fn link(
        self,
        api: &Api,
        devices: &[Device],
        options: Option<&CStr>,
        inputs: &[Program],
    ) -> (Option<Program>, cl_int) {
        let ((count, devices), (many, inputs)) = (raw_list(devices), raw_list(inputs));
        let (options, none) = (options.map_or(ptr::null(), CStr::as_ptr), ptr::null_mut());
        let mut status = CL_SUCCESS;
        // SAFETY: the lists and the string outlive the call, which has no callback.
        let program = unsafe {
            call!(
                api,
                clLinkProgram(
                    self.0,
                    count,
                    devices,
                    options,
                    many,
                    inputs,
                    None,
                    none,
                    &mut status
                )
            )
        };
        ((!program.is_null()).then_some(Program(program)), status)
    }

    pub fn devices(self, api: &Api) -> Result<Vec<Device>, cl_int> {
        // SAFETY: `ask` passes a buffer of the stated size.
        devices(ask(|n, to, size| unsafe {
            call!(api, clGetContextInfo(self.0, CL_CONTEXT_DEVICES, n, to, size))
        }))
    }
}

impl Device {
    /// The devices of every platform.
    pub fn all(api: &Api) -> Vec<Self> {
        let none = ptr::null_mut();
        // SAFETY: `listed` passes an array of the stated length.
        let platforms =
            listed(none, |to, count| unsafe { call!(api, clGetPlatformIDs(*count, to, count)) });
        let of = |platform| {
            // SAFETY: as above, and the loader gave us `platform`.
            listed(none, |to, count| unsafe {
                call!(api, clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, *count, to, count))
            })
        };
        platforms.into_iter().flat_map(of).map(Self).collect()
    }

    /// An answer that is a string, or else nothing.
    pub fn text(self, api: &Api, parameter: cl_uint) -> String {
        text(&self.info(api, parameter).unwrap_or_default())
    }

    /// Addresses that may lie in its driver's library, best first.
    pub fn driver_addresses(self, api: &Api) -> Vec<Address> {
        let extensions =
            self.platform(api).and_then(|it| it.info(api, CL_PLATFORM_EXTENSIONS).ok());
        if !text(&extensions.unwrap_or_default()).contains("cl_khr_icd") {
            return api.0.clGetDeviceInfo.map(|it| it as _).into_iter().collect();
        }
        // SAFETY: with `cl_khr_icd`, every object starts with a pointer to its driver's table.
        unsafe {
            let table = *self.0.cast::<Address>();
            vec![*table.byte_add(offset_of!(cl_icd_dispatch, clGetDeviceInfo)).cast(), table]
        }
    }

    pub fn info(self, api: &Api, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe { call!(api, clGetDeviceInfo(self.0, parameter, n, to, size)) })
    }

    /// This device, then each one that it is a part of.
    pub fn ancestry(self, api: &Api) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), move |device| {
            devices(device.info(api, CL_DEVICE_PARENT_DEVICE))
                .ok()?
                .pop()
                .filter(|it| !it.0.is_null())
        })
    }

    pub fn platform(self, api: &Api) -> Option<Platform> {
        Some(Platform(*words(self.info(api, CL_DEVICE_PLATFORM)).ok()?.first()? as _))
    }
}

impl Program {
    pub fn info(self, api: &Api, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe { call!(api, clGetProgramInfo(self.0, parameter, n, to, size)) })
    }

    pub fn build_info(self, api: &Api, device: Device, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe {
            call!(api, clGetProgramBuildInfo(self.0, device.0, parameter, n, to, size))
        })
    }

    pub fn devices(self, api: &Api) -> Result<Vec<Device>, cl_int> {
        devices(self.info(api, CL_PROGRAM_DEVICES))
    }

    pub fn binary(self, api: &Api, device: Device) -> Answer {
        let (devices, sizes) =
            (self.devices(api)?, words(self.info(api, CL_PROGRAM_BINARY_SIZES))?);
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
            call!(
                api,
                clGetProgramInfo(self.0, CL_PROGRAM_BINARIES, size, targets, ptr::null_mut())
            )
        })?;
        binaries.into_iter().nth(index).ok_or(CL_INVALID_DEVICE)
    }

    pub fn build(
        self,
        api: &Api,
        devices: &[Device],
        options: Option<&CStr>,
    ) -> Result<(), cl_int> {
        let ((count, devices), options) =
            (raw_list(devices), options.map_or(ptr::null(), CStr::as_ptr));
        // SAFETY: the list and the string are valid.
        check(unsafe {
            call!(api, clBuildProgram(self.0, count, devices, options, None, ptr::null_mut()))
        })
    }

    /// `headers` are programs with source, and the names by which they are included.
    pub fn compile(
        self,
        api: &Api,
        devices: &[Device],
        options: Option<&CStr>,
        headers: &[(Self, &CStr)],
    ) -> Result<(), cl_int> {
        let ((count, devices), options) =
            (raw_list(devices), options.map_or(ptr::null(), CStr::as_ptr));
        let (programs, names): (Vec<_>, Vec<_>) =
            headers.iter().map(|it| (it.0, it.1.as_ptr())).unzip();
        let ((many, programs), names, none) =
            (raw_list(&programs), raw_strings(&names), ptr::null_mut());
        // SAFETY: the lists and the strings outlive the call, which has no callback.
        check(unsafe {
            call!(
                api,
                clCompileProgram(
                    self.0, count, devices, options, many, programs, names, None, none
                )
            )
        })
    }

    pub fn set_constant(self, api: &Api, id: cl_uint, value: &[u8]) -> Result<(), cl_int> {
        let (size, value) = (value.len(), value.as_ptr().cast());
        // SAFETY: the value is a slice, which the driver copies.
        check(unsafe { call!(api, clSetProgramSpecializationConstant(self.0, id, size, value)) })
    }

    /// One of each of the program's kernels. The caller releases them.
    pub fn kernels(self, api: &Api) -> Result<Vec<Kernel>, cl_int> {
        let mut count = 0;
        // SAFETY: this only counts.
        check(unsafe {
            call!(api, clCreateKernelsInProgram(self.0, 0, ptr::null_mut(), &mut count))
        })?;
        let mut kernels = vec![Kernel(ptr::null_mut()); count as usize];
        if count > 0 {
            let into = kernels.as_mut_ptr().cast();
            // SAFETY: there is room for `count`.
            check(unsafe {
                call!(api, clCreateKernelsInProgram(self.0, count, into, ptr::null_mut()))
            })?;
        }
        Ok(kernels)
    }
}

impl Kernel {
    pub fn info(self, api: &Api, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe { call!(api, clGetKernelInfo(self.0, parameter, n, to, size)) })
    }

    pub fn group_info(self, api: &Api, device: Device, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe {
            call!(api, clGetKernelWorkGroupInfo(self.0, device.0, parameter, n, to, size))
        })
    }

    pub fn argument_count(self, api: &Api) -> cl_uint {
        number(self.info(api, CL_KERNEL_NUM_ARGS)).unwrap_or(0)
    }

    pub fn argument_info(self, api: &Api, index: cl_uint, parameter: cl_uint) -> Answer {
        // SAFETY: `ask` passes a buffer of the stated size.
        ask(|n, to, size| unsafe {
            call!(api, clGetKernelArgInfo(self.0, index, parameter, n, to, size))
        })
    }

    pub fn release(self, api: &Api) {
        // SAFETY: the caller has a reference to give up.
        unsafe { call!(api, clReleaseKernel(self.0)) };
    }
}
