//! `cuModuleLoad*` and `cuLibraryLoad*`.
//!
//! The driver compiles within these calls, in lazy mode too: it is the CUDA runtime that puts them
//! off. It never returns what it compiled, so on a miss its linker makes the cubin, and that is
//! loaded in place of the image.

use std::{cell::Cell, ffi::c_char, ptr};

use jitcache_drivers::{
    cuda::{Context, Gpu},
    ffi::{Handle, SUCCESS, Status, check, list, string},
};
use jitcache_flow::{
    Artifact, Build, Bypass, Cache, Description, Mode, Settings,
    recipe::{Input, Recipe, Step},
};

use super::{
    image::{Image, Need},
    library::Driver,
    linker::{CuLink, FAT_BINARY, PTX},
    options::{Arrays, FALLBACK_STRATEGY, Options, describe},
};
use crate::{
    cuda::link::{Linker, from_constants, to_constants},
    guard::Outermost,
    kit::{Real, read_file},
};

const BACKEND: &str = "cuda/load";
/// The library option by which the application promises to keep the image.
const BINARY_IS_PRESERVED: u32 = 1;
const INVALID_IMAGE: Status = 200;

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
        let mut needs = gpus.iter().take(if is_mixed { gpus.len() } else { 1 });
        let need = needs.find_map(|gpu| {
            Some(image.need(gpu.capability, is_forced)).filter(|&need| need != Need::Nothing)
        })?;

        let _outermost = Outermost::enter()?;
        // SAFETY: the caller's promise.
        let options = unsafe { self.options(need, is_mixed) };
        let options = options.map_err(|bypass| Cache::global().bypass(BACKEND, &bypass)).ok()?;
        let load = |artifact: &Artifact| {
            // SAFETY: the caller's promise.
            unsafe { self.load(driver, artifact.binary()) }?;
            options.write_logs(Some(artifact));
            Some(())
        };
        let load =
            Load::new(driver, gpu, image, &options.numbers, &load, &|| self.real.call()).run();
        Some(load.err().unwrap_or(SUCCESS))
    }

    /// The JIT options of a call that can be cached.
    ///
    /// # Safety
    /// As for [`Self::serve`].
    unsafe fn options(&self, need: Need, is_mixed: bool) -> Result<Options, Bypass> {
        if is_mixed {
            return Err(Bypass::new("mixed-gpus", "one cubin cannot serve all visible GPUs"));
        }
        if need == Need::Unknown {
            return Err(Bypass::new("unknown-image", "a fat binary with more than PTX to compile"));
        }
        let own = self.library_options.unwrap_or_default();
        if let Some(key) = own.iter().find(|&&key| key != BINARY_IS_PRESERVED) {
            return Err(Bypass::new("jit-option", format_args!("CUlibraryOption {key}")));
        }
        // SAFETY: the caller's promise.
        let mut options = unsafe { Options::new(self.count, self.keys, self.values) }?;
        // It chooses between PTX and a cubin that is not there, and the linker refuses it.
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

/// A load that needs the JIT, as the flow sees it.
struct Load<'a> {
    driver: &'static Driver,
    gpu: &'a Gpu,
    image: &'a Image<'a>,
    options: &'a [(u32, u32)],
    load: &'a dyn Fn(&Artifact) -> Option<()>,
    ordinary: &'a dyn Fn() -> Status,
    /// Whether the flow has a key and may store. Otherwise no cubin need be made.
    will_store: Cell<bool>,
}

impl<'a> Load<'a> {
    fn new(
        driver: &'static Driver,
        gpu: &'a Gpu,
        image: &'a Image<'a>,
        options: &'a [(u32, u32)],
        load: &'a dyn Fn(&Artifact) -> Option<()>,
        ordinary: &'a dyn Fn() -> Status,
    ) -> Self {
        Self { driver, gpu, image, options, load, ordinary, will_store: Cell::new(false) }
    }

    fn run(mut self) -> Result<(), Status> {
        Cache::global().get_or_build(&mut self).result.map(drop)
    }

