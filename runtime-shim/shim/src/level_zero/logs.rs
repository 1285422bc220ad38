//! A module that is loaded has no compiler's messages in its log. The application gets the driver's
//! log object all the same, and reads the real build's text from it.

use std::{collections::BTreeMap, slice};

use jitcache_drivers::{
    ffi::{Handle, SUCCESS, Status},
    level_zero::INVALID_SIZE,
};
use jitcache_flow::process::Lock;

use crate::kit::Real;

static TEXTS: Lock<BTreeMap<usize, Vec<u8>>> = Lock::new(BTreeMap::new());

/// Makes `log` read as `text`, which ends in a NUL, until it is destroyed.
pub fn stand_in(log: Handle, text: &[u8]) {
    TEXTS.lock().insert(log as usize, text.to_vec());
}

pub fn forget(log: Handle) {
    TEXTS.lock().remove(&(log as usize));
}

/// # Safety
/// The arguments are as `zeModuleBuildLogGetString` takes them.
pub unsafe fn get_string(
    _: &Real<'_>,
    log: Handle,
    size: *mut usize,
    buffer: *mut u8,
) -> Option<Status> {
    let texts = TEXTS.lock();
    // SAFETY: the application's argument.
    let (text, size) = (texts.get(&(log as usize))?, unsafe { size.as_mut() }?);
    if !buffer.is_null() {
        if *size < text.len() {
            return Some(INVALID_SIZE);
        }
        // SAFETY: the buffer has `size` bytes.
        unsafe { slice::from_raw_parts_mut(buffer, text.len()) }.copy_from_slice(text);
    }
    *size = text.len();
    Some(SUCCESS)
}

pub fn destroy(_: &Real<'_>, log: Handle) -> Option<Status> {
    forget(log);
    None
}
