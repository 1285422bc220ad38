//! The CUDA driver: loads that make it compile PTX, and its linker.

mod image;
mod jit;
mod library;
mod linker;
mod load;
mod options;
mod probe;

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    path::Path,
    ptr,
};

use jitcache_drivers::{
    cuda::{Context, Gpu, LIBRARY},
    ffi::{Handle, Status, check, function, string},
};
use jitcache_flow::recipe::Recipe;

use self::library::Driver;
use crate::{
    kit::{Backend, DeviceFilter, Real, handlers},
    preload::{Address, Api, Hook, Library, hooks},
};

pub static BACKEND: Backend =
    Backend { name: "cuda", hooks: &[&API], replay, probe: Some(probe::PROBE) };

const NOT_INITIALIZED: isize = 3;

static API: Api =
    Api { hooks: HOOKS, libraries: &["libcuda.so"], missing: NOT_INITIALIZED, admits: |_| true };

hooks!(API, HOOKS:
    cuGetProcAddress => ours::get_first,
    cuGetProcAddress_v2 => ours::get,
    cuModuleLoad => ours::module_file,
    cuModuleLoadData => ours::module,
    cuModuleLoadDataEx => ours::module_with,
    cuModuleLoadFatBinary => ours::module,
    cuLibraryLoadData => ours::library,
    cuLibraryLoadFromFile => ours::library_file,
    cuLinkCreate_v2 => ours::link_create,
    cuLinkAddData => ours::link_data,
    cuLinkAddData_v2 => ours::link_data,
    cuLinkAddFile => ours::link_file,
    cuLinkAddFile_v2 => ours::link_file,
    cuLinkComplete => ours::link_complete,
    cuLinkDestroy => ours::link_destroy,
);

/// The hook for what `cuGetProcAddress` gives for a base name and a version of CUDA.
static FORMS: [(&CStr, c_int, &Hook); 15] = [
    (c"cuGetProcAddress", 12000, &cuGetProcAddress_v2::HOOK),
    (c"cuGetProcAddress", 11030, &cuGetProcAddress::HOOK),
    (c"cuModuleLoad", 2000, &cuModuleLoad::HOOK),
    (c"cuModuleLoadData", 2000, &cuModuleLoadData::HOOK),
    (c"cuModuleLoadDataEx", 2010, &cuModuleLoadDataEx::HOOK),
    (c"cuModuleLoadFatBinary", 2000, &cuModuleLoadFatBinary::HOOK),
    (c"cuLibraryLoadData", 12000, &cuLibraryLoadData::HOOK),
    (c"cuLibraryLoadFromFile", 12000, &cuLibraryLoadFromFile::HOOK),
    (c"cuLinkCreate", 6050, &cuLinkCreate_v2::HOOK),
    (c"cuLinkAddData", 6050, &cuLinkAddData_v2::HOOK),
    (c"cuLinkAddData", 5050, &cuLinkAddData::HOOK),
    (c"cuLinkAddFile", 6050, &cuLinkAddFile_v2::HOOK),
    (c"cuLinkAddFile", 5050, &cuLinkAddFile::HOOK),
    (c"cuLinkComplete", 5050, &cuLinkComplete::HOOK),
    (c"cuLinkDestroy", 5050, &cuLinkDestroy::HOOK),
];

mod ours {
    use super::*;

    handlers! {
        fn get_first(name: *const c_char, found: *mut Address, version: c_int, flags: u64) =
            get_address_first;
        fn get(
            name: *const c_char, found: *mut Address, version: c_int, flags: u64, why: *mut c_int
        ) = get_address;
        fn module_file(module: *mut Handle, path: *const c_char) = load::module_file;
        fn module(module: *mut Handle, image: *const u8) = load::module;
        fn module_with(
            module: *mut Handle, image: *const u8, count: u32, keys: *mut u32, values: *mut usize
        ) = load::module_with;
        fn library(
            library: *mut Handle, image: *const u8, keys: *mut u32, values: *mut usize, count: u32,
            own_keys: *mut u32, own_values: *mut usize, own_count: u32
        ) = load::library(false);
        fn library_file(
            library: *mut Handle, path: *const u8, keys: *mut u32, values: *mut usize, count: u32,
            own_keys: *mut u32, own_values: *mut usize, own_count: u32
        ) = load::library(true);
        fn link_create(count: u32, keys: *mut u32, values: *mut usize, link: *mut Handle) =
            linker::create;
        fn link_data(
            link: Handle, kind: u32, data: *const u8, size: usize, name: *const c_char, count: u32,
            keys: *mut u32, values: *mut usize
        ) = linker::add_data;
        fn link_file(
            link: Handle, kind: u32, path: *const c_char, count: u32, keys: *mut u32,
            values: *mut usize
        ) = linker::add_file;
        fn link_complete(link: Handle, cubin: *mut *mut c_void, size: *mut usize) = linker::complete;
        fn link_destroy(link: Handle) = linker::destroy;
    }
}

unsafe fn get_address_first(
    real: &Real<'_>,
    name: *const c_char,
    found: *mut Address,
    version: c_int,
    flags: u64,
) -> Option<Status> {
    // SAFETY: the first form ignores the fifth argument, which is in a register.
    unsafe { get_address(real, name, found, version, flags, ptr::null_mut()) }
}

unsafe fn get_address(
    real: &Real<'_>,
    name: *const c_char,
    found: *mut Address,
    _version: c_int,
    flags: u64,
    _why: *mut c_int,
) -> Option<Status> {
    check(real.call()).ok()?;
    // SAFETY: the application's arguments, which the driver has accepted, and the real function.
    unsafe {
        let (name, found) = (string(name)?, found.as_mut().filter(|found| !found.is_null())?);
        let get: unsafe extern "C" fn(
            *const c_char,
            *mut Address,
            c_int,
            u64,
            *mut c_int,
        ) -> Status = function(real.address);
        // A later version of CUDA may bring a function with another signature under the same name.
        let is_found = |version| {
            let (mut known, mut why) = (ptr::null(), 0);
            get(name.as_ptr(), &mut known, version, flags, &mut why);
            known == *found
        };
        let (_, _, hook) = FORMS.iter().find(|form| form.0 == name && is_found(form.1))?;
        *found = hook.bind(*found);
    }
    None
}

/// Loads and starts the driver, as an application would.
fn start() -> Option<&'static Driver> {
    let driver = Driver::at(Library::load([Path::new(LIBRARY)])?.symbol(c"cuInit")?)?;
    driver.api.start().ok().map(|()| driver)
}

/// The GPUs that a replay can build for.
pub fn gpus() -> Vec<Gpu> {
    start().and_then(Driver::gpus).unwrap_or_default().to_vec()
}

fn replay(recipe: &Recipe, filter: &DeviceFilter) -> Result<usize, String> {
    let Some(driver) = start() else { return Ok(0) };
    let mut kinds = gpus();
    kinds.retain(|gpu| filter.takes(&gpu.name));
    kinds.sort_by_key(|gpu| gpu.capability);
    kinds.dedup_by_key(|gpu| gpu.capability);
    let mut built = 0;
    for gpu in &kinds {
        if recipe.step.action == "link" {
            let _context =
                Context::on(&driver.api, gpu).map_err(|it| format!("{}: {it}", gpu.name))?;
            linker::replay(driver, &recipe.step)?;
            built += 1;
        } else {
            built += usize::from(jit::replay(driver, gpu, &recipe.step)?);
        }
    }
    Ok(built)
}
