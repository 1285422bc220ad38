//! The files that `LD_PRELOAD` names. They belong in a folder beside `libjitcache.so`.
//!
//! The variable holds `${PLATFORM}`, which glibc's loader replaces with the processor's name. So a
//! 32-bit child gets an empty library, and musl's loader finds no file and says nothing.

mod narrow;

use std::ffi::CStr;

use jitcache_arch::{NARROW_PLATFORMS, PLATFORMS};

pub const FOLDER: &str = "jitcache-preload";
pub const LIBRARY: &str = "libjitcache-preload.so";

const STUB: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/stub.so"));

/// Each file's name, with the folder's, and its content.
pub fn files() -> impl Iterator<Item = (String, &'static [u8])> {
    let each = |platforms: &'static [&str], content| {
        platforms.iter().map(move |it| (format!("{FOLDER}/{it}/{LIBRARY}"), content))
    };
    // A shell or make that expands the variable leaves nothing in its place.
    let plain = (format!("{FOLDER}/{LIBRARY}"), STUB);
    each(PLATFORMS, STUB).chain(each(NARROW_PLATFORMS, &narrow::LIBRARY)).chain([plain])
}

/// The name for `LD_PRELOAD`, with the folder's.
pub fn name_to_preload() -> String {
    // SAFETY: the kernel's value is null or a C string.
    let platform = unsafe {
        let name = libc::getauxval(libc::AT_PLATFORM) as *const libc::c_char;
        (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy())
    };
    // Where a kernel gives no such name, the loader would complain.
    let is_known = platform.is_some_and(|platform| PLATFORMS.contains(&&*platform));
    format!("{FOLDER}/{}{LIBRARY}", if is_known { "${PLATFORM}/" } else { "" })
}
