//! A module that is loaded has no compiler's messages in its log. The application gets the driver's
//! log object all the same, and reads the real build's text from it.

use std::{collections::BTreeMap, mem, slice, sync::Mutex};

use super::api::{Destroy, GetBytes, Handle, INVALID_SIZE, SUCCESS, Status};
use crate::{
    guard::{lock, protect},
    preload::{Address, Hook},
};

static TEXTS: Mutex<BTreeMap<usize, Vec<u8>>> = Mutex::new(BTreeMap::new());

/// Makes `log` read as `text`, which ends in a NUL, until it is destroyed.
pub fn stand_in(log: Handle, text: &[u8]) {
    lock(&TEXTS).insert(log as usize, text.to_vec());
}

pub fn forget(log: Handle) {
    lock(&TEXTS).remove(&(log as usize));
}

pub unsafe extern "C" fn get_string(log: Handle, size: *mut usize, buffer: *mut u8) -> Status {
    // SAFETY: this handler stands in front of `zeModuleBuildLogGetString`.
    let real = unsafe { mem::transmute::<Address, GetBytes>(Hook::real()) };
    let answer = || {
        let texts = lock(&TEXTS);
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
    };
    // SAFETY: the application's arguments.
    protect(answer, || None).unwrap_or_else(|| unsafe { real(log, size, buffer) })
}

pub unsafe extern "C" fn destroy(log: Handle) -> Status {
    // SAFETY: this handler stands in front of `zeModuleBuildLogDestroy`.
    let real = unsafe { mem::transmute::<Address, Destroy>(Hook::real()) };
    protect(|| forget(log), || ());
    // SAFETY: the application's argument.
    unsafe { real(log) }
}
