//! The types and functions of `jitcache.h`. Their comments are the header's.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

use std::{
    cell::Cell,
    ffi::{CStr, c_char, c_int, c_void},
    ptr, slice,
};

use bytes::Bytes;

use super::{Failure, description::Given, serve};
use crate::guard::Outermost;

/// The call returned a binary.
pub const JITCACHE_OK: c_int = 0;
/// The callback failed, or left no binary. Nothing was stored.
pub const JITCACHE_BUILD_FAILED: c_int = 1;
/// An argument is wrong, and jitcache_last_error says which. The callback did not run.
pub const JITCACHE_INVALID_ARGUMENT: c_int = 2;

/// Some bytes. `data` may be NULL if `size` is 0.
#[repr(C)]
pub struct jitcache_bytes {
    pub data: *const c_void,
    pub size: usize,
}

/// A specialization constant.
#[repr(C)]
pub struct jitcache_constant {
    pub id: u32,
    pub value: jitcache_bytes,
}

/// Everything that changes a build's output. Start from zeros, and set `struct_size`, `backend`,
/// `device`, `compiler` and the inputs. Any other string may be NULL, which is the same as "".
#[repr(C)]
pub struct jitcache_description {
    /// `sizeof(jitcache_description)`. Later versions add members at the end.
    pub struct_size: usize,
    /// The runtime and the step, in UTF-8, such as "my-runtime/build".
    pub backend: *const c_char,
    /// What decides the instruction set. Never a serial number, slot or ordinal.
    pub device: *const c_char,
    /// Adds this machine's CPU features, which a CPU device's name does not tell.
    pub device_is_host_cpu: bool,
    /// The driver's version. Never a path or a time.
    pub compiler: *const c_char,
    /// The paths of the compiler's libraries. Only their build ids, or else their contents, count.
    pub compiler_files: *const *const c_char,
    pub compiler_file_count: usize,
    /// Each image, source and included file, in order. There is at least one.
    pub inputs: *const jitcache_bytes,
    pub input_count: usize,
    pub compile_options: *const c_char,
    pub link_options: *const c_char,
    /// In any order. The last value for an id counts.
    pub constants: *const jitcache_constant,
    pub constant_count: usize,
    /// The variables and other settings that change the code, in a form of your choice.
    pub environment: *const c_char,
}

/// A result. Only the library makes one, and jitcache_binary_free frees it.
#[repr(C)]
pub struct jitcache_binary {
    /// Read-only, and aligned as `malloc` aligns.
    pub data: *const c_void,
    pub size: usize,
    /// Whether it came from the cache.
    pub hit: bool,
}

/// Where a callback leaves its binary.
pub struct jitcache_output {
    binary: Vec<u8>,
}

/// Runs the real build, writes the binary to jitcache_output_allocate's memory, and returns 0. It
/// runs on the caller's thread, and must not throw or `longjmp`.
pub type jitcache_build_fn =
    Option<unsafe extern "C" fn(user_data: *mut c_void, output: *mut jitcache_output) -> c_int>;

/// A result, and the bytes that it points to.
#[repr(C)]
struct Held {
    public: jitcache_binary,
    _bytes: Bytes,
}

thread_local! {
    static LAST_ERROR: Cell<&'static CStr> = const { Cell::new(c"") };
}

/// Sets `*binary` to the described build's result and returns JITCACHE_OK, or sets it to NULL. If the
/// cache has no result, or does not work, `build` runs once. No argument is kept after the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_get_or_build(
    description: *const jitcache_description,
    build: jitcache_build_fn,
    user_data: *mut c_void,
    binary: *mut *const jitcache_binary,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { jitcache_replace_rejected(description, ptr::null(), build, user_data, binary) }
}

/// As jitcache_get_or_build, after the driver refused `rejected`. An entry that still holds that
/// binary is removed and built again. `rejected` stays yours to free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_replace_rejected(
    description: *const jitcache_description,
    rejected: *const jitcache_binary,
    build: jitcache_build_fn,
    user_data: *mut c_void,
    binary: *mut *const jitcache_binary,
) -> c_int {
    let attempt = || {
        if binary.is_null() {
            return Err(Failure::Argument(c"binary is NULL"));
        }
        // SAFETY: the caller's arguments. `rejected` was made by this function.
        let (given, rejected) = unsafe {
            binary.write(ptr::null());
            let rejected =
                rejected.as_ref().map(|it| slice::from_raw_parts(it.data.cast(), it.size));
            (Given::read(description).map_err(Failure::Argument)?, rejected.unwrap_or_default())
        };
        let build = build.ok_or(Failure::Argument(c"the callback is NULL"))?;
        serve(
            given.backend,
            || given.describe(),
            rejected,
            || {
                let _outermost = Outermost::enter();
                let mut output = jitcache_output { binary: Vec::new() };
                // SAFETY: the caller's function, with its own data.
                match unsafe { build(user_data, &mut output) } {
                    0 if output.binary.is_empty() => {
                        Err(Failure::Build(c"the callback left no binary"))
                    }
                    0 => Ok(output.binary.into()),
                    _ => Err(Failure::Build(c"the callback failed")),
                }
            },
        )
    };
    let (status, error) = match attempt() {
        Ok((bytes, hit)) => {
            let public = jitcache_binary { data: bytes.as_ptr().cast(), size: bytes.len(), hit };
            // SAFETY: the pointer is not null.
            unsafe { binary.write(Box::into_raw(Box::new(Held { public, _bytes: bytes })).cast()) };
            (JITCACHE_OK, c"")
        }
        Err(Failure::Build(error)) => (JITCACHE_BUILD_FAILED, error),
        Err(Failure::Argument(error)) => (JITCACHE_INVALID_ARGUMENT, error),
    };
    LAST_ERROR.set(error);
    status
}

/// Returns room for a binary of exactly `size` bytes, or NULL if `size` is 0 or too large. The room is
/// the library's, and is yours to write until the callback returns or calls this again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_output_allocate(
    output: *mut jitcache_output,
    size: usize,
) -> *mut c_void {
    // SAFETY: it is the running callback's output, or null.
    let Some(jitcache_output { binary }) = (unsafe { output.as_mut() }) else {
        return ptr::null_mut();
    };
    binary.clear();
    if size == 0 || binary.try_reserve_exact(size).is_err() {
        return ptr::null_mut();
    }
    binary.resize(size, 0);
    binary.as_mut_ptr().cast()
}

/// Frees a result, from any thread. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_binary_free(binary: *const jitcache_binary) {
    if !binary.is_null() {
        // SAFETY: every result is the start of a boxed `Held`.
        drop(unsafe { Box::from_raw(binary.cast::<Held>().cast_mut()) });
    }
}

/// Why this thread's last request returned no binary, or "". The string is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn jitcache_last_error() -> *const c_char {
    LAST_ERROR.get().as_ptr()
}
