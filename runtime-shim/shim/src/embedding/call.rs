//! The C API in one call, around a callback.

use std::{
    ffi::{c_int, c_void},
    mem::MaybeUninit,
    ptr, slice,
};

use bytes::Bytes;
use jitcache_flow::{Artifact, Cache, Lookup, Observations, Request, Ticket, Verdict};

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
/// runs on the caller's thread, which may be cancelled meanwhile. It must not throw or `longjmp`.
pub type jitcache_build_fn = Option<
    unsafe extern "C-unwind" fn(user_data: *mut c_void, output: *mut jitcache_output) -> c_int,
>;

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
pub unsafe extern "C-unwind" fn jitcache_get_or_build(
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
pub unsafe extern "C-unwind" fn jitcache_replace_rejected(
    description: *const jitcache_description,
    rejected: *const jitcache_binary,
    build: jitcache_build_fn,
    user_data: *mut c_void,
    binary: *mut *const jitcache_binary,
) -> c_int {
    unsafe extern "C" {
        fn _pthread_cleanup_push(
            buffer: *mut [usize; 4],
            run: unsafe extern "C" fn(*mut c_void),
            with: *mut c_void,
        );
        fn _pthread_cleanup_pop(buffer: *mut [usize; 4], run: c_int);
    }
    // Cancellation unwinds through this frame, so it holds nothing that must be dropped.
    // SAFETY: the caller's arguments, and its function with its own data.
    unsafe {
        let call = Call::begin(description, rejected, build.is_some(), binary);
        while let Some(build) = build.filter(|_| (*call).result.is_none()) {
            let mut cleanup = MaybeUninit::uninit();
            _pthread_cleanup_push(cleanup.as_mut_ptr(), Call::abandon, call.cast());
            let status = build(user_data, &raw mut (*call).output);
            _pthread_cleanup_pop(cleanup.as_mut_ptr(), 0);
            (*call).built(status);
        }
        Call::end(call, binary)
    }
}

/// A call, between the runs of its callback.
struct Call {
    /// The binary, and whether it is a hit. Until it is set, the callback runs.
    result: Option<Result<(Bytes, bool), Failure>>,
    ticket: Option<Ticket<'static>>,
    output: jitcache_output,
    /// In an audit, a first binary that differs from the hit.
    doubted: Option<Bytes>,
    _outermost: Option<Outermost>,
}

impl Call {
    unsafe fn begin(
        description: *const jitcache_description,
        rejected: *const jitcache_binary,
        has_callback: bool,
        binary: *mut *const jitcache_binary,
    ) -> *mut Self {
        let output = jitcache_output { binary: Vec::new() };
        let mut call =
            Box::new(Self { result: None, ticket: None, output, doubted: None, _outermost: None });
        let mut look = || {
            // SAFETY: the caller's arguments. `rejected` was made by `end`.
            let (given, rejected) = unsafe {
                *binary.as_mut().ok_or(Failure::Argument(c"binary is NULL"))? = ptr::null();
                let rejected =
                    rejected.as_ref().map(|it| slice::from_raw_parts(it.data.cast(), it.size));
                (Given::read(description).map_err(Failure::Argument)?, rejected.unwrap_or_default())
            };
            has_callback.then_some(()).ok_or(Failure::Argument(c"the callback is NULL"))?;
            let mut lookup =
                Cache::global().look_up(Request::new(given.backend), || given.describe());
            loop {
                match lookup {
                    Lookup::Hit(hit) if hit.artifact().binary() == rejected => {
                        lookup = hit.refuse()
                    }
                    Lookup::Hit(hit) => {
                        call.result = Some(Ok((hit.artifact().binary().clone(), true)));
                        hit.accept();
                        return Ok(());
                    }
                    Lookup::Ticket(ticket) => {
                        (call.ticket, call._outermost) = (Some(ticket), Outermost::enter());
                        return Ok(());
                    }
                }
            }
        };
        if let Err(failure) = protect(&mut look, || Ok(())) {
            call.result = Some(Err(failure));
        }
        Box::into_raw(call)
    }

    fn built(&mut self, status: c_int) {
        let built = match (status, Bytes::from(std::mem::take(&mut self.output.binary))) {
            (0, binary) if binary.is_empty() => Err(Failure::Build(c"the callback left no binary")),
            (0, binary) => Ok(binary),
            _ => Err(Failure::Build(c"the callback failed")),
        };
        // Only another real build can tell whether this compiler repeats itself.
        let audited = self.ticket.as_ref().and_then(Ticket::audited).map(Artifact::binary);
        if self.doubted.is_none() && audited.zip(built.as_ref().ok()).is_some_and(|(a, b)| a != b) {
            self.doubted = built.ok();
            return;
        }
        let repeats =
            self.doubted.as_ref().is_none_or(|first| built.as_ref().is_ok_and(|it| it == first));
        let result = self.doubted.take().map_or(built, Ok);
        let judge = |cached: &Artifact, fresh: &Artifact| match Verdict::of_code([[
            &cached.binary()[..],
            fresh.binary(),
        ]]) {
            Verdict::Same => Verdict::Same,
            _ if repeats => Verdict::of_stable("the binary", cached.binary(), fresh.binary()),
            _ => Verdict::Unjudged,
        };
        let end = |ticket: Ticket<'_>| match result.clone() {
            Ok(binary) => {
                _ = ticket.store_judging(Artifact::new(binary), Observations::new(), judge)
            }
            Err(_) => ticket.fail(),
        };
        protect(|| self.ticket.take().map(end), || None);
        self.result = Some(result.map(|binary| (binary, false)));
    }

    unsafe extern "C" fn abandon(call: *mut c_void) {
        // SAFETY: it is the box that `begin` made.
        protect(|| drop(unsafe { Box::from_raw(call.cast::<Self>()) }), || ());
    }

    unsafe fn end(call: *mut Self, binary: *mut *const jitcache_binary) -> c_int {
        // SAFETY: it is the box that `begin` made.
        let result = unsafe { Box::from_raw(call) }.result.take();
        status(result.unwrap_or(Err(Failure::Argument(c"the callback is NULL"))).map(
            |(bytes, hit)| {
                let public =
                    jitcache_binary { data: bytes.as_ptr().cast(), size: bytes.len(), hit };
                // SAFETY: `begin` has checked the pointer.
                unsafe {
                    binary.write(Box::into_raw(Box::new(Held { public, _bytes: bytes })).cast())
                };
            },
        ))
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
