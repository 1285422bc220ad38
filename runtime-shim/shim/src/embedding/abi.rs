//! What both forms of the C API share. The comments on public items are those of `jitcache.h`.

use std::{
    cell::Cell,
    ffi::{CStr, c_char, c_int, c_void},
};

/// The call succeeded.
pub const JITCACHE_OK: c_int = 0;
/// The callback failed, or left no binary. Nothing was stored.
pub const JITCACHE_BUILD_FAILED: c_int = 1;
/// An argument is wrong, and jitcache_last_error says which. The callback did not run.
pub const JITCACHE_INVALID_ARGUMENT: c_int = 2;
/// A file cannot be read or written, and errno says why.
pub const JITCACHE_FILE_ERROR: c_int = 3;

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

thread_local! {
    static LAST_ERROR: Cell<&'static CStr> = const { Cell::new(c"") };
}

/// Why a call did not succeed.
#[derive(Clone, Copy)]
pub(crate) enum Failure {
    Build(&'static CStr),
    Argument(&'static CStr),
    File(c_int),
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::File(error.raw_os_error().unwrap_or(libc::EINVAL))
    }
}

/// What a function returns for `result`.
pub(super) fn status(result: Result<(), Failure>) -> c_int {
    let (status, error) = match result {
        Ok(()) => (JITCACHE_OK, c""),
        Err(Failure::Build(error)) => (JITCACHE_BUILD_FAILED, error),
        Err(Failure::Argument(error)) => (JITCACHE_INVALID_ARGUMENT, error),
        Err(Failure::File(number)) => {
            // SAFETY: it is this thread's `errno`.
            unsafe { *libc::__errno_location() = number };
            (JITCACHE_FILE_ERROR, c"a file cannot be read or written")
        }
    };
    LAST_ERROR.set(error);
    status
}

/// Why this thread's last request did not succeed, or "". The string is never freed.
#[unsafe(no_mangle)]
pub extern "C" fn jitcache_last_error() -> *const c_char {
    LAST_ERROR.get().as_ptr()
}
