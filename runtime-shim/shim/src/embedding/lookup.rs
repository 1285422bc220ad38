//! The first of the C API's two steps, and what a caller needs in order to describe a build.

use std::{
    ffi::{CString, c_char, c_int},
    ptr,
    time::Duration,
};

use jitcache_flow::{Artifact, Cache, Hit, Lookup, Request, identity, parts};

use super::{
    abi::{Failure, jitcache_bytes, jitcache_description, status},
    description::{Given, path, word},
    ticket::{bypass, jitcache_ticket},
};
use crate::guard::protect;

/// How to look a build up. Start from zeros, and set `struct_size`.
#[repr(C)]
pub struct jitcache_lookup_options {
    /// `sizeof(jitcache_lookup_options)`.
    pub struct_size: usize,
    /// Neither wait for another's build, nor make others wait. The ticket can still store.
    pub no_lease: bool,
    /// Take no hit, so that the new result replaces what is cached.
    pub replace: bool,
    /// How long others wait for the ticket at most. 0 leaves that to the daemon's limit.
    pub deadline_millis: u32,
}

/// A named part of a result.
#[repr(C)]
pub struct jitcache_part {
    /// As it was added. For a file, its name relative to the folder.
    pub name: *const c_char,
    /// Read-only.
    pub content: jitcache_bytes,
    pub is_file: bool,
}

/// A cached result. Only the library makes one.
#[repr(C)]
pub struct jitcache_hit {
    /// In the order in which they were added.
    pub parts: *const jitcache_part,
    pub part_count: usize,
}

/// A hit, and what it points to.
#[repr(C)]
struct Held {
    public: jitcache_hit,
    hit: Hit<'static>,
    _parts: Vec<jitcache_part>,
    _names: Vec<CString>,
}

impl Held {
    fn new(hit: Hit<'static>) -> Self {
        let (artifact, mut names) = (hit.artifact(), Vec::new());
        // An entry of jitcache_get_or_build is one binary.
        let only = artifact.parts().next().is_none().then(|| ("binary", artifact.binary()));
        let parts = only.into_iter().chain(artifact.parts()).map(|(name, content)| {
            let file = parts::file_in(name);
            names.push(CString::new(file.map_or(name, |file| file.0)).unwrap_or_default());
            jitcache_part {
                name: names[names.len() - 1].as_ptr(),
                content: jitcache_bytes { data: content.as_ptr().cast(), size: content.len() },
                is_file: file.is_some(),
            }
        });
        let parts: Vec<_> = parts.collect();
        let public = jitcache_hit { parts: parts.as_ptr(), part_count: parts.len() };
        Self { public, hit, _parts: parts, _names: names }
    }

    unsafe fn take(hit: *const jitcache_hit) -> Option<Hit<'static>> {
        // SAFETY: every hit is the start of a boxed `Held`.
        (!hit.is_null()).then(|| unsafe { Box::from_raw(hit.cast::<Self>().cast_mut()) }.hit)
    }
}

pub(crate) unsafe fn artifact_of<'a>(hit: *const jitcache_hit) -> Option<&'a Artifact> {
    // SAFETY: every hit is the start of a `Held`.
    unsafe { hit.cast::<Held>().as_ref() }.map(|held| held.hit.artifact())
}

/// Sets one of `hit` and `ticket` from what `look` gives, and the other to null.
pub(crate) unsafe fn answer(
    hit: *mut *const jitcache_hit,
    ticket: *mut *mut jitcache_ticket,
    look: impl FnOnce() -> Result<Lookup<'static>, Failure>,
) -> c_int {
    // SAFETY: the caller's places.
    let (Some(hit), Some(ticket)) = (unsafe { (hit.as_mut(), ticket.as_mut()) }) else {
        return status(Err(Failure::Argument(c"hit or ticket is NULL")));
    };
    (*hit, *ticket) = (ptr::null(), ptr::null_mut());
    status(protect(|| look().map(Some), || Ok(None)).map(|found| match found {
        Some(Lookup::Hit(found)) => *hit = Box::into_raw(Box::new(Held::new(found))).cast(),
        Some(Lookup::Ticket(given)) => *ticket = jitcache_ticket::new(Some(given)),
        None => *ticket = jitcache_ticket::new(None),
    }))
}

