//! Programs that use no GPU, and children that are not built as we are.

use std::path::PathBuf;

use jitcache_tests::builder::Compiler;
use jitcache_tests::{Rig, Run, Sandbox, Workload, need, toolchain};

use crate::{embedder, host, plugin, rig, unchanged};

fn plain_rig() -> Rig {
    Rig::new(Sandbox::new())
}

fn hello() -> PathBuf {
    Workload::c("harm/hello.c").build()
}

#[test]
fn a_program_without_a_gpu_gets_one_small_library_and_no_thread() {
    let script = "cat /proc/$$/maps; grep Threads /proc/$$/status; test -r /etc/passwd";
    let rig = plain_rig();
    let files = |output: &str| {
        let paths = output.lines().filter_map(|line| Some(line[line.find('/')?..].to_owned()));
        std::collections::BTreeSet::from_iter(paths)
    };
    let plain = rig.command("bash").args(["-c", script]).succeed().stdout;
    let shimmed = rig.cached("bash").args(["-c", script]).succeed().stdout;
    let added = &files(&shimmed) - &files(&plain);
    let is_small = |path: &String| path.contains("jitcache") && !path.ends_with("/libjitcache.so");
    assert!(added.len() == 1 && added.iter().all(is_small), "{added:?}");
    assert!(shimmed.ends_with("Threads:\t1\n"), "{shimmed}");
}

#[test]
fn valgrind_sees_no_allocation_before_a_request_and_no_leak_after() {
    let valgrind = need!(toolchain::file("/usr/bin/valgrind", "debugger"));
    let rig = plain_rig();
    let report = rig.cached(&valgrind).arg(hello()).succeed().stderr;
    assert!(report.contains("total heap usage: 0 allocs"), "{report}");
    for _cold_and_warm in 0..2 {
        let mut command = rig.cached(&valgrind);
        command.args(["-q", "--leak-check=full", "--error-exitcode=9"]);
        command.arg(embedder()).args(["ask", "0"]).succeed();
    }
    assert_eq!(rig.daemon.stats().counters.unwrap().hits, 1);
}

#[test]
fn a_weak_reference_to_an_absent_library_is_null() {
    // The second program exports nothing.
    for kind in ["-pie", "-no-pie"] {
        let program = Workload::c("harm/weak.c").args(["-fPIC", kind]).build();
        assert_eq!(unchanged(&plain_rig(), program, &[]).stdout, "");
    }
}

#[test]
fn a_child_linked_against_musl() {
    let compiler = need!(toolchain::file("/usr/bin/musl-gcc", "debugger"));
    let child = Workload::new(compiler, "harm/hello.c").build();
    let output = unchanged(&plain_rig(), "sh", &["-c", "$0 && $0", child.to_str().unwrap()]);
    assert_eq!(output.stdout, "hello\nhello\n");
}

/// The C library is itself a program, which prints its version.
#[test]
fn a_32_bit_child() {
    let child = need!(toolchain::file("/lib32/libc.so.6", "debugger"));
    let output = unchanged(&plain_rig(), "sh", &["-c", "$0; true", child.to_str().unwrap()]);
    assert!(output.stdout.starts_with("GNU C Library"), "{output}");
}

/// The plug-in's `libgcc_s` is the first, before a request and after it.
#[test]
fn a_plugin_brings_a_newer_libgcc() {
    let (compiler, conda) =
        (need!(Compiler::nvrtc()), need!(toolchain::part("opencl")).join("lib"));
    let plugin = plugin().arg("-DNEW_LIBGCC").arg(conda.join("libgcc_s.so.1"));
    let plugin = plugin.library_folder(&conda).build();
    let plugin = plugin.to_str().unwrap();
    let rig = rig(&compiler);
    assert_eq!(rig.caches(host(&compiler), &["load-then-build", plugin]), "loaded");
    rig.cached(embedder()).args(["load", plugin]).succeed();
}
