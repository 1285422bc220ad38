//! What hipRTC has beyond NVRTC's API: its linker, and the HIP runtime's device that it asks for.

use std::ffi::{c_char, c_int, c_void};

use crate::ffi::{Error, Handle, Status, Symbols, checked, functions};

/// The link options that are plain numbers. The others lead to the caller's memory.
pub const NUMBER_OPTIONS: [u32; 10] = [0, 1, 7, 8, 9, 10, 11, 12, 13, 14];
/// A list of further options for the code generator, and its length.
pub const FURTHER_OPTIONS: u32 = 10000;
pub const FURTHER_OPTION_COUNT: u32 = 10001;

functions!(Linking {
    create: hiprtcLinkCreate(u32, *const u32, *const *const c_void, *mut Handle);
    destroy: hiprtcLinkDestroy(Handle);
    add_data: hiprtcLinkAddData(
        Handle, u32, *const u8, usize, *const c_char, u32, *const u32, *const *const c_void
    );
    complete: hiprtcLinkComplete(Handle, *mut *const u8, *mut usize);
});

/// The current device's target, such as `gfx90a:sramecc+:xnack-`.
pub fn current_target(runtime: &impl Symbols) -> Result<String, Error> {
    type Properties = unsafe extern "C" fn(*mut u64, c_int) -> Status;
    let (mut device, mut properties) = (0, vec![0u64; 2048]);
    // SAFETY: these are the functions' types. The structure is far smaller than its buffer.
    unsafe {
        let current: unsafe extern "C" fn(*mut c_int) -> Status = runtime.find("hipGetDevice")?;
        let describe: Properties = runtime
            .find("hipGetDevicePropertiesR0600")
            .or_else(|_| runtime.find("hipGetDeviceProperties"))?;
        checked("hipGetDevice", current(&mut device))?;
        checked("hipGetDeviceProperties", describe(properties.as_mut_ptr(), device))?;
    }
    // The member's place differs between releases. Only the device's name, which is first, is like it.
    let bytes = Vec::from_iter(properties.iter().flat_map(|word| word.to_ne_bytes()));
    let start = bytes.windows(3).rposition(|text| text == b"gfx");
    let target = start.map(|start| crate::ffi::text(&bytes[start..]));
    target.ok_or(Error::Failed("hipGetDeviceProperties", 0))
}
