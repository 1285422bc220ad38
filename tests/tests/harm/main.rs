//! Never a harmed program: with the shim, a host does what it does without.

mod comeback;
mod foreign;
mod gauntlet;
mod installations;
mod preload;
mod stress;
mod threads;
mod tools;

use std::ffi::OsStr;
use std::path::PathBuf;

use jitcache_tests::builder::Compiler;
use jitcache_tests::released::Version;
use jitcache_tests::{Output, Rig, Run, Sandbox, Workload, product};

/// A rig whose working folder has the header that the hosts include.
fn rig(compiler: &Compiler) -> Rig {
    let rig = compiler.rig();
    rig.write("work/v.h", "#define VALUE 5\n");
    rig
}

fn with_header(workload: Workload) -> Workload {
    let include = product::checkout().join("runtime-shim/shim/include");
    workload.depends_on(include.join("jitcache.h")).arg("-I").arg(include)
}

fn embedder() -> PathBuf {
    let workload = with_header(Workload::c("harm/embedder.c"));
    workload.library_folder(&Version::today().0).arg("-ljitcache").build()
}

fn host(compiler: &Compiler) -> PathBuf {
    compiler.workload("harm/host.c").arg("-Wl,--export-dynamic-symbol=build_in_host").build()
}

fn plugin() -> Workload {
    Workload::c("harm/plugin.c").shared("libplugin.so")
}

#[track_caller]
fn assert_alike(plain: &Output, shimmed: &Output) {
    let seen = |it: &Output| (it.status, it.stdout.clone(), it.stderr.clone());
    assert!(seen(plain) == seen(shimmed), "without the shim: {plain}\nwith it: {shimmed}");
}

/// Runs a program that succeeds, with and without the shim. Returns what it printed.
#[track_caller]
fn unchanged(sandbox: &Sandbox, program: impl AsRef<OsStr>, arguments: &[&str]) -> Output {
    let plain = sandbox.command(&program).args(arguments).succeed();
    assert_alike(&plain, &sandbox.cached(&program).args(arguments).finish());
    plain
}
