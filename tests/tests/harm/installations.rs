//! The shim brought in by hand, twice over, and from an installation that changes or goes away.

use std::fs;
use std::process::Command;
use std::time::Duration;

use jitcache_tests::builder::{Builder, Compiler};
use jitcache_tests::opencl::{Runtime, kernel, spirv_with_constant};
use jitcache_tests::released::Version;
use jitcache_tests::{Run, cuda, need};

use crate::{host, rig};

#[test]
fn libjitcache_preloaded_or_linked_by_hand() {
    let (today, nvrtc, intel) =
        (Version::today(), need!(Compiler::nvrtc()), need!(Compiler::intel()));
    let preload = format!("{} {}", today.shim().display(), cuda::counter().display());
    let linked = intel.workload("harm/host.c").first("-Wl,--no-as-needed,-ljitcache");
    for (compiler, program, preload) in [
        (&nvrtc, host(&nvrtc), &*preload),
        (&intel, host(&intel), &preload),
        (&intel, linked.library_folder(&today.0).build(), ""),
    ] {
        let rig = rig(compiler);
        let by_hand = || {
            let mut command = rig.command(&program);
            command.args(["stack", "8192"]).env("LD_PRELOAD", preload);
            command
        };
        rig.miss(&mut by_hand());
        rig.hit(&mut by_hand());
        rig.hit(rig.cached(&program).args(["stack", "8192"]));
        rig.write("work/v.h", "#define VALUE (2 + 3)\n");
        rig.miss(&mut by_hand());
    }
}

#[test]
fn libjitcache_as_a_layer_by_hand() {
    let (runtime, module) = (need!(Runtime::intel()), need!(spirv_with_constant()));
    let mut rig = runtime.rig();
    rig.set("OPENCL_LAYERS", Version::today().shim());
    assert_eq!(rig.miss(rig.command(runtime.program("compute")).arg(&module)), "7");
    assert_eq!(rig.hit(rig.command(runtime.program("compute")).arg(&module)), "7");
    assert_eq!(rig.hit(rig.cached(runtime.program("compute")).arg(&module)), "7");
}

/// One copy is brought in by `jitcache run`, and another by a variable that is set inside that.
fn two_installations(assignment: &str) {
    let (runtime, module) = (need!(Runtime::intel()), need!(spirv_with_constant()));
    let rig = runtime.rig();
    let outer = Version::today();
    let other = outer.copy_to(&rig, "other");
    rig.write("work/v.h", "#define VALUE 7\n");
    for input in [module, format!("#include \"v.h\"\n{}", kernel("VALUE"))] {
        let mut compiles = Vec::new();
        for _cold_and_warm in 0..2 {
            let mut command: Command = outer.cached(&rig, "sh");
            command.args(["-c", &format!("{assignment} exec \"$@\"")]).arg(other.shim());
            command.arg(runtime.program("compute")).arg(&input);
            let output = command.start().wait_within(Duration::from_secs(60)).success();
            assert_eq!((&*output.stdout, &*output.stderr), ("7\n", ""));
            compiles.push(rig.take_calls().compiles());
        }
        assert_eq!(compiles, [1, 0], "{assignment} {input}\n{}", rig.daemon.explanations());
    }
}

#[test]
fn another_copy_is_the_layer_or_is_preloaded_too() {
    ["OPENCL_LAYERS=$0", r#"LD_PRELOAD="$0 $LD_PRELOAD""#, r#"LD_PRELOAD="$LD_PRELOAD $0""#]
        .into_iter()
        .for_each(two_installations);
}

/// Nothing can keep the loader from reporting a preloaded file that is gone.
#[test]
fn a_child_after_the_installation_was_removed() {
    let rig = jitcache_tests::Rig::new(jitcache_tests::Sandbox::new());
    let remove_and = |installed: &Version, line: &str| {
        let mut command = installed.cached(&rig, "sh");
        command.args(["-c", &format!("rm -r \"$0\" && {line}")]).arg(&installed.0);
        command.arg(jitcache_tests::product::jitcache()).finish()
    };
    // As after `cargo install`, the stub is in the user's own folder.
    let installed = Version::today().copy_to(&rig, "by cargo");
    _ = fs::remove_dir_all(installed.0.join("jitcache-preload"));
    let output = remove_and(&installed, "/bin/echo child").success();
    assert_eq!((&*output.stdout, &*output.stderr), ("child\n", ""));

    let installed = Version::today().copy_to(&rig, "installed");
    rig.jitcache(&["write-stub"]).arg(&installed.0).succeed();
    let output = remove_and(&installed, "\"$1\" doctor");
    assert!(output.stdout.contains("LD_PRELOAD names"), "{output}");
}

/// The process has not needed the library yet when that is replaced, damaged or removed.
#[test]
fn an_upgrade_under_a_running_process() {
    let (compiler, released) = (need!(Compiler::nvrtc()), need!(Version::released()));
    let rig = rig(&compiler);
    let installed = Version::today().copy_to(&rig, "installed");
    let start = |version: &Version| {
        let mut builder = Builder::start(&mut version.cached(&rig, compiler.program()));
        builder.enter(&rig.path("work"));
        builder
    };
    let replacements = [Some(fs::read(released.shim()).unwrap()), Some(b"damaged".to_vec()), None];
    let running = [(); 3].map(|()| start(&installed));
    let mut uncached = Builder::start(&mut rig.command(compiler.program()));
    for (number, (mut builder, replacement)) in running.into_iter().zip(replacements).enumerate() {
        fs::remove_file(installed.shim()).unwrap();
        replacement.inspect(|bytes| fs::write(installed.shim(), bytes).unwrap());
        let source = compiler.source("#include \"v.h\"", &format!("VALUE + {number}"));
        assert_eq!(builder.build(&source, "-I."), uncached.build(&source, "-I."));
        assert_eq!(builder.process.stderr(), "");
        let (_, compiled) = start(&released).counted(&rig, &source, "-I.");
        assert!(compiled, "the other version's library has stored an entry");
    }
}
