//! NVIDIA's driver.

use std::{
    ffi::{c_char, c_int, c_void},
    ptr,
};

use crate::ffi::{Error, Handle, check, checked, functions, text};

pub const LIBRARY: &str = "libcuda.so.1";

const CAPABILITY_MAJOR: c_int = 75;
const CAPABILITY_MINOR: c_int = 76;

functions!(Api {
    init: cuInit(u32);
    version: cuDriverGetVersion(*mut c_int);
    device_count: cuDeviceGetCount(*mut c_int);
    device: cuDeviceGet(*mut c_int, c_int);
    device_name: cuDeviceGetName(*mut c_char, c_int, c_int);
    attribute: cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    current_context: cuCtxGetCurrent(*mut Handle);
    current_device: cuCtxGetDevice(*mut c_int);
    create_context: cuCtxCreate_v2(*mut Handle, u32, c_int);
    destroy_context: cuCtxDestroy_v2(Handle);
    load_module: cuModuleLoadDataEx(*mut Handle, *const u8, u32, *mut u32, *mut usize);
    function: cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    load_library: cuLibraryLoadData(
        *mut Handle, *const u8, *mut u32, *mut usize, u32, *mut u32, *mut usize, u32
    );
    link_create: cuLinkCreate_v2(u32, *mut u32, *mut usize, *mut Handle);
    link_add: cuLinkAddData_v2(
        Handle, u32, *const u8, usize, *const c_char, u32, *mut u32, *mut usize
    );
    link_complete: cuLinkComplete(Handle, *mut *mut c_void, *mut usize);
    link_destroy: cuLinkDestroy(Handle);
});

#[derive(Clone)]
pub struct Gpu {
    pub device: c_int,
    pub name: String,
    /// 90 for compute capability 9.0.
    pub capability: u32,
}

impl Api {
    pub fn start(&self) -> Result<(), Error> {
        // SAFETY: no preconditions.
        checked("cuInit", unsafe { (self.init)(0) })
    }

    /// The newest CUDA that the driver serves, such as 13000.
    pub fn cuda_version(&self) -> c_int {
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        unsafe { (self.version)(&mut version) };
        version
    }

    /// `None` until the driver has been started.
    pub fn list_gpus(&self) -> Option<Vec<Gpu>> {
        let mut count = 0;
        // SAFETY: the pointer is to a local.
        check(unsafe { (self.device_count)(&mut count) }).ok()?;
        (0..count).map(|ordinal| self.gpu(ordinal)).collect()
    }

    fn gpu(&self, ordinal: c_int) -> Option<Gpu> {
        let (mut device, mut name) = (0, [0_u8; 256]);
        // SAFETY: the pointers are to locals, and the name has room for its NUL.
        unsafe {
            check((self.device)(&mut device, ordinal)).ok()?;
            check((self.device_name)(name.as_mut_ptr().cast(), 255, device)).ok()?;
        }
        let attribute = |which| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            check(unsafe { (self.attribute)(&mut value, which, device) }).ok()?;
            u32::try_from(value).ok()
        };
        Some(Gpu {
            device,
            name: text(&name),
            capability: 10 * attribute(CAPABILITY_MAJOR)? + attribute(CAPABILITY_MINOR)?,
        })
    }

    /// The device of this thread's context.
    pub fn device_in_use(&self) -> Option<c_int> {
        let (mut context, mut device) = (ptr::null_mut(), 0);
        // SAFETY: the pointers are to locals.
        unsafe {
            // compute-sanitizer reports each call that fails, ours too.
            (self.current_context)(&mut context);
            (!context.is_null()).then(|| check((self.current_device)(&mut device)).ok())??;
        }
        Some(device)
    }
}

/// A new context, which is current on this thread until it is dropped.
pub struct Context<'a>(&'a Api, Handle);

impl<'a> Context<'a> {
    pub fn on(api: &'a Api, gpu: &Gpu) -> Result<Self, Error> {
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        checked("cuCtxCreate", unsafe { (api.create_context)(&mut context, 0, gpu.device) })?;
        Ok(Self(api, context))
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        // SAFETY: the context is ours.
        unsafe { (self.0.destroy_context)(self.1) };
    }
}
