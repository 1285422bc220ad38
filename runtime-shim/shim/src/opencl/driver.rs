//! The functions below us.

use std::path::PathBuf;

use jitcache_drivers::opencl::Api;
pub use jitcache_drivers::opencl::{Context, Device, Kernel, Owned, Program as Handle};
use jitcache_flow::{Environment, process::OnceBox};

/// What lies below us. It is set before any handler runs.
pub struct Below {
    pub api: Api,
    pub is_layer: bool,
    /// The loader, for recipes.
    pub loader: Option<PathBuf>,
    /// The environment when the drivers started.
    pub start: Environment,
}

pub static BELOW: OnceBox<Below> = OnceBox::new();

pub fn below() -> &'static Below {
    BELOW.get().expect("no handler runs before it is set")
}

pub fn cl() -> &'static Api {
    &below().api
}

/// Calls the function below us. Use it inside `unsafe`.
macro_rules! call {
    ($name:ident $arguments:tt) => {
        jitcache_drivers::opencl_call!($crate::opencl::driver::cl(), $name $arguments)
    };
}
pub(super) use call;
