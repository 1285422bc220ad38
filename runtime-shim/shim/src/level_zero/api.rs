//! The part of Level Zero's ABI that we use.

use std::{
    ffi::{c_char, c_void},
    mem, ptr,
};

use crate::preload::{Address, Library};

pub type Handle = *mut c_void;
pub type Status = u32;

pub const SUCCESS: Status = 0;
pub const UNINITIALIZED: Status = 0x7800_0001;
pub const INVALID_SIZE: Status = 0x7800_0008;

pub const SPIRV: u32 = 0;
pub const NATIVE: u32 = 1;

pub const DEVICE_PROPERTIES: u32 = 0x3;
pub const CONTEXT_DESCRIPTION: u32 = 0xd;
pub const MODULE_DESCRIPTION: u32 = 0x1b;
pub const IP_VERSION: u32 = 0x1_000f;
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

pub type ModuleCreate = unsafe extern "C" fn(
    Handle,
    Handle,
    *const ModuleDescription,
    *mut Handle,
    *mut Handle,
) -> Status;

/// Writes the size of some bytes, and then the bytes if it is given room.
pub type GetBytes = unsafe extern "C" fn(Handle, *mut usize, *mut u8) -> Status;
pub type Destroy = unsafe extern "C" fn(Handle) -> Status;

/// The function `$name` in a [`Library`], as the type that its place asks for, or a return of `None`.
macro_rules! function {
    ($library:expr, $name:literal) => {{
        let address = $library.symbol($name)?;
        // SAFETY: each place has the type that Level Zero's headers give the function.
        #[allow(clippy::missing_transmute_annotations)]
        unsafe {
            std::mem::transmute(address)
        }
    }};
}
pub(super) use function;

/// The loader's functions that a build needs.
pub struct Loader {
    pub library: Library,
    device_properties: unsafe extern "C" fn(Handle, *mut DeviceProperties) -> Status,
    native_binary: GetBytes,
    log_text: GetBytes,
    pub destroy_module: Destroy,
    pub destroy_log: Destroy,
}

impl Loader {
    /// The loader whose function is at `address`.
    pub fn behind(address: Address) -> Option<Self> {
        Self::of(Library::containing(address)?)
    }

    pub fn of(library: Library) -> Option<Self> {
        Some(Self {
            device_properties: function!(library, c"zeDeviceGetProperties"),
            native_binary: function!(library, c"zeModuleGetNativeBinary"),
            log_text: function!(library, c"zeModuleBuildLogGetString"),
            destroy_module: function!(library, c"zeModuleDestroy"),
            destroy_log: function!(library, c"zeModuleBuildLogDestroy"),
            library,
        })
    }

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

pub fn check(status: Status) -> Result<(), Status> {
    if status == SUCCESS { Ok(()) } else { Err(status) }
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
