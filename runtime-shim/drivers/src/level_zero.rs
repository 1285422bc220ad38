//! The part of Level Zero's ABI that we use.

use std::{ffi::c_char, mem, ptr};

use crate::ffi::{Error, Handle, SUCCESS, Status, check, checked, functions, listed, text};

pub const LOADER: &str = "libze_loader.so.1";

pub const UNINITIALIZED: Status = 0x7800_0001;
pub const INVALID_SIZE: Status = 0x7800_0008;

pub const SPIRV: u32 = 0;
pub const NATIVE: u32 = 1;

/// Flags of [`ModuleProperties`].
pub const FP16: u32 = 1 << 0;
pub const FP64: u32 = 1 << 1;

const GPU_ONLY: u32 = 1;

const DEVICE_PROPERTIES: u32 = 0x3;
const MODULE_PROPERTIES: u32 = 0x5;
const CONTEXT_DESCRIPTION: u32 = 0xd;
pub const MODULE_DESCRIPTION: u32 = 0x1b;
const IP_VERSION: u32 = 0x1_000f;
pub const PROGRAM_DESCRIPTION: u32 = 0x2_0002;

/// What every extensible structure starts with.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Header {
    pub kind: u32,
    pub next: *const Header,
}

impl Header {
    pub fn new(kind: u32) -> Self {
        Self { kind, next: ptr::null() }
    }
}

/// A structure of one number: a context's flags, or a device's IP version.
#[repr(C)]
pub struct Number {
    pub header: Header,
    pub value: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ModuleDescription {
    pub header: Header,
    pub format: u32,
    pub size: usize,
    pub code: *const u8,
    pub flags: *const c_char,
    pub constants: *const Constants,
}

impl ModuleDescription {
    /// One input, with no flags and no constants.
    pub fn new(format: u32, code: &[u8]) -> Self {
        let (header, size) = (Header::new(MODULE_DESCRIPTION), code.len());
        Self {
            header,
            format,
            size,
            code: code.as_ptr(),
            flags: ptr::null(),
            constants: ptr::null(),
        }
    }
}

/// The module-program extension: several inputs, linked into one module.
#[repr(C)]
pub struct ProgramDescription {
    pub header: Header,
    pub count: u32,
    pub sizes: *const usize,
    pub code: *const *const u8,
    pub flags: *const *const c_char,
    pub constants: *const *const Constants,
}

#[repr(C)]
pub struct Constants {
    pub count: u32,
    pub ids: *const u32,
    pub values: *const *const u8,
}

#[repr(C)]
pub struct DeviceProperties {
    pub header: Header,
    pub kind: u32,
    pub vendor: u32,
    pub id: u32,
    _limits: [u32; 7],
    pub threads_per_unit: u32,
    pub simd_width: u32,
    _layout_timers_and_uuid: [u32; 12],
    pub name: [u8; 256],
}

#[repr(C)]
pub struct ModuleProperties {
    header: Header,
    _spirv_version: u32,
    pub flags: u32,
    _others: [u32; 9],
}

#[repr(C)]
#[derive(Clone)]
pub struct Extension {
    name: [u8; 256],
    _version: u32,
}

pub type ModuleCreate = unsafe extern "C" fn(
    Handle,
    Handle,
    *const ModuleDescription,
    *mut Handle,
    *mut Handle,
) -> Status;

/// Writes the size of some bytes, and then the bytes if it is given room.
type GetBytes = unsafe extern "C" fn(Handle, *mut usize, *mut u8) -> Status;

functions!(
    /// The loader's functions that a build needs.
    Loader {
        device_properties: zeDeviceGetProperties(Handle, *mut DeviceProperties);
        native_binary: zeModuleGetNativeBinary(Handle, *mut usize, *mut u8);
        log_text: zeModuleBuildLogGetString(Handle, *mut usize, *mut u8);
        destroy_module: zeModuleDestroy(Handle);
        destroy_log: zeModuleBuildLogDestroy(Handle);
    }
);

functions!(
    /// Those that only an application needs.
    Application {
        init: zeInit(u32);
        list_drivers: zeDriverGet(*mut u32, *mut Handle);
        list_devices: zeDeviceGet(Handle, *mut u32, *mut Handle);
        list_extensions: zeDriverGetExtensionProperties(Handle, *mut u32, *mut Extension);
        module_properties: zeDeviceGetModuleProperties(Handle, *mut ModuleProperties);
        create_context: zeContextCreate(Handle, *const Number, *mut Handle);
        destroy_context: zeContextDestroy(Handle);
        create_module: zeModuleCreate(
            Handle, Handle, *const ModuleDescription, *mut Handle, *mut Handle
        );
    }
);

/// A device of one [`Application`], with its driver.
#[derive(Clone, Copy)]
pub struct Gpu<'a> {
    application: &'a Application,
    driver: Handle,
    device: Handle,
}

