//! Finds any backend's hook by its name.

use std::{
    ffi::c_char,
    sync::atomic::{
        AtomicBool,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use crate::{backends::APIS, preload::Hook};

fn all_hooks() -> impl Iterator<Item = &'static Hook> {
    APIS.iter().copied().flatten().flat_map(|api| api.hooks).copied()
}

/// Rules most names out by their first bytes: a JIT makes thousands of lookups as it starts.
///
/// # Safety
/// `name` is a C string.
unsafe fn may_be_hooked(name: *const c_char) -> bool {
    static STARTS: [AtomicBool; 1021] = [const { AtomicBool::new(false) }; 1021];
    static IS_FILLED: AtomicBool = AtomicBool::new(false);
    let slot = |name: *const c_char| {
        // SAFETY: this stops at the end of the string.
        let bytes = (0..4).map(|at| unsafe { *name.cast::<u8>().add(at) });
        let start =
            bytes.take_while(|&byte| byte != 0).fold(0, |it, byte| it << 8 | usize::from(byte));
        &STARTS[start % STARTS.len()]
    };
    if !IS_FILLED.load(Acquire) {
        all_hooks().for_each(|hook| slot(hook.name().as_ptr()).store(true, Relaxed));
        IS_FILLED.store(true, Release);
    }
    slot(name).load(Relaxed)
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
    // SAFETY: the caller's promise.
    unsafe { may_be_hooked(name) }.then(|| all_hooks().find(is_it))?
}
