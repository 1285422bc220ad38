//! Compilers that run as programs.

mod builds;
mod differential;
mod effects;
mod folders;
mod hipcc;
mod libraries;
mod sites;
mod walk;
mod whole;

use std::fs;
use std::process::Command;

use jitcache_tests::{Rig, Run, nvcc, product};

const KERNEL: &str = "#include \"value.h\"\n__global__ void k(int *out) { *out = VALUE; }\n";

/// A rig whose working folder has `k.cu` and its header.
fn rig() -> Rig {
    let rig = nvcc::rig();
    rig.write("work/k.cu", KERNEL);
    rig.write("work/value.h", "#define VALUE 5\n");
    rig
}

fn with(mut command: Command, words: &str) -> Command {
    command.args(words.split_whitespace());
    command
}

/// Takes an output away. An object loses the name of nvcc's temporary file.
fn take(rig: &Rig, name: &str) -> Vec<u8> {
    let path = rig.path("work").join(name);
    if name.ends_with(".o") {
        rig.command("strip").arg("-g").arg(&path).succeed();
    }
    let content = fs::read(&path).unwrap();
    fs::remove_file(path).unwrap();
    content
}

/// Runs a line for the shell in `work/`, with `$NVCC` set, and returns what it prints and whether a
/// compiler ran. Under the cache, that starts where the line has `$RUN`.
fn shell(rig: &Rig, line: &str, is_cached: bool) -> (String, bool) {
    let run = format!("{} run --", product::jitcache().display());
    let mut command = rig.command("sh");
    command.args(["-ec", line]).env("RUN", if is_cached { &run } else { "env" });
    let (output, calls) = rig.observe(command.env("NVCC", nvcc::newest().unwrap()));
    (output.stdout + &output.stderr, calls.compiles() > 0)
}

/// `first` fills the cache. Then `second` must print what it does without the cache, and must
/// compile only if `compiles`.
#[track_caller]
fn check(rig: &Rig, name: &str, [first, second]: [&str; 2], compiles: bool) {
    shell(rig, first, true);
    let (cached, expected) = (shell(rig, second, true), shell(rig, second, false).0);
    assert_eq!(cached, (expected, compiles), "{name}\n{}", rig.daemon.explanations());
}