impl Application {
    /// Starts the drivers, and lists their GPUs.
    pub fn gpus(&self) -> Result<Vec<Gpu<'_>>, Error> {
        let (none, mut gpus) = (ptr::null_mut(), Vec::new());
        // SAFETY: `listed` passes an array of the stated length, and the handles are the loader's.
        unsafe {
            checked("zeInit", (self.init)(GPU_ONLY))?;
            for driver in listed(none, |to, count| (self.list_drivers)(count, to)) {
                let devices = listed(none, |to, count| (self.list_devices)(driver, count, to));
                gpus.extend(devices.iter().map(|&device| Gpu {
                    application: self,
                    driver,
                    device,
                }));
            }
        }
        Ok(gpus)
    }
}

impl Gpu<'_> {
    pub fn handle(self) -> Handle {
        self.device
    }

    /// Whether its driver has the extension `name`.
    pub fn has_extension(self, name: &str) -> bool {
        let (list, blank) =
            (self.application.list_extensions, Extension { name: [0; _], _version: 0 });
        // SAFETY: `listed` passes an array of the stated length.
        let all = listed(blank, |to, count| unsafe { list(self.driver, count, to) });
        all.iter().any(|extension| text(&extension.name) == name)
    }

    pub fn module_properties(self) -> Result<ModuleProperties, Status> {
        let header = Header::new(MODULE_PROPERTIES);
        let mut it = ModuleProperties { header, _spirv_version: 0, flags: 0, _others: [0; _] };
        // SAFETY: the loader's device, and a structure of the stated kind.
        check(unsafe { (self.application.module_properties)(self.device, &mut it) }).map(|()| it)
    }

    /// Runs `action` in a new context of its driver.
    pub fn in_context<T>(self, action: impl FnOnce(Handle) -> T) -> Result<T, Error> {
        let (api, mut context) = (self.application, ptr::null_mut());
        let plain = Number { header: Header::new(CONTEXT_DESCRIPTION), value: 0 };
        // SAFETY: the loader's driver, and pointers to locals.
        checked("zeContextCreate", unsafe {
            (api.create_context)(self.driver, &plain, &mut context)
        })?;
        let result = action(context);
        // SAFETY: the context is ours.
        unsafe { (api.destroy_context)(context) };
        Ok(result)
    }
}

impl Loader {
    /// The properties and the IP version, which an older driver leaves at 0.
    ///
    /// # Safety
    /// `device` is a device.
    pub unsafe fn device(&self, device: Handle) -> Result<(DeviceProperties, u32), Status> {
        let mut version = Number { header: Header::new(IP_VERSION), value: 0 };
        // SAFETY: it holds numbers and a pointer.
        let mut properties: DeviceProperties = unsafe { mem::zeroed() };
        properties.header = Header { kind: DEVICE_PROPERTIES, next: (&raw mut version).cast() };
        // SAFETY: the caller's promise, and both structures outlive the call.
        let mut status = unsafe { (self.device_properties)(device, &mut properties) };
        properties.header.next = ptr::null();
        if status != SUCCESS {
            // A validation layer refuses an extension that is newer than itself.
            // SAFETY: as above.
            status = unsafe { (self.device_properties)(device, &mut properties) };
        }
        check(status).map(|()| (properties, version.value))
    }

    /// # Safety
    /// `module` is a module.
    pub unsafe fn binary(&self, module: Handle) -> Result<Vec<u8>, Status> {
        // SAFETY: the caller's promise.
        unsafe { bytes(self.native_binary, module) }
    }

    /// The text with its NUL, or nothing for a null handle.
    ///
    /// # Safety
    /// `log` is a build log or null.
    pub unsafe fn text(&self, log: Handle) -> Result<Vec<u8>, Status> {
        // SAFETY: the caller's promise.
        if log.is_null() { Ok(Vec::new()) } else { unsafe { bytes(self.log_text, log) } }
    }
}

unsafe fn bytes(get: GetBytes, handle: Handle) -> Result<Vec<u8>, Status> {
    let mut size = 0;
    // SAFETY: `handle` suits `get`, and the buffer has the size that it asked for.
    unsafe {
        check(get(handle, &mut size, ptr::null_mut()))?;
        let mut bytes = vec![0; size];
        check(get(handle, &mut size, bytes.as_mut_ptr())).map(|()| bytes)
    }
}
