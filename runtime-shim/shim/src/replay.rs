//! Builds from a recipe, for `jitcache prewarm` and `jitcache doctor`. Only `jitcache` of the same
//! version calls this, in a child process that has the shim preloaded.

use std::{
    ffi::{CStr, c_char, c_int},
    slice,
};

use jitcache_flow::recipe::Recipe;

use crate::{cuda, guard::protect, level_zero, opencl};

/// Picks devices by a part of their name, in any case.
pub struct DeviceFilter(String);

impl DeviceFilter {
    pub fn takes(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.0)
    }
}

/// Returns the number of devices that `recipe` was built for, or what went wrong.
fn replay(recipe: &Recipe, filter: &DeviceFilter) -> Result<usize, String> {
    match recipe.api() {
        "opencl" => opencl::replay(recipe, filter),
        "nvrtc" | "nvjitlink" | "cuda" => cuda::replay(recipe, filter),
        "level-zero" => level_zero::replay(recipe, filter),
        other => Err(format!("there is no backend called {other:?}")),
    }
}

/// Makes a recipe's calls for each kind of device whose name contains `filter`, and returns how many
/// there were. On failure it returns -1 and leaves the cause in `message`.
///
/// # Safety
/// `recipe` has `size` bytes, `filter` is a C string, and `message` has `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_private_replay(
    recipe: *const u8,
    size: usize,
    filter: *const c_char,
    message: *mut u8,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    let (recipe, filter, message) = unsafe {
        let message = slice::from_raw_parts_mut(message, capacity);
        (slice::from_raw_parts(recipe, size), CStr::from_ptr(filter), message)
    };
    let run = || {
        let recipe = Recipe::from_bytes(recipe.to_vec().into()).map_err(|it| it.to_string())?;
        replay(&recipe, &DeviceFilter(filter.to_string_lossy().to_lowercase()))
    };
    protect(run, || Err("the shim panicked".to_owned())).map_or_else(
        |cause| {
            let length = cause.len().min(capacity.saturating_sub(1));
            message.fill(0);
            message[..length].copy_from_slice(&cause.as_bytes()[..length]);
            -1
        },
        |devices| devices as c_int,
    )
}