    fn link(&self) -> Result<Artifact, Bypass> {
        let no_context = || Bypass::new("no-context", "the linker needs one, and none can be made");
        let _context = match self.driver.current_gpu() {
            Some(_) => None,
            None => Some(
                Context::any(&self.driver.api, self.driver.gpus().unwrap_or_default())
                    .ok_or_else(no_context)?,
            ),
        };
        let kind = if let Image::Ptx(_) = self.image { PTX } else { FAT_BINARY };
        let link = |mut linker: CuLink| {
            for input in self.image.inputs() {
                check(linker.add_bytes(kind, input, ptr::null(), &[]))?;
            }
            check(linker.complete())?;
            let cubin = linker.result().ok_or(INVALID_IMAGE)?;
            Ok(linker.logs().into_iter().fold(cubin, |cubin, (name, log)| cubin.with(name, log)))
        };
        CuLink::scoped(self.driver, Arrays::with_logs(self.options), link)
            .flatten()
            .map_err(|status| Bypass::new("no-binary", format_args!("link error {status}")))
    }
}

impl Build for Load<'_> {
    /// The cubin that was loaded, or why the driver got the image itself.
    type Output = Result<Artifact, Bypass>;
    type Error = Status;

    fn backend(&self) -> &str {
        BACKEND
    }

    fn describe(&self) -> Result<Description, Bypass> {
        let mut key = self.driver.describe(self.gpu)?;
        for input in self.image.inputs() {
            key.inputs.content("image", input);
        }
        describe(self.options, &mut key.compile_options);
        self.will_store.set(true);
        Ok(key)
    }

    fn build(&mut self) -> Result<Self::Output, Status> {
        let may_store = Settings::from_env().is_ok_and(|it| it.mode != Mode::ReadOnly);
        let unused = |detail| Bypass::new("no-binary", detail);
        let linked = (self.will_store.get() && may_store).then(|| self.link());
        let loaded = linked.unwrap_or_else(|| Err(unused("none was made"))).and_then(|cubin| {
            (self.load)(&cubin)
                .map(|()| cubin)
                .ok_or_else(|| unused("the linked cubin does not load"))
        });
        if loaded.is_err() {
            check((self.ordinary)())?;
        }
        Ok(loaded)
    }

    fn capture(&mut self, output: &Self::Output) -> Result<Artifact, Bypass> {
        output.clone()
    }

    fn load(&mut self, artifact: &Artifact) -> Option<Self::Output> {
        // The driver is given no size, and would take anything else for PTX.
        artifact.binary().starts_with(b"\x7fELF").then_some(())?;
        (self.load)(artifact).map(|()| Ok(artifact.clone()))
    }

    fn recipe(&self) -> Option<Recipe> {
        let input = |kind, bytes: &[u8]| Input::new(kind, bytes.to_vec());
        let inputs = match self.image {
            Image::Ptx(bytes) | Image::Fat(bytes) => vec![input("image", bytes)],
            Image::Linked { linked, parts } => {
                let parts = parts.iter().map(|part| input("part", part));
                [input("image", linked)].into_iter().chain(parts).collect()
            }
        };
        let constants = to_constants(self.options);
        let step = Step { action: "load".to_owned(), inputs, constants, ..Step::default() };
        Some(self.driver.recipe(BACKEND, step))
    }
}

/// Makes the cubin for a recipe's image in the current context. False if `gpu` needs none.
pub fn replay(driver: &'static Driver, gpu: &Gpu, step: &Step) -> Result<bool, String> {
    let damaged = "the recording holds no CUDA image";
    let (first, parts) = step.inputs.split_first().ok_or(damaged)?;
    let image = match parts {
        [] => Image::of(&first.content).ok_or(damaged)?,
        _ => Image::Linked {
            linked: &first.content,
            parts: parts.iter().map(|part| &part.content[..]).collect(),
        },
    };
    if image.need(gpu.capability, false) != Need::Compile {
        return Ok(false);
    }
    let options = from_constants(&step.constants);
    let run = Load::new(driver, gpu, &image, &options, &|_| Some(()), &|| INVALID_IMAGE).run();
    run.map(|()| true).map_err(|_| format!("the driver cannot link the image for {}", gpu.name))
}
