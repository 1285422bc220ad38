//! Advice in the terms of this daemon's own settings: flags, a file, or a user's variables.

use std::{path::PathBuf, sync::OnceLock};

use jitcache_proto::v1::Problem;

/// The flags that advice names, and for which `jitcache` has a variable.
const FLAGS: [&str; 4] = ["dir", "max-size", "remote", "trust-file-system"];

pub enum Source {
    Flags,
    File(PathBuf),
    Variables,
}

static IN_FORCE: OnceLock<(Source, Vec<Problem>)> = OnceLock::new();

pub fn adopt(source: Source, warnings: Vec<Problem>) {
    let _ = IN_FORCE.set((source, warnings));
}

/// The settings that work, but hardly as they were meant.
pub fn warnings() -> &'static [Problem] {
    IN_FORCE.get().map_or(&[], |(_, warnings)| warnings)
}

/// What stands for `--flag` where this daemon's settings come from.
pub fn setting(flag: &str) -> String {
    match IN_FORCE.get().map(|(source, _)| source) {
        Some(Source::Variables) => format!("JITCACHE_{}", flag.to_uppercase().replace('-', "_")),
        Some(Source::File(path)) => format!("`{flag}` in {}", path.display()),
        _ => format!("--{flag}"),
    }
}

/// A message of ours, with each flag named as [`setting`] does.
pub fn reworded(message: &str) -> String {
    let word = |word: &str| {
        let name = word.trim_end_matches([' ', ',', ';', ':']);
        match name.strip_prefix("--").filter(|flag| FLAGS.contains(flag)) {
            Some(flag) => setting(flag) + &word[name.len()..],
            None => word.to_owned(),
        }
    };
    message.split_inclusive(' ').map(word).collect()
}
