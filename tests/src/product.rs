//! The product's binaries, brought up to date before a test first uses them.
//!
//! `cargo test` builds neither another package's programs nor a `cdylib`, so the harness asks cargo
//! itself. `JITCACHE_TEST_BIN` names a folder of prebuilt binaries to test instead, and
//! `JITCACHE_TEST_CHECKOUT` the checkout, for test programs that were moved to another machine.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::Run;

static DAEMON: LazyLock<PathBuf> = LazyLock::new(|| build(&["--bin", "jitcached"]));
static EVERYTHING: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = build(&[]);
    if env::var_os("JITCACHE_TEST_BIN").is_none() {
        Command::new(folder.join("jitcache")).arg("write-stub").arg(&folder).succeed();
    }
    folder
});

/// The command. It finds the other two beside itself, so they are built as well.
pub fn jitcache() -> PathBuf {
    EVERYTHING.join("jitcache")
}

pub fn jitcached() -> PathBuf {
    DAEMON.join("jitcached")
}

/// `libjitcache.so`.
pub fn shim() -> PathBuf {
    EVERYTHING.join("libjitcache.so")
}

/// One of the workspace's Rust examples.
pub fn example(name: &str) -> PathBuf {
    build(&["--example", name]).join("examples").join(name)
}

/// The root of the source tree.
pub fn checkout() -> PathBuf {
    env::var_os("JITCACHE_TEST_CHECKOUT").map_or_else(
        || Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("a workspace").to_owned(),
        PathBuf::from,
    )
}

/// Where the binaries are, such as `target/debug`.
pub(crate) fn folder() -> PathBuf {
    if let Some(prebuilt) = env::var_os("JITCACHE_TEST_BIN") {
        return std::path::absolute(prebuilt).expect("JITCACHE_TEST_BIN is a path");
    }
    let mut folder = env::current_exe().expect("the test program's path");
    folder.pop();
    if folder.ends_with("deps") {
        folder.pop();
    }
    folder
}

fn build(targets: &[&str]) -> PathBuf {
    let folder = folder();
    if env::var_os("JITCACHE_TEST_BIN").is_some() {
        return folder;
    }
    let mut cargo = cargo_build();
    let output = cargo.args(targets).output().expect("cargo starts");
    assert!(output.status.success(), "{cargo:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    folder
}

/// `cargo build` in the checkout, with the tests' profile.
pub fn cargo_build() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(checkout()).args(["build", "--quiet", "--workspace"]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // Build scripts watch the variables that cargo sets for a test, and would all run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}
