//! The general form of a kernel, which PoCL compiles only for a binary.

use std::process::Command;

use jitcache_tests::builder::Compiler;
use jitcache_tests::opencl::kernel;
use jitcache_tests::{Run, files_under, need};

fn only_an_application_that_asks_pays_for_it(pocl: Option<Compiler>) {
    let Compiler::Pocl(runtime) = need!(pocl) else { unreachable!() };
    let (mut rig, program) = (runtime.rig(), runtime.program("compute"));
    rig.unset("POCL_KERNEL_CACHE");
    // What it prints, how often it builds, and how many general forms it leaves in PoCL's folder.
    let run = |mut command: Command, arguments: &[&str]| {
        let folder = tempfile::tempdir_in(rig.root()).unwrap();
        let (output, calls) =
            rig.observe(command.args(arguments).env("POCL_CACHE_DIR", folder.path()));
        let files = files_under(folder.path());
        let general = files.iter().filter(|it| it.parent().unwrap().ends_with("0-0-0"));
        let general = general.filter(|it| it.extension().is_some_and(|it| it == "so")).count();
        (output.stdout.trim().to_owned(), calls.compiles(), general)
    };
    let [five, six] = ["5", "6"].map(|it| kernel(it) + "kernel void other(global int *out) {}");
    assert_eq!(run(rig.cached(&program), &[&five]), ("5".into(), 1, 0));
    for (source, value, builds) in [(&five, "5", 0), (&six, "6", 1), (&six, "6", 0)] {
        let saving = run(rig.cached(&program), &["-w", "saved.bin", source]);
        assert_eq!(saving, (value.into(), builds, 2));
        assert_eq!(run(rig.command(&program), &["saved.bin"]), (value.into(), 0, 2));
        rig.command("rm").arg("saved.bin").succeed();
    }
}

#[test]
fn pinned() {
    only_an_application_that_asks_pays_for_it(Compiler::pocl());
}

#[test]
#[ignore = "long suite"]
fn oldest() {
    only_an_application_that_asks_pays_for_it(Compiler::oldest_pocl());
}

#[test]
#[ignore = "long suite"]
fn newest() {
    only_an_application_that_asks_pays_for_it(Compiler::newest_pocl());
}
