//! Finds any backend's hook by its name.

use std::ffi::c_char;

use crate::{backends::APIS, preload::Hook};

fn all_hooks() -> impl Iterator<Item = &'static Hook> {
    APIS.iter().copied().flatten().flat_map(|api| api.hooks).copied()
}

/// The hook called `name`. This calls nothing in libc, which a sanitizer may not have set up.
///
/// # Safety
/// `name` is a C string.
pub unsafe extern "C" fn hook_named(name: *const c_char) -> Option<&'static Hook> {
    let is_it = |hook: &&Hook| {
        let mut ours = hook.name().to_bytes_with_nul().iter().enumerate();
        // SAFETY: this stops at the first difference, so at the end of `name` at the latest.
        ours.all(|(at, &byte)| byte == unsafe { *name.cast::<u8>().add(at) })
    };
    all_hooks().find(is_it)
}
