//! What a loader calls in a layer. Newer loaders drop a layer that lacks any of these.

use std::{ffi::c_void, mem::offset_of, slice};

use jitcache_drivers::{ffi::function, opencl::Api};
use jitcache_flow::{
    Cache, Environment,
    identity::{is_named, loaded_libraries},
};
use opencl_sys::{cl_icd::cl_icd_dispatch, *};

use super::{
    driver::{BELOW, Below},
    entry,
    queries::Reply,
};
use crate::{
    copies,
    guard::protect,
    preload::{Address, Library},
};

const API_VERSION: cl_uint = 0x4240;
const NAME: cl_uint = 0x4241;

#[unsafe(no_mangle)]
unsafe extern "C" fn clGetLayerInfo(
    parameter: cl_uint,
    room: usize,
    to: *mut c_void,
    size: *mut usize,
) -> cl_int {
    // SAFETY: the loader passes the buffers of a query.
    let reply = unsafe { Reply::new(room, to, size) };
    match parameter {
        API_VERSION => reply.with(&100_u32.to_ne_bytes()),
        NAME => reply.with(b"jitcache\0"),
        _ => CL_INVALID_VALUE,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayer(
    length: cl_uint,
    target: *const Address,
    our_length: *mut cl_uint,
    our_table: *mut *const Address,
) -> cl_int {
    if target.is_null() || our_length.is_null() || our_table.is_null() {
        return CL_INVALID_VALUE;
    }
    let leaders = || Library::load(copies::leader().map(AsRef::as_ref))?.export(c"clInitLayer");
    // SAFETY: the loader passes a table of `length` entries, and two places for ours. Every copy of
    // the shim has this function.
    unsafe {
        if let Some(leaders) = protect(leaders, || None) {
            let init: unsafe extern "C" fn(
                cl_uint,
                *const Address,
                *mut cl_uint,
                *mut *const Address,
            ) -> cl_int = function(leaders);
            return init(length, target, our_length, our_table);
        }
        let entries = slice::from_raw_parts(target, length as usize);
        *our_table = protect(|| install(entries), || target);
        *our_length = length;
    }
    CL_SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clInitLayerWithProperties(
    length: cl_uint,
    target: *const Address,
    our_length: *mut cl_uint,
    our_table: *mut *const Address,
    _properties: *const cl_ulong,
) -> cl_int {
    // SAFETY: the same contract.
    unsafe { clInitLayer(length, target, our_length, our_table) }
}

#[unsafe(no_mangle)]
extern "C" fn clDeinitLayer() -> cl_int {
    CL_SUCCESS
}

/// Returns a table as long as the loader's, which may be longer or shorter than the one we know.
///
/// A second loader in the process gets the same handlers. They go on calling the first, which
/// dispatches on the object.
fn install(target: &[Address]) -> *const Address {
    let mut table = target.to_vec();
    // Two copies that are both layers lead here twice.
    let is_ours = |(_, index, handler)| target.get(index) == Some(&handler);
    if Cache::global().is_enabled() && !entry::all().any(is_ours) {
        BELOW.get_or_init(|| Box::new(below(target)));
        let legacy =
            offset_of!(cl_icd_dispatch, clGetExtensionFunctionAddress) / size_of::<Address>();
        let legacy = ("", legacy, entry::for_any_platform as Address);
        for (_, index, handler) in entry::all().chain([legacy]) {
            if let Some(entry) = table.get_mut(index).filter(|entry| !entry.is_null()) {
                *entry = handler;
            }
        }
    }
    table.leak().as_ptr()
}

fn below(target: &[Address]) -> Below {
    // SAFETY: the loader has passed its table.
    let api = unsafe { Api::from_table(target) };
    let loader = loaded_libraries().into_iter().find(|path| is_named(path, entry::API.libraries));
    // The table leads into the loader, so the loader must stay.
    Library::load(loader.as_deref());
    if Cache::global().serves("opencl/build") {
        jitcache_flow::identity::opencl::prepare();
    }
    Below { api, is_layer: true, loader, start: Environment::new(|_| true) }
}
