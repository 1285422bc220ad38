//! NVIDIA's driver.

use std::{
    ffi::{c_char, c_int, c_void},
    ptr,
};

use crate::ffi::{Error, Handle, check, checked, functions, text};

pub const LIBRARY: &str = "libcuda.so.1";

const COMPUTE_MODE: c_int = 20;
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
    primary_state: cuDevicePrimaryCtxGetState(c_int, *mut u32, *mut c_int);
    retain_primary: cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    release_primary: cuDevicePrimaryCtxRelease_v2(c_int);
    create_context: cuCtxCreate_v2(*mut Handle, u32, c_int);
    destroy_context: cuCtxDestroy_v2(Handle);
    push_context: cuCtxPushCurrent_v2(Handle);
    pop_context: cuCtxPopCurrent_v2(*mut Handle);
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
    /// Whether several processes may have a context on it.
    pub is_shared: bool,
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
            is_shared: attribute(COMPUTE_MODE)? == 0,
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

/// Current on this thread until dropped.
pub struct Context<'a> {
    driver: &'a Api,
    gpu: &'a Gpu,
    /// `None` for the application's primary context.
    own: Option<Handle>,
}

impl<'a> Context<'a> {
    /// One that the application has on any GPU, or else a new one. That would shut other processes
    /// out of an exclusive GPU, so there it is `None`.
    pub fn any(driver: &'a Api, gpus: &'a [Gpu]) -> Option<Self> {
        let borrowed = gpus.iter().find_map(|gpu| Self::primary(driver, gpu));
        borrowed.or_else(|| Self::on(driver, gpus.iter().find(|gpu| gpu.is_shared)?).ok())
    }

    fn primary(driver: &'a Api, gpu: &'a Gpu) -> Option<Self> {
        let (mut flags, mut is_active, mut context) = (0, 0, ptr::null_mut());
        // SAFETY: the pointers are to locals, and the context is retained.
        unsafe {
            (driver.primary_state)(gpu.device, &mut flags, &mut is_active);
            (is_active != 0)
                .then(|| check((driver.retain_primary)(&mut context, gpu.device)).ok())??;
            (driver.push_context)(context);
        }
        Some(Self { driver, gpu, own: None })
    }

    /// A new context, which leaves the primary one and its flags to the application.
    pub fn on(driver: &'a Api, gpu: &'a Gpu) -> Result<Self, Error> {
        let mut context = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        checked("cuCtxCreate", unsafe { (driver.create_context)(&mut context, 0, gpu.device) })?;
        Ok(Self { driver, gpu, own: Some(context) })
    }
}

impl Drop for Context<'_> {
    fn drop(&mut self) {
        // SAFETY: this undoes what made the context current.
        unsafe {
            (self.driver.pop_context)(&mut ptr::null_mut());
            match self.own {
                Some(context) => (self.driver.destroy_context)(context),
                None => (self.driver.release_primary)(self.gpu.device),
            };
        }
    }
}
