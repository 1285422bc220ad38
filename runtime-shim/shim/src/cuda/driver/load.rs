//! `cuModuleLoad*` and `cuLibraryLoad*`.
//!
//! The driver compiles within these calls, in lazy mode too: it is the CUDA runtime that puts them
//! off.

use std::{ffi::c_char, ptr};

use jitcache_drivers::ffi::{Handle, SUCCESS, Status, check, list, string};
use jitcache_flow::{Artifact, Bypass, Cache, Reason};

use super::{
    image::Image,
    jit::{BACKEND, Jit},
    library::Driver,
    options::{FALLBACK_STRATEGY, Options},
};
use crate::{
    guard::Outermost,
    kit::{Real, read_file},
};

/// The library option by which the application promises to keep the image.
const BINARY_IS_PRESERVED: u32 = 1;

/// The arguments of a load call, but for the image.
struct Call<'a> {
    real: &'a Real<'a>,
    result: *mut Handle,
    /// A library's own options, or `None` for a module.
    library_options: Option<&'a [u32]>,
    count: u32,
    keys: *mut u32,
    values: *mut usize,
}

// Each handler is unsafe to call, and takes the arguments of the function that it stands for.

pub unsafe fn module(real: &Real<'_>, module: *mut Handle, image: *const u8) -> Option<Status> {
    // SAFETY: the application's arguments, and no options.
    unsafe { module_with(real, module, image, 0, ptr::null_mut(), ptr::null_mut()) }
}

pub unsafe fn module_with(
    real: &Real<'_>,
    result: *mut Handle,
    image: *const u8,
    count: u32,
    keys: *mut u32,
    values: *mut usize,
) -> Option<Status> {
    let call = Call { real, result, library_options: None, count, keys, values };
    // SAFETY: the application's arguments.
    unsafe { call.serve(&Image::at(image)?) }
}

pub unsafe fn module_file(
    real: &Real<'_>,
    result: *mut Handle,
    path: *const c_char,
) -> Option<Status> {
    let (keys, values) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the application's arguments, and no options.
    unsafe { Call { real, result, library_options: None, count: 0, keys, values }.serve_file(path) }
}

#[allow(clippy::too_many_arguments)]
pub unsafe fn library(
    real: &Real<'_>,
    is_file: bool,
    result: *mut Handle,
    image: *const u8,
    keys: *mut u32,
    values: *mut usize,
    count: u32,
    own_keys: *mut u32,
    _own_values: *mut usize,
    own_count: u32,
) -> Option<Status> {
    // SAFETY: the application's arguments.
    unsafe {
        let library_options = Some(list(own_keys.cast_const(), own_count)?);
        let call = Call { real, result, library_options, count, keys, values };
        match is_file {
            false => call.serve(&Image::at(image)?),
            // The driver refuses a promise to preserve a file.
            true => (own_count == 0).then(|| call.serve_file(image.cast()))?,
        }
    }
}

impl Call<'_> {
    /// # Safety
    /// The fields and `path` are the application's arguments.
    unsafe fn serve_file(&self, path: *const c_char) -> Option<Status> {
        // SAFETY: the caller's promise.
        unsafe {
            let mut bytes = read_file(string(path)?)?;
            bytes.push(0);
            self.serve(&Image::of(&bytes)?)
        }
    }

    /// # Safety
    /// The fields are the application's arguments.
    unsafe fn serve(&self, image: &Image<'_>) -> Option<Status> {
        let driver = Driver::at(self.real.address).filter(|_| !self.result.is_null())?;
        // A library is for every GPU, and a module for its context's.
        let gpus = match self.library_options {
            Some(_) => driver.gpus()?,
            None => std::slice::from_ref(driver.current_gpu()?),
        };
        let gpu = gpus.first()?;
        let is_mixed = gpus.iter().any(|other| other.capability != gpu.capability);
        let is_forced = driver.overridden_by.is_some_and(|name| name.contains("FORCE"));
        let mut kinds = gpus.iter().take(if is_mixed { gpus.len() } else { 1 });
        let ptx = kinds.find_map(|gpu| image.source(gpu.capability, is_forced))?;

        let _outermost = Outermost::enter()?;
        // SAFETY: the caller's promise.
        let both = unsafe { self.options(is_mixed) }.and_then(|options| Ok((options, ptx?)));
        let (options, ptx) =
            both.map_err(|bypass| Cache::global().bypass(BACKEND, &bypass)).ok()?;
        let load = |artifact: &Artifact| {
            // SAFETY: the caller's promise.
            unsafe { self.load(driver, artifact.binary()) }?;
            options.write_logs(Some(artifact));
            Some(())
        };
        let jit = Jit::new(driver, gpu, &ptx, &options.numbers);
        Some(jit.serve(&load, &|| self.real.call()).err().unwrap_or(SUCCESS))
    }

    /// The JIT options of a call that can be cached.
    ///
    /// # Safety
    /// As for [`Self::serve`].
    unsafe fn options(&self, is_mixed: bool) -> Result<Options, Bypass> {
        if is_mixed {
            return Err(Reason::MixedGpus.because("one cubin cannot serve all visible GPUs"));
        }
        let own = self.library_options.unwrap_or_default();
        if let Some(key) = own.iter().find(|&&key| key != BINARY_IS_PRESERVED) {
            return Err(Reason::JitOption.because(format_args!("CUlibraryOption {key}")));
        }
        // SAFETY: the caller's promise.
        let mut options = unsafe { Options::new(self.count, self.keys, self.values) }?;
        // It chooses between PTX and a cubin that is not there.
        options.numbers.retain(|option| option.0 != FALLBACK_STRATEGY);
        Ok(options)
    }

    /// Loads a cubin with the application's options. The driver copies it.
    ///
    /// # Safety
    /// As for [`Self::serve`].
    unsafe fn load(&self, driver: &Driver, cubin: &[u8]) -> Option<()> {
        let Self { result, count, keys, values, .. } = *self;
        let (cubin, none, nothing) = (cubin.as_ptr(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the caller's promise. A failure must leave the values for the real call.
        unsafe {
            let given = list(values.cast_const(), count)?;
            let mut copy = given.to_vec();
            let own = copy.as_mut_ptr();
            check(match self.library_options {
                Some(_) => {
                    (driver.api.load_library)(result, cubin, keys, own, count, none, nothing, 0)
                }
                None => (driver.api.load_module)(result, cubin, count, keys, own),
            })
            .ok()?;
            // Without outputs, the array may be in read-only memory.
            for (at, value) in
                copy.into_iter().enumerate().filter(|&(at, it)| it != *values.add(at))
            {
                *values.add(at) = value;
            }
        }
        Some(())
    }
}
