//! Level Zero.
//!
//! The hooks stand in front of the loader. C programs link it, and DPC++'s adapters carry a static
//! part that opens it and fetches each function with `dlsym`. On a hit the application gets a real
//! module made from the native binary, so only its build log needs standing in for.

mod constants;
mod job;
mod logs;
mod native;
mod probe;
mod replay;
mod request;
mod target;

use jitcache_drivers::{
    ffi::{Handle, Status, function},
    level_zero::{Loader, ModuleDescription, UNINITIALIZED},
};

use self::{job::Call, target::start};
use crate::{
    kit::{Backend, Real, handlers},
    preload::{Address, Api, Library, hooks},
};

pub static BACKEND: Backend = Backend {
    name: "level-zero",
    hooks: &[&MODULES, &STARTUP],
    replay: replay::replay,
    probe: Some(probe::PROBE),
};

const LOADER: &[&str] = &["libze_loader"];

static MODULES: Api =
    Api { hooks: MODULE_HOOKS, libraries: LOADER, missing: UNINITIALIZED as _, admits: |_| true };

hooks!(MODULES, MODULE_HOOKS:
    zeModuleCreate => ours::create,
    zeModuleBuildLogGetString => ours::log_text,
    zeModuleBuildLogDestroy => ours::destroy_log,
);

/// These calls go to the loader untouched. They only tell when the driver reads its settings.
static STARTUP: Api = Api {
    hooks: STARTUP_HOOKS,
    admits: |_| {
        start();
        false
    },
    libraries: LOADER,
    missing: UNINITIALIZED as _,
};

const NO_HANDLER: Address = std::ptr::null();

hooks!(STARTUP, STARTUP_HOOKS: zeInit => NO_HANDLER, zeInitDrivers => NO_HANDLER);

mod ours {
    use super::*;

    handlers! {
        fn create(
            context: Handle, device: Handle, description: *const ModuleDescription,
            module: *mut Handle, log: *mut Handle
        ) = super::create;
        fn log_text(log: Handle, size: *mut usize, buffer: *mut u8) = logs::get_string;
        fn destroy_log(log: Handle) = logs::destroy;
    }
}

unsafe fn create(
    real: &Real<'_>,
    context: Handle,
    device: Handle,
    description: *const ModuleDescription,
    module: *mut Handle,
    log: *mut Handle,
) -> Option<Status> {
    let library = Library::containing(real.address)?;
    // SAFETY: this handler stands in front of `zeModuleCreate`, and has the application's arguments.
    unsafe {
        let call = Call { real: function(real.address), context, device, description, module, log };
        call.serve(&Loader::of(&library).ok()?, library.path())
    }
}
