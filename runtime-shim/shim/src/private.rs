//! What `jitcache prewarm` and `jitcache doctor` call, in a child process. Only `jitcache` of the
//! same version does.
//!
//! Each function returns a number, or -1 on failure. It leaves its text, or the cause, in `answer`.

use std::{
    ffi::{CStr, c_char, c_int},
    slice,
};

use jitcache_flow::recipe::Recipe;

use crate::{backends, guard::protect, kit::DeviceFilter};

/// Makes a recipe's calls for each kind of device whose name contains `filter`, and returns how many
/// there were.
///
/// # Safety
/// `recipe` has `size` bytes, `filter` is a C string, and `answer` has `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_private_replay(
    recipe: *const u8,
    size: usize,
    filter: *const c_char,
    answer: *mut u8,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    let (recipe, filter, answer) = unsafe {
        let answer = slice::from_raw_parts_mut(answer, capacity);
        (slice::from_raw_parts(recipe, size), CStr::from_ptr(filter), answer)
    };
    reply(answer, || {
        let recipe = Recipe::from_bytes(recipe.to_vec().into()).map_err(|it| it.to_string())?;
        let filter = DeviceFilter::new(&filter.to_string_lossy());
        Ok(((backends::named(recipe.api())?.replay)(&recipe, &filter)?, String::new()))
    })
}

/// Builds code that holds `number` for the device with that index. With a negative index it lists
/// the backend's devices, a line each, and with an empty name the backends that have a probe.
///
/// # Safety
/// `backend` is a C string, and `answer` has `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn jitcache_private_probe(
    backend: *const c_char,
    device: isize,
    number: u32,
    answer: *mut u8,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    let (backend, answer) =
        unsafe { (CStr::from_ptr(backend), slice::from_raw_parts_mut(answer, capacity)) };
    reply(answer, || {
        let lines = probe(&backend.to_string_lossy(), device.try_into().ok(), number)?;
        let each = lines.iter().map(|line| line.trim().replace('\n', " ") + "\n");
        Ok((lines.len(), each.collect()))
    })
}

fn probe(backend: &str, device: Option<usize>, number: u32) -> Result<Vec<String>, String> {
    if backend.is_empty() {
        let all = backends::ALL.iter().filter(|backend| backend.probe.is_some());
        return Ok(all.map(|backend| backend.name.to_owned()).collect());
    }
    let probe = backends::named(backend)?.probe.as_ref().ok_or("it has no probe")?;
    let devices = (probe.devices)().map_err(|error| error.to_string())?;
    match device {
        None => Ok(devices),
        Some(device) if device >= devices.len() => Err("the device has gone".to_owned()),
        Some(device) => (probe.build)(device, number).map(|()| vec![]).map_err(|it| it.to_string()),
    }
}

fn reply(answer: &mut [u8], run: impl FnOnce() -> Result<(usize, String), String>) -> c_int {
    let (count, text) = protect(run, || Err("the shim panicked".to_owned()))
        .map_or_else(|cause| (-1, cause), |(count, text)| (count as c_int, text));
    let length = text.len().min(answer.len().saturating_sub(1));
    answer.fill(0);
    answer[..length].copy_from_slice(&text.as_bytes()[..length]);
    count
}
