//! Our `dlsym`. For a name that we do not hook it is a jump to the next one, so `RTLD_NEXT` and
//! `RTLD_DEFAULT` still see the true caller.

use std::ffi::c_void;

use jitcache_arch::{Call, finish};
use jitcache_flow::identity::{is_named, library_at};

use super::{
    Address, Hook, export,
    library::{self, next_dlsym},
};
use crate::guard::protect;

static NO_CONTEXT: u8 = 0;
export!(dlsym, route, NO_CONTEXT);

extern "C" fn route(_: &u8, call: &mut Call) -> Address {
    let name = call.arguments[1];
    // SAFETY: the name given to `dlsym` is a C string.
    let hook = if name == 0 { None } else { unsafe { Hook::named(name as _) } };
    hook.and_then(|hook| protect(|| answer(hook, call), || None)).unwrap_or(next_dlsym() as Address)
}

/// `None` lets the next `dlsym` answer.
fn answer(hook: &'static Hook, call: &mut Call) -> Option<Address> {
    let handle = call.arguments[0] as *mut c_void;
    let is_next = handle == libc::RTLD_NEXT;
    let found = match handle {
        _ if is_next || handle == libc::RTLD_DEFAULT => {
            library::find(libc::RTLD_DEFAULT, hook.name())?
        }
        // SAFETY: these are the caller's own arguments.
        _ => library::quietly(unsafe { next_dlsym()(handle, hook.name().as_ptr()) })?.cast_const(),
    };
    let real = if is_next || library::is_ours(found) {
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
        library_at(found)
            .is_some_and(|path| is_named(&path, hook.api().libraries))
            .then_some(found)?
    };
    // SAFETY: no preconditions. A lookup that succeeds leaves no error.
    unsafe { libc::dlerror() };
    Some(finish(call, hook.bind(real) as usize))
}
