//! What a backend gives the rest of the shim.

use jitcache_drivers::ffi::Error;
use jitcache_flow::recipe::Recipe;

use crate::preload::Api;

pub struct Backend {
    /// The API's name in keys and recipes: the `opencl` of `opencl/link`.
    pub name: &'static str,
    pub hooks: &'static [&'static Api],
    /// Makes a recipe's calls, and returns for how many kinds of device, or what went wrong.
    pub replay: fn(&Recipe, &DeviceFilter) -> Result<usize, String>,
    pub probe: Option<Probe>,
}

/// A tiny program for `jitcache doctor`. It opens the vendor's library and builds as an application
/// does, so it passes through the hooks only if an application would.
pub struct Probe {
    pub devices: fn() -> Result<Vec<String>, Error>,
    /// Builds code that holds `number`. `device` is an index into [`Self::devices`].
    pub build: fn(device: usize, number: u32) -> Result<(), Error>,
}

/// Picks devices by a part of their name, in any case.
pub struct DeviceFilter(String);

impl DeviceFilter {
    pub fn new(part: &str) -> Self {
        Self(part.to_lowercase())
    }

    pub fn takes(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.0)
    }
}
