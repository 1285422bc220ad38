//! One call of `zeModuleCreate`, taken through the flow.

use std::{mem, os::unix::ffi::OsStrExt, path::Path, ptr};

use jitcache_drivers::{
    ffi::{Handle, SUCCESS, Status},
    level_zero::{Loader, ModuleCreate, ModuleDescription, NATIVE},
};
use jitcache_flow::{Artifact, Build, Bypass, Cache, Description, Reason, Verdict, recipe::Recipe};
use memchr::memmem;

use super::{
    logs,
    native::Pairing,
    request::{BINARY, BUILD, Request},
    target::Model,
};
use crate::guard::Outermost;

const LOG: &str = "log";

/// The real function, and the arguments for it.
pub struct Call {
    pub real: ModuleCreate,
    pub context: Handle,
    pub device: Handle,
    pub description: *const ModuleDescription,
    pub module: *mut Handle,
    pub log: *mut Handle,
}

impl Call {
    /// Answers the call, or returns `None` if it is to go straight to the driver.
    ///
    /// # Safety
    /// The arguments are as `zeModuleCreate` takes them, and `real` belongs to `loader`, at `path`.
    pub unsafe fn serve(&self, loader: &Loader, path: &Path) -> Option<Status> {
        let _outermost = Outermost::enter()?;
        if self.context.is_null() || self.device.is_null() || self.module.is_null() {
            return None;
        }
        // SAFETY: the caller's promise.
        let (request, model) =
            unsafe { (Request::read(self.description.as_ref()?), Model::of(loader, self.device)) };
        let (request, model) = request
            .and_then(|request| Ok((request, model?)))
            .inspect_err(|bypass| Cache::global().bypass(BUILD, bypass))
            .ok()?;
        let native = match &request {
            Request::Build(unit) if unit.kind == BINARY => {
                Some((unit.code, Pairing::in_doubt(&model, unit.code)?))
            }
            _ => None,
        };
        let mut job = Job { call: self, loader, path, request, model, native };
        let (Ok(made) | Err(made)) = Cache::global().get_or_build(&mut job).result;
        // SAFETY: the application's pointers, of which the first is not null.
        Some(unsafe { made.hand_over(&mut *self.module, self.log.as_mut()) })
    }
}

/// What a call of the driver left. Whatever is not handed over is destroyed.
struct Made<'a> {
    loader: &'a Loader,
    status: Status,
    module: Handle,
    log: Handle,
    /// The real build's log, for a module that was loaded.
    text: Option<Vec<u8>>,
}

impl Made<'_> {
    fn hand_over(mut self, module: &mut Handle, log: Option<&mut Handle>) -> Status {
        if !self.module.is_null() {
            *module = mem::take(&mut self.module);
        }
        if let Some(log) = log.filter(|_| !self.log.is_null()) {
            *log = mem::take(&mut self.log);
            self.text.iter().for_each(|text| logs::stand_in(*log, text));
        }
        self.status
    }

    fn binary(&self) -> Result<Vec<u8>, Status> {
        // SAFETY: this is asked only of a call that succeeded.
        unsafe { self.loader.binary(self.module) }
    }
}

impl Drop for Made<'_> {
    fn drop(&mut self) {
        let Loader { destroy_module, destroy_log, .. } = *self.loader;
        for (destroy, handle) in [(destroy_module, self.module), (destroy_log, self.log)] {
            if !handle.is_null() {
                // SAFETY: the driver made it, and nobody else has it.
                unsafe { destroy(handle) };
            }
        }
    }
}

struct Job<'a> {
    call: &'a Call,
    loader: &'a Loader,
    path: &'a Path,
    request: Request<'a>,
    model: Model,
    /// An input that is native already, until it is known whether the driver compiles it.
    native: Option<(&'a [u8], Pairing)>,
}

impl<'a> Job<'a> {
    /// The log is always asked for, as a later caller may want it.
    ///
    /// # Safety
    /// `description` is as `zeModuleCreate` takes it.
    unsafe fn create(&self, description: *const ModuleDescription) -> Result<Made<'a>, Made<'a>> {
        let Call { real, context, device, .. } = *self.call;
        let (mut module, mut log) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the caller's promise, and the application's handles.
        let status = unsafe { real(context, device, description, &mut module, &mut log) };
        let made = Made { loader: self.loader, status, module, log, text: None };
        if status == SUCCESS { Ok(made) } else { Err(made) }
    }
}

impl<'a> Build for Job<'a> {
    type Output = Made<'a>;
    type Error = Made<'a>;

    fn backend(&self) -> &str {
        self.request.backend()
    }

    fn describe(&self) -> Result<Description, Bypass> {
        let mut key = self.model.target()?.describe()?;
        self.request.describe(&mut key)?;
        Ok(key)
    }

    fn build(&mut self) -> Result<Made<'a>, Made<'a>> {
        // SAFETY: the application's argument.
        unsafe { self.create(self.call.description) }
    }

    fn capture(&mut self, made: &Made<'a>) -> Result<Artifact, Bypass> {
        let failed = |status| Reason::NoBinary.because(format!("Level Zero error {status:#x}"));
        let binary = made.binary().map_err(failed)?;
        if let Some((input, pairing)) = self.native.take()
            && memmem::find(input, &binary).is_some()
        {
            pairing.remember_as_suited();
            return Err(Reason::AlreadyNative.because("the driver loads this binary as it is"));
        }
        // SAFETY: the driver made this log.
        let text = unsafe { self.loader.text(made.log) }.map_err(failed)?;
        Ok(Artifact::new(binary).with(LOG, text))
    }

    fn load(&mut self, artifact: &Artifact) -> Option<Made<'a>> {
        let (binary, flags) = (artifact.binary(), self.request.flags());
        let description = ModuleDescription {
            flags: flags.as_ptr().cast(),
            ..ModuleDescription::new(NATIVE, binary)
        };
        // SAFETY: the binary and the flags outlive the call, and the driver copies them.
        let mut made = unsafe { self.create(&description) }.ok()?;
        made.text = artifact.part(LOG).filter(|text| !text.is_empty()).map(|text| text.to_vec());
        // Instead of refusing a binary, the driver may compile the SPIR-V inside it, and that
        // loses the specialization constants.
        made.binary().is_ok_and(|loaded| loaded == *binary).then_some(made)
    }

    fn judge(&mut self, cached: &Artifact, fresh: &Artifact) -> Verdict {
        Verdict::of_code([[&cached.binary()[..], fresh.binary()]])
    }

    fn recipe(&self) -> Option<Recipe> {
        let mut recipe = Recipe::new(self.backend(), self.request.step());
        recipe.environment = self.model.target().ok()?.compiler.environment().for_recipe();
        recipe.library = self.path.as_os_str().as_bytes().into();
        Some(recipe)
    }
}
