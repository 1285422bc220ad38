//! The options and variables of NVIDIA's compilers.

use std::path::Path;

use jitcache_drivers::compilers::Table;
use jitcache_flow::{Bypass, Compiler, Environment, Reason, identity::opencl::refuse_side_effects};

/// A compiler that is starting now.
pub fn starting(table: &'static Table, library: &Path) -> Compiler {
    Compiler::new(table, library, Environment::new(|_| true))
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
    let refusal = |reason: Reason| Err(reason.because(String::from_utf8_lossy(option)));
    for flag in flags(option) {
        if starts_with_any(flag, &writes)
            || refuse_side_effects(format!("-{flag}").as_bytes()).is_err()
        {
            return refusal(Reason::SideEffect);
        }
        if starts_with_any(flag, &hides) || (is_architecture(flag) && option.ends_with(b"native")) {
            return refusal(Reason::HiddenInput);
        }
    }
    Ok(())
}

pub fn is_architecture(flag: &str) -> bool {
    ["arch", "gpu-architecture"].contains(&flag)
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
}
