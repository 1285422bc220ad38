//! What the Python package calls. It declares no function itself: it asks for this list.

mod host;
mod nvrtc;
mod request;

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    time::Duration,
};

use jitcache_flow::{Artifact, Cache, Reason, Ticket, process::OnceBox};
use serde_json::json;

use crate::{
    embedding::{self as c, jitcache_bytes, jitcache_hit, jitcache_ticket},
    guard::protect,
};

/// A type's name in `ctypes`.
trait CType {
    const NAME: &str;
}

macro_rules! c_types {
    ($($name:literal: $($type:ty),*;)*) => {
        $($(impl CType for $type { const NAME: &str = $name; })*)*
    };
}

c_types! {
    "": ();
    "c_bool": bool;
    "c_int": c_int;
    "c_size_t": usize;
    "c_uint64": u64;
    "c_char_p": *const c_char;
    "c_void_p": *const c_void, *const jitcache_hit, *const jitcache_ticket, nvrtc::Compile;
}

impl<T> CType for *mut T {
    const NAME: &str = "c_void_p";
}

/// The types of a function's result and parameters.
trait Function {
    fn types(&self) -> Vec<&'static str>;
}

macro_rules! arities {
    ($(($($parameter:ident)*))*) => {$(
        impl<R: CType, $($parameter: CType),*> Function for unsafe extern "C" fn($($parameter),*) -> R {
            fn types(&self) -> Vec<&'static str> {
                vec![R::NAME, $($parameter::NAME),*]
            }
        }
    )*};
}

arities!(() (A) (A B) (A B C) (A B C D) (A B C D E));

macro_rules! functions {
    ($($name:literal: $($path:ident)::+ ($($parameter:tt),*);)*) => {
        json!({$($name: {
            "address": $($path)::+ as *const () as usize,
            "types": ($($path)::+ as unsafe extern "C" fn($($parameter),*) -> _).types(),
        }),*})
    };
}

/// JSON: the functions, each with its address and its types, and the reasons for a bypass.
#[unsafe(no_mangle)]
pub extern "C" fn jitcache_private_python() -> *const c_char {
    static TEXT: OnceBox<CString> = OnceBox::new();
    let declare = || {
        let functions = functions! {
            "look_up": request::look_up(_, _, _);
            "hit_part": hit_part(_, _, _, _);
            "hit_free": c::jitcache_hit_free(_);
            "hit_discard": c::jitcache_hit_discard(_);
            "hit_refuse": c::jitcache_hit_refuse(_, _, _);
            "ticket_will_store": c::jitcache_ticket_will_store(_);
            "ticket_audited_part": ticket_audited_part(_, _, _, _);
            "ticket_add_part": ticket_add_part(_, _, _, _, _);
            "ticket_saw_command": host::ticket_saw_command(_, _);
            "ticket_set_build_micros": c::jitcache_ticket_set_build_micros(_, _);
            "ticket_set_ahead_micros": ticket_set_ahead_micros(_, _);
            "ticket_is_busy": ticket_is_busy(_);
            "ticket_store": c::jitcache_ticket_store(_);
            "ticket_bypass": c::jitcache_ticket_bypass(_, _, _);
            "ticket_fail": c::jitcache_ticket_fail(_);
            "ticket_free": c::jitcache_ticket_free(_);
            "enclosed_nvrtc": nvrtc::compile(_, _, _);
            "is_enabled": c::jitcache_is_enabled(_);
            "begin_bypass": begin_bypass(_, _, _);
            "identify_file": c::jitcache_identify_file(_, _);
            "last_error": c::jitcache_last_error();
            "cpu": cpu();
        };
        let reasons = Vec::from_iter(Reason::ALL.iter().map(|it| it.name()));
        CString::new(json!({"functions": functions, "reasons": reasons}).to_string())
    };
    protect(
        || TEXT.get_or_init(|| Box::new(declare().unwrap_or_default())).as_ptr(),
        || c"".as_ptr(),
    )
}

/// This machine's processor, as a key has it.
extern "C" fn cpu() -> *const c_char {
    protect(|| request::cpu_identity().as_ptr(), || c"".as_ptr())
}

/// Sets `name` and `content` to where a hit's part is. False after the last part.
unsafe extern "C" fn hit_part(
    hit: *const jitcache_hit,
    index: usize,
    name: *mut Span,
    content: *mut Span,
) -> bool {
    // SAFETY: the caller's hit and places.
    unsafe { part(c::artifact_of(hit), index, name, content) }
}

/// The same for the hit that an audit compares the ticket's build with.
unsafe extern "C" fn ticket_audited_part(
    ticket: *const jitcache_ticket,
    index: usize,
    name: *mut Span,
    content: *mut Span,
) -> bool {
    // SAFETY: the caller's ticket and places.
    unsafe { part(inner(ticket).and_then(Ticket::audited), index, name, content) }
}

unsafe fn inner<'a>(ticket: *const jitcache_ticket) -> Option<&'a Ticket<'static>> {
    // SAFETY: the caller's ticket.
    unsafe { ticket.as_ref() }?.ticket.as_ref()
}

unsafe extern "C" fn ticket_is_busy(ticket: *const jitcache_ticket) -> bool {
    // SAFETY: the caller's ticket.
    unsafe { inner(ticket) }.is_some_and(Ticket::is_busy)
}

unsafe extern "C" fn ticket_set_ahead_micros(ticket: *mut jitcache_ticket, micros: u64) {
    // SAFETY: the caller's ticket.
    if let Some(ticket) = unsafe { ticket.as_mut() }.and_then(|it| it.ticket.as_mut()) {
        ticket.set_ahead_time(Duration::from_micros(micros));
    }
}

/// As `jitcache_bypass`, with the time until the ticket ends as the build's.
unsafe extern "C" fn begin_bypass(
    backend: *const c_char,
    reason: *const c_char,
    detail: *const c_char,
) -> *mut jitcache_ticket {
    let begin = || {
        // SAFETY: the caller's strings.
        let (backend, why) = unsafe { (CStr::from_ptr(backend), c::bypass(reason, detail)) };
        Some(Cache::global().begin_bypass(backend.to_str().ok()?, why.ok()?))
    };
    jitcache_ticket::new(protect(begin, || None))
}

/// An address and a size.
type Span = [usize; 2];

unsafe fn part(of: Option<&Artifact>, index: usize, name: *mut Span, content: *mut Span) -> bool {
    let span = |bytes: &[u8]| [bytes.as_ptr() as usize, bytes.len()];
    let part = of.and_then(|artifact| artifact.parts().nth(index));
    // SAFETY: the caller's places.
    part.inspect(|it| unsafe { (*name, *content) = (span(it.0.as_bytes()), span(it.1)) }).is_some()
}

unsafe extern "C" fn ticket_add_part(
    ticket: *mut jitcache_ticket,
    name: *const c_char,
    data: *const c_void,
    size: usize,
    is_stable: bool,
) -> c_int {
    // SAFETY: the caller's arguments.
    unsafe { c::jitcache_ticket_add_part(ticket, name, jitcache_bytes { data, size }, is_stable) }
}
