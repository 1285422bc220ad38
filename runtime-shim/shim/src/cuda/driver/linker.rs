//! `cuLink*`.

use std::{
    ffi::{c_char, c_void},
    ptr,
};

use jitcache_drivers::{
    cuda::Gpu,
    ffi::{Handle, SUCCESS, Status, check, list, string},
};
use jitcache_flow::{
    Artifact, Bypass, Cache, Description,
    recipe::{Recipe, Step},
};

use super::{
    library::Driver,
    options::{Arrays, Options, describe},
};
use crate::{
    kit::{Real, Registry},
    link::{Input, Linker, Session, from_constants, to_constants},
};

const CUBIN: u32 = 0;
const INVALID_CONTEXT: Status = 201;

static SESSIONS: Registry<Session<CuLink>> = Registry::new();

/// One `CUlinkState`.
struct CuLink {
    driver: &'static Driver,
    gpu: &'static Gpu,
    handle: usize,
    options: Options,
    /// The address and size of the real result, which the link state owns.
    cubin: (usize, usize),
    /// The results of hits that the application has been given.
    handed_out: Vec<Vec<u8>>,
}

impl CuLink {
    /// Runs `action` on a link state of our own, in the current context.
    fn scoped<T>(
        driver: &'static Driver,
        mut arrays: Arrays,
        action: impl FnOnce(Self) -> T,
    ) -> Result<T, Status> {
        let ((count, keys, values), mut handle) = (arrays.raw(), ptr::null_mut());
        // SAFETY: the arrays outlive the link state, which is not used after it is destroyed.
        unsafe {
            let options = Options::new(count, keys, values).unwrap_or_default();
            let gpu = driver.current_gpu().ok_or(INVALID_CONTEXT)?;
            check((driver.api.link_create)(count, keys, values, &mut handle))?;
            let result = action(Self::new(driver, gpu, handle, options));
            (driver.api.link_destroy)(handle);
            Ok(result)
        }
    }

    fn new(driver: &'static Driver, gpu: &'static Gpu, handle: Handle, options: Options) -> Self {
        Self { driver, gpu, handle: handle as usize, options, cubin: (0, 0), handed_out: vec![] }
    }
}

impl Linker for CuLink {
    const ADD: &str = "cuda/add";
    const LINK: &str = "cuda/link";

    fn describe(&self) -> Result<Description, Bypass> {
        let mut key = self.driver.describe(self.gpu)?;
        describe(&self.options.with_capacities(), &mut key.link_options);
        Ok(key)
    }

    fn may_compile(kind: u32) -> bool {
        kind != CUBIN
    }

    fn add(&mut self, input: &Input) -> Status {
        let name = input.name.as_deref().map_or(ptr::null(), |name| name.as_ptr());
        let (mut arrays, bytes) = (Arrays::new(&input.options), input.content());
        let (handle, (count, keys, values)) = (self.handle as Handle, arrays.raw());
        let add = self.driver.api.link_add;
        // SAFETY: a live link state, and a NUL after PTX. The driver keeps none of the arguments.
        unsafe { add(handle, input.kind, bytes.as_ptr(), bytes.len(), name, count, keys, values) }
    }

    fn complete(&mut self) -> Status {
        let (mut start, mut size) = (ptr::null_mut(), 0);
        // SAFETY: a live link state, and pointers to locals.
        let status = unsafe {
            (self.driver.api.link_complete)(self.handle as Handle, &mut start, &mut size)
        };
        self.cubin = (start as usize, size);
        status
    }

    fn result(&self) -> Option<Artifact> {
        let (start, size) = self.cubin;
        // SAFETY: the link state is alive, and owns these bytes.
        Some(Artifact::new(unsafe { list(start as *const u8, size) }?.to_vec()))
    }

    fn logs(&self) -> Vec<(&'static str, Vec<u8>)> {
        self.options.logs()
    }

    fn show_logs(&mut self, artifact: Option<&Artifact>) {
        self.options.write_logs(artifact);
    }

    fn recipe(&self) -> Recipe {
        let constants = to_constants(&self.options.with_capacities());
        let step = Step { action: "link".to_owned(), constants, ..Step::default() };
        self.driver.recipe(Self::LINK, step)
    }
}

// Each handler is unsafe to call, and takes the arguments of the function that it stands for.

pub unsafe fn create(
    real: &Real<'_>,
    count: u32,
    keys: *mut u32,
    values: *mut usize,
    link: *mut Handle,
) -> Option<Status> {
    let driver = Driver::at(real.address)?;
    // SAFETY: the API has the application keep arrays with outputs for the link state's life.
    let options = unsafe { Options::new(count, keys, values) };
    check(real.call()).ok()?;
    let options = options.map_err(|bypass| Cache::global().bypass(CuLink::LINK, &bypass)).ok()?;
    // SAFETY: the driver has just set it.
    let handle = unsafe { *link };
    SESSIONS
        .insert(handle, Session::new(CuLink::new(driver, driver.current_gpu()?, handle, options)));
    None
}

pub unsafe fn destroy(real: &Real<'_>, link: Handle) -> Option<Status> {
    SESSIONS.remove(link, |_| real.call())
}

#[allow(clippy::too_many_arguments)]
pub unsafe fn add_data(
    real: &Real<'_>,
    link: Handle,
    kind: u32,
    data: *const u8,
    size: usize,
    name: *const c_char,
    count: u32,
    keys: *mut u32,
    values: *mut usize,
) -> Option<Status> {
    // SAFETY: the application's arguments.
    unsafe {
        let input = || Input::new(kind, list(data, size).unwrap_or_default(), string(name));
        add(real, link, input, Options::new(count, keys, values))
    }
}

pub unsafe fn add_file(
    real: &Real<'_>,
    link: Handle,
    kind: u32,
    path: *const c_char,
    count: u32,
    keys: *mut u32,
    values: *mut usize,
) -> Option<Status> {
    // SAFETY: the application's arguments.
    unsafe {
        add(real, link, || Input::from_file(kind, string(path)), Options::new(count, keys, values))
    }
}

fn add(
    real: &Real<'_>,
    link: Handle,
    input: impl FnOnce() -> Result<Input, Bypass>,
    options: Result<Options, Bypass>,
) -> Option<Status> {
    let input = || {
        let mut input = input()?;
        input.options = options?.without_outputs()?;
        Ok(input)
    };
    SESSIONS.with(link, |session| session.add(input, |_| real.call()))
}

pub unsafe fn complete(
    _: &Real<'_>,
    link: Handle,
    cubin: *mut *mut c_void,
    size: *mut usize,
) -> Option<Status> {
    SESSIONS.with(link, |session| {
        let status = session.complete();
        if status != SUCCESS {
            return status;
        }
        // The pointer is not to const, and a hit's bytes are read-only.
        let (start, length) = match session.hit().map(|artifact| artifact.binary().to_vec()) {
            Some(mut copy) => {
                let place = (copy.as_mut_ptr() as usize, copy.len());
                session.linker.handed_out.push(copy);
                place
            }
            None => session.linker.cubin,
        };
        // SAFETY: the application's pointers, which may be null.
        unsafe {
            cubin.as_mut().into_iter().for_each(|cubin| *cubin = start as *mut c_void);
            size.as_mut().into_iter().for_each(|size| *size = length);
        }
        SUCCESS
    })
}

pub fn replay(driver: &'static Driver, step: &Step) -> Result<(), String> {
    let options = Arrays::new(&from_constants(&step.constants));
    CuLink::scoped(driver, options, |linker| Session::new(linker).replay(step))
        .map_err(|status| format!("cuLinkCreate failed with {status}"))?
}
