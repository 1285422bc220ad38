//! Level Zero.
//!
//! The hooks stand in front of the loader. C programs link it, and DPC++'s adapters carry a static
//! part that opens it and fetches each function with `dlsym`. On a hit the application gets a real
//! module made from the native binary, so only its build log needs standing in for.

mod api;
mod constants;
mod job;
mod logs;
mod native;
mod replay;
mod request;
mod target;

use std::{mem, sync::OnceLock};

use jitcache_flow::Environment;

pub use self::replay::replay;
use self::{
    api::{Handle, Loader, ModuleCreate, ModuleDescription, Status, UNINITIALIZED},
    job::Call,
};
use crate::{
    guard::protect,
    preload::{Address, Api, Hook, hooks},
};

pub static APIS: &[&Api] = &[&MODULES, &STARTUP];

const LOADER: &[&str] = &["libze_loader"];

static MODULES: Api =
    Api { hooks: MODULE_HOOKS, libraries: LOADER, missing: UNINITIALIZED as _, admits: |_| true };

hooks!(MODULES, MODULE_HOOKS:
    zeModuleCreate => create,
    zeModuleBuildLogGetString => logs::get_string,
    zeModuleBuildLogDestroy => logs::destroy,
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

/// The variables as they were when Level Zero started.
fn start() -> &'static Environment {
    static START: OnceLock<Environment> = OnceLock::new();
    START.get_or_init(|| Environment::new(|_| true))
}

unsafe extern "C" fn create(
    context: Handle,
    device: Handle,
    description: *const ModuleDescription,
    module: *mut Handle,
    log: *mut Handle,
) -> Status {
    let address = Hook::real();
    // SAFETY: this handler stands in front of `zeModuleCreate`.
    let real = unsafe { mem::transmute::<Address, ModuleCreate>(address) };
    let call = Call { real, context, device, description, module, log };
    // SAFETY: the application's arguments.
    let plain = || unsafe { real(context, device, description, module, log) };
    // SAFETY: the application's arguments.
    let cached = || unsafe { call.serve(&Loader::behind(address)?) };
    protect(cached, || None).unwrap_or_else(plain)
}
