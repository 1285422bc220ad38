//! The architectures for which a recording of NVRTC or nvJitLink is replayed.

use std::ffi::CString;

use jitcache_drivers::cuda::Gpu;
use jitcache_flow::recipe::Recipe;

use super::{
    driver,
    settings::{flags, is_architecture},
};
use crate::kit::{DeviceFilter, c_strings};

/// Calls `build` with the options for each architecture, and returns how many there were.
pub fn replay(
    recipe: &Recipe,
    filter: &DeviceFilter,
    build: fn(&Recipe, &[CString]) -> Result<(), String>,
) -> Result<usize, String> {
    let targets = retarget(&recipe.step.options, &driver::gpus(), filter);
    targets.iter().try_for_each(|options| build(recipe, &c_strings(options)?))?;
    Ok(targets.len())
}

/// An option such as `-arch=sm_90a`, as what precedes the number, the number and what follows.
fn split_architecture(option: &[u8]) -> Option<(&str, u32, &str)> {
    flags(option).next().filter(|flag| is_architecture(flag))?;
    let option = str::from_utf8(option).ok()?;
    let (start, rest) = option.split_at(option.rfind('_')? + 1);
    let (number, suffix) = rest.split_at(rest.trim_end_matches(char::is_alphabetic).len());
    Some((start, number.parse().ok()?, suffix))
}

/// The options with which to replay a build. Programs name their GPU's architecture, so on a node
/// that lacks the recorded one the build is also made for those that it has.
fn retarget(options: &[Vec<u8>], gpus: &[Gpu], filter: &DeviceFilter) -> Vec<Vec<Vec<u8>>> {
    let recorded = options.iter().find_map(|option| Some(split_architecture(option)?.1));
    let wanted: Vec<_> = gpus.iter().filter(|gpu| filter.takes(&gpu.name)).collect();
    if wanted.is_empty() && !filter.takes(&format!("NVIDIA sm_{}", recorded.unwrap_or(0))) {
        return Vec::new();
    }
    let mut all = vec![options.to_vec()];
    if gpus.iter().all(|gpu| Some(gpu.capability) != recorded) {
        for gpu in wanted {
            let rewrite = |option: &Vec<u8>| match split_architecture(option) {
                // The suffixes came with compute capability 9.0.
                Some((start, _, suffix)) => {
                    let suffix = if gpu.capability >= 90 { suffix } else { "" };
                    format!("{start}{}{suffix}", gpu.capability).into_bytes()
                }
                None => option.clone(),
            };
            let rewritten = options.iter().map(rewrite).collect();
            if !all.contains(&rewritten) {
                all.push(rewritten);
            }
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_architecture_is_found_in_each_spelling() {
        assert_eq!(split_architecture(b"-arch=sm_90a"), Some(("-arch=sm_", 90, "a")));
        let long = split_architecture(b"--gpu-architecture=compute_120");
        assert_eq!(long, Some(("--gpu-architecture=compute_", 120, "")));
        assert_eq!(split_architecture(b"-DA_90"), None);
    }
}
