//! CUDA.

use jitcache_flow::recipe::Recipe;

use crate::{preload::Api, replay::DeviceFilter};

pub static APIS: &[&Api] = &[];

pub fn replay(_: &Recipe, _: &DeviceFilter) -> Result<usize, String> {
    Err("CUDA is not hooked".to_owned())
}