/// Looks a build up, waiting if somebody else is building it. Sets one of `*hit` and `*ticket`, and
/// the other to NULL. A cache that is off or does not work gives a ticket that stores nothing.
/// `options` may be NULL. No argument is kept after the call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_lookup(
    description: *const jitcache_description,
    options: *const jitcache_lookup_options,
    hit: *mut *const jitcache_hit,
    ticket: *mut *mut jitcache_ticket,
) -> c_int {
    let look = || {
        // SAFETY: the caller's arguments.
        let (given, options) = unsafe { (Given::read(description), options.as_ref()) };
        let given = given.map_err(Failure::Argument)?;
        let mut request = Request::new(given.backend);
        if let Some(options) = options {
            if options.struct_size != size_of_val(options) {
                let error = c"struct_size is not sizeof(jitcache_lookup_options)";
                return Err(Failure::Argument(error));
            }
            (request.lease, request.replace) = (!options.no_lease, options.replace);
            let deadline = Duration::from_millis(options.deadline_millis.into());
            request.deadline = Some(deadline).filter(|it| !it.is_zero());
        }
        Ok(Cache::global().look_up(request, || given.describe()))
    };
    // SAFETY: the caller's arguments.
    unsafe { answer(hit, ticket, look) }
}

/// Writes a hit's files into `folder`, each whole or not at all, with its mode. Nothing is written
/// outside `folder`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_hit_restore(
    hit: *const jitcache_hit,
    folder: *const c_char,
) -> c_int {
    // SAFETY: the caller's arguments. Every hit is the start of a `Held`.
    let (held, folder) = unsafe { (hit.cast::<Held>().as_ref(), path(folder, c"folder is empty")) };
    let restore = || {
        let held = held.ok_or(Failure::Argument(c"hit is NULL"))?;
        Ok(parts::restore(held.hit.artifact(), folder.map_err(Failure::Argument)?)?)
    };
    status(protect(restore, || Err(Failure::File(libc::EIO))))
}

/// Frees a hit that was used, and counts it. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_hit_free(hit: *const jitcache_hit) {
    // SAFETY: the caller's hit.
    protect(|| drop(unsafe { Held::take(hit) }.map(Hit::accept)), || ());
}

/// Frees a hit that is sound and was not used. The run's summary does not count it. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_hit_discard(hit: *const jitcache_hit) {
    // SAFETY: the caller's hit.
    drop(unsafe { Held::take(hit) });
}

/// Frees a hit that cannot be loaded, and looks again as jitcache_lookup does. The new result
/// replaces it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_hit_refuse(
    refused: *const jitcache_hit,
    hit: *mut *const jitcache_hit,
    ticket: *mut *mut jitcache_ticket,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe {
        let refused = || Held::take(refused).ok_or(Failure::Argument(c"refused is NULL"));
        answer(hit, ticket, || refused().map(Hit::refuse))
    }
}

/// False if the cache is turned off or set up wrongly, or if JITCACHE_SKIP names `backend`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_is_enabled(backend: *const c_char) -> bool {
    // SAFETY: the caller's string.
    let backend = unsafe { word(backend, c"") };
    protect(|| backend.is_ok_and(|backend| Cache::global().serves(backend)), || false)
}

/// Records that a build is not looked up. `reason` is the kind of cause, in up to 64 bytes of a-z,
/// 0-9 and "-". `detail` is for people, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_bypass(
    backend: *const c_char,
    reason: *const c_char,
    detail: *const c_char,
) -> c_int {
    let report = || {
        // SAFETY: the caller's strings.
        let (backend, why) =
            unsafe { (word(backend, c"backend is not set"), bypass(reason, detail)?) };
        Cache::global().bypass(backend.map_err(Failure::Argument)?, &why);
        Ok(())
    };
    status(protect(report, || Ok(())))
}

/// Fills the 32 bytes at `digest` with what identifies a file: its ELF build id, or else the hash of
/// its content, which is worked out once per user and node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_identify_file(file: *const c_char, digest: *mut u8) -> c_int {
    // SAFETY: the caller's arguments.
    let (file, digest) =
        unsafe { (path(file, c"file is empty"), digest.cast::<[u8; 32]>().as_mut()) };
    let identify = || {
        let digest = digest.ok_or(Failure::Argument(c"digest is NULL"))?;
        *digest = identity::file(file.map_err(Failure::Argument)?)?.0;
        Ok(())
    };
    status(protect(identify, || Err(Failure::File(libc::EIO))))
}
