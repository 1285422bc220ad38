//! The C API in one call, around a callback.

use std::{
    ffi::{c_int, c_void},
    ptr, slice,
};

use bytes::Bytes;
use jitcache_flow::{Artifact, Build, Bypass, Cache, Description, Verdict};

use super::{
    abi::{Failure, jitcache_description, status},
    description::Given,
};
use crate::guard::{Outermost, protect};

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

/// Sets `*binary` to the described build's result and returns JITCACHE_OK, or sets it to NULL. If the
/// cache has no result, or does not work, `build` runs once. In an audit whose result differs from
/// the hit, it runs again to see whether it repeats itself. No argument is kept after the call.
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
        let run = || {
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
        };
        let mut call = Call { given: &given, rejected, run: &run, built: None };
        let built = protect(|| Some(Cache::global().get_or_build(&mut call)), || None);
        let (result, hit) = built.map_or_else(|| (call.build(), false), |it| (it.result, it.hit));
        let bytes = result?;
        let public = jitcache_binary { data: bytes.as_ptr().cast(), size: bytes.len(), hit };
        // SAFETY: the pointer is not null.
        unsafe { binary.write(Box::into_raw(Box::new(Held { public, _bytes: bytes })).cast()) };
        Ok(())
    };
    status(attempt())
}

struct Call<'a> {
    given: &'a Given<'a>,
    rejected: &'a [u8],
    run: &'a dyn Fn() -> Result<Bytes, Failure>,
    /// Kept so that a panic of ours does not run the callback again.
    built: Option<Result<Bytes, Failure>>,
}

impl Build for Call<'_> {
    type Output = Bytes;
    type Error = Failure;

    fn backend(&self) -> &str {
        self.given.backend
    }

    fn describe(&self) -> Result<Description, Bypass> {
        self.given.describe()
    }

    fn build(&mut self) -> Result<Bytes, Failure> {
        self.built.get_or_insert_with(self.run).clone()
    }

    fn capture(&mut self, binary: &Bytes) -> Result<Artifact, Bypass> {
        Ok(Artifact::new(binary.clone()))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<Bytes> {
        Some(artifact.binary().clone()).filter(|binary| binary != self.rejected)
    }

    /// Only another real build can tell whether this compiler repeats itself.
    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        match Verdict::of_stable("the binary", cached.binary(), fresh.binary()) {
            Verdict::Mismatch(_) if !(self.run)().is_ok_and(|again| again == fresh.binary()) => {
                Verdict::Unjudged
            }
            verdict => verdict,
        }
    }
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
