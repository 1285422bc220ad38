//! The stub is C, since a Rust library brings an unwinder or needs a profile of its own.

use std::{collections::BTreeSet, env, fs, io, path::PathBuf, process::Command};

use jitcache_drivers::compilers::commands::COMMANDS;

fn main() -> io::Result<()> {
    for source in ["stub", "arch", "hooks.txt"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let names = fs::read_to_string("hooks.txt")?;
    let hooks = names.lines().map(|name| format!("HOOK({name})\n"));
    fs::write(out.join("hooks.inc"), hooks.collect::<String>())?;
    let mut rows = String::new();
    for command in &COMMANDS {
        for name in command.names.iter().map(|name| name.trim_start_matches('/')) {
            let marks = if command.marks.is_empty() { &[""] } else { command.marks };
            rows.extend(marks.iter().map(|mark| format!("COMMAND({name:?}, {mark:?})\n")));
        }
    }
    fs::write(out.join("commands.inc"), rows)?;
    let starts = names.lines().map(|name| &name[..3]).collect::<BTreeSet<_>>();

    let arch = format!("arch/{}", env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets it"));
    // Without the environment's flags: a sanitizer or a profiler has no place in it.
    let mut stub = Command::new(cc::Build::new().get_compiler().path());
    stub.args(["-shared", "-s", "-nostartfiles", "-Wl,-soname,libjitcache-preload.so"]);
    // Each further segment costs every process a system call and a page fault.
    stub.args(["-Wl,-z,noexecstack,-z,noseparate-code,-z,norelro,--hash-style=gnu", "-o"]);
    stub.arg(out.join("stub.so"));
    stub.args(["-O2", "-fPIC", "-Wall", "-Wextra", "-fno-builtin", "-I"]).arg(&out);
    for (name, value) in [
        ("VERSION", env!("CARGO_PKG_VERSION")),
        ("FOLDER", "jitcache-preload"),
        ("STARTS", &starts.into_iter().collect::<String>()),
        ("ARCH_HEADER", &format!("../{arch}.h")),
    ] {
        stub.arg(format!("-D{name}={value:?}"));
    }
    stub.args(["stub/route.c", "stub/start.c", "stub/weak.c", &format!("{arch}.S")]);
    stub.args([&format!("-Wl,--version-script={arch}.map"), "-Wl,--as-needed", "-ldl"]);
    assert!(stub.status()?.success(), "{stub:?} failed");
    Ok(())
}
