//! CUDA's four compilers: NVRTC, nvJitLink, the driver's linker and the driver's PTX JIT.

mod driver;
mod foreign;
mod link;
mod nvjitlink;
mod nvrtc;
mod settings;

use jitcache_flow::recipe::Recipe;

use crate::{preload::Api, replay::DeviceFilter};

pub static APIS: &[&Api] = &[&driver::API, &nvrtc::API, &nvjitlink::API];

pub fn replay(recipe: &Recipe, filter: &DeviceFilter) -> Result<usize, String> {
    let run = match recipe.api() {
        "nvrtc" => nvrtc::replay,
        "nvjitlink" => nvjitlink::replay,
        _ => return driver::replay(recipe, filter),
    };
    let targets = settings::retarget(&recipe.step.options, &driver::gpus(), filter);
    let options = targets.iter().map(foreign::c_strings);
    options.map(|options| run(recipe, &options?)).try_fold(0, |count, ran| ran.map(|()| count + 1))
}
