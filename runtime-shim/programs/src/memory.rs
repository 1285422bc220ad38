//! DPC++'s structures in this process's own memory.

use std::ffi::{CStr, c_char, c_void};

use jitcache_image::sycl::{self, Image, Memory};

use crate::error::Result;

/// The images of a descriptor, as a program passes it to `__sycl_register_lib`.
///
/// # Safety
///
/// `descriptor` and everything that it points to must be valid and unchanged while the images are in
/// use: until they are unregistered and no call that began before that is still running.
pub unsafe fn images_at<'a>(descriptor: *const c_void) -> Result<Vec<Image<'a>>> {
    Ok(sycl::images_in_memory(&ThisProcess, descriptor.expose_provenance() as u64)?)
}

/// Private, so that only addresses that the caller of [`images_at`] vouched for reach it.
struct ThisProcess;

fn pointer<T>(address: u64) -> Option<*const T> {
    (address != 0).then(|| std::ptr::with_exposed_provenance(address as usize))
}

impl<'a> Memory<'a> for ThisProcess {
    fn bytes(&self, address: u64, size: usize) -> Option<&'a [u8]> {
        // SAFETY: the descriptor's structures say that these bytes are there.
        Some(unsafe { std::slice::from_raw_parts(pointer(address)?, size) })
    }

    fn string(&self, address: u64) -> Option<&'a [u8]> {
        // SAFETY: the descriptor's structures say that a C string is there.
        Some(unsafe { CStr::from_ptr(pointer::<c_char>(address)?) }.to_bytes_with_nul())
    }
}
