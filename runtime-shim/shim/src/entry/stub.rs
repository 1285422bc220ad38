//! What the preloaded stub calls once it has loaded us. `preload/stub/route.c` is the other side.

use std::ffi::{CStr, c_char, c_int};

use jitcache_arch::Call;

use super::{dlsym, names::hook_named};
use crate::{
    commands,
    preload::{Address, Hook, library, route_linked},
};

#[repr(C)]
struct Routers {
    hook_named: unsafe extern "C" fn(*const c_char) -> Option<&'static Hook>,
    route_hook: extern "C" fn(&Hook, &mut Call) -> Address,
    /// Null leaves the call to the next `dlsym`.
    route_dlsym: extern "C" fn(&u8, &mut Call) -> Address,
    start_command: unsafe extern "C" fn(*const c_char, c_int, *const *const c_char),
}

/// Gives a stub of this version its routers. `find_next` looks behind the stub.
#[unsafe(no_mangle)]
unsafe extern "C" fn jitcache_private_attach(
    version: *const c_char,
    find_next: library::FindNext,
) -> Option<&'static Routers> {
    // SAFETY: the stub passes a C string.
    let is_ours =
        unsafe { CStr::from_ptr(version) }.to_bytes() == env!("CARGO_PKG_VERSION").as_bytes();
    is_ours.then(|| {
        library::stand_behind(find_next);
        &Routers {
            hook_named,
            route_hook: route_linked,
            route_dlsym: dlsym::route_hooked,
            start_command: commands::start,
        }
    })
}
