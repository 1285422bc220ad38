//! Compilers that run as programs.

mod builds;
mod differential;
mod hipcc;
mod whole;

use std::fs;
use std::process::Command;

use jitcache_tests::{Rig, Run};

const KERNEL: &str = "#include \"value.h\"\n__global__ void k(int *out) { *out = VALUE; }\n";

/// A rig whose working folder has `k.cu` and its header.
fn rig() -> Rig {
    let rig = jitcache_tests::nvcc::rig();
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
