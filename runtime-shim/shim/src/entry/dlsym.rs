//! Our `dlsym`. For a name that we do not hook it is a jump to the next one, so `RTLD_NEXT` and
//! `RTLD_DEFAULT` still see the true caller.

use std::ffi::c_void;

use jitcache_arch::{Call, finish};
use jitcache_flow::identity::{is_named, library_at};

use super::names::hook_named;
use crate::{
    copies,
    guard::protect,
    preload::{
        Address, Hook, export,
        library::{self, next_dlsym},
    },
};

static NO_CONTEXT: u8 = 0;
export!(dlsym, route, NO_CONTEXT);

extern "C" fn route(context: &u8, call: &mut Call) -> Address {
    Some(route_hooked(context, call)).filter(|it| !it.is_null()).unwrap_or(next_dlsym() as Address)
}

/// Null lets the next `dlsym` answer.
pub(super) extern "C" fn route_hooked(_: &u8, call: &mut Call) -> Address {
    let name = call.arguments[1];
    // SAFETY: the name given to `dlsym` is a C string.
    let hook = if name == 0 { None } else { unsafe { hook_named(name as _) } };
    hook.and_then(|hook| protect(|| answer(hook, call), || None)).unwrap_or_default()
}

/// `None` lets the next `dlsym` answer.
fn answer(hook: &'static Hook, call: &mut Call) -> Option<Address> {
    let handle = call.arguments[0] as *mut c_void;
    let is_next = handle == libc::RTLD_NEXT;
    let scope = if is_next { libc::RTLD_DEFAULT } else { handle };
    let found = library::find(scope, hook.name())?;
    let real = if is_next || copies::is_ours(found) {
        let Some(real) = library::resolve(hook.name(), call.caller) else {
            // A probe must not find our export. Asking libc fails, and leaves the usual error.
            // SAFETY: the name is a C string.
            let libc = unsafe { libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY) };
            call.arguments[0] = libc as usize;
            return None;
        };
        (!is_next).then_some(real)?
    } else {
        // A loader that looks into its drivers gets their own functions.
        library_at(found).filter(|path| is_named(path, hook.api().libraries))?;
        // Another tool's `dlsym` may answer with a wrapper, which then lies below ours.
        // SAFETY: these are the caller's own arguments.
        library::quietly(unsafe { next_dlsym()(handle, hook.name().as_ptr()) })?.cast_const()
    };
    // SAFETY: no preconditions. A lookup that succeeds leaves no error.
    unsafe { libc::dlerror() };
    Some(finish(call, hook.bind(real) as usize))
}
