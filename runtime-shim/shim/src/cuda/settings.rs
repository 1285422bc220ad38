//! The options and variables of NVIDIA's compilers.

use jitcache_flow::{Bypass, Environment, drivers::refuse_side_effects};

use super::driver::Gpu;
use crate::replay::DeviceFilter;

/// What NVVM and ptxas read, in whichever library they are.
const COMPILER_VARIABLES: [&str; 8] = [
    "NVVM_",
    "LIBNVVM_",
    "NV_NVVM_",
    "__NV_",
    "LLVM_OVERRIDE_PRODUCER",
    "CAN_FINALIZE_DEBUG",
    "DUMP_KNOBS_TO_FILE",
    "PTXAS_",
];

/// Watches the compilers' variables, and those that `own` picks.
pub fn environment(own: fn(&str) -> bool) -> Environment {
    Environment::new(move |name| own(name) || starts_with_any(name, &COMPILER_VARIABLES))
}

pub fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// The flags in one option, without dashes and values. `-Xptxas=-v,-O1` has three.
pub fn flags(option: &[u8]) -> impl Iterator<Item = &str> {
    let words = option.split(|byte| byte.is_ascii_whitespace() || b"=,\"".contains(byte));
    let words = words.filter_map(|word| str::from_utf8(word).ok());
    words.filter_map(|word| Some(word.strip_prefix('-')?.trim_start_matches('-')))
}

/// Refuses an option that writes files or times, or takes input that the key would lack.
pub fn refuse_option(option: &[u8]) -> Result<(), Bypass> {
    let writes = ["pch", "create-pch", "use-pch", "time", "fdevice-time-trace", "keep"];
    let hides = ["optf", "options-file", "use-bundled-headers", "apply-controls"];
    let refusal = |reason| Err(Bypass::new(reason, String::from_utf8_lossy(option)));
    for flag in flags(option) {
        if starts_with_any(flag, &writes)
            || refuse_side_effects(format!("-{flag}").as_bytes()).is_err()
        {
            return refusal("side-effect");
        }
        if starts_with_any(flag, &hides) || (is_architecture(flag) && option.ends_with(b"native")) {
            return refusal("hidden-input");
        }
    }
    Ok(())
}

fn is_architecture(flag: &str) -> bool {
    ["arch", "gpu-architecture"].contains(&flag)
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
pub fn retarget(options: &[Vec<u8>], gpus: &[Gpu], filter: &DeviceFilter) -> Vec<Vec<Vec<u8>>> {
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
    fn options_with_effects_outside_the_result_are_refused() {
        for (option, reason) in [
            ("--pch", Some("side-effect")),
            ("-create-pch=a", Some("side-effect")),
            ("--time=a.csv", Some("side-effect")),
            ("-Xptxas=-v,--dump-perf-stats", Some("side-effect")),
            ("--ptxas-options=-optf a", Some("hidden-input")),
            ("-arch=native", Some("hidden-input")),
            ("-I/run-time/pch", None),
            ("-Dtime=native", None),
        ] {
            assert_eq!(refuse_option(option.as_bytes()).err().map(|it| it.reason()), reason);
        }
    }

    #[test]
    fn an_architecture_is_found_in_each_spelling() {
        assert_eq!(split_architecture(b"-arch=sm_90a"), Some(("-arch=sm_", 90, "a")));
        let long = split_architecture(b"--gpu-architecture=compute_120");
        assert_eq!(long, Some(("--gpu-architecture=compute_", 120, "")));
        assert_eq!(split_architecture(b"-DA_90"), None);
    }
}
