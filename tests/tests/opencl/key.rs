//! What gives an OpenCL build an entry of its own, and what does not.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Rig, Run, need, on_each_runtime};

on_each_runtime!(circumstances_do_not_count; options, modes);

fn compute(runtime: &Runtime, rig: &Rig, flags: &[&str]) -> Command {
    let mut command = rig.cached(runtime.program("compute"));
    command.args(flags).arg("#ifndef N\n#define N 1\n#endif\n".to_owned() + &kernel("N"));
    command
}

fn options(runtime: &Runtime) {
    let rig = runtime.rig();
    let cases: [(&[&str], &str); 4] = [
        (&["-o", "-DN=2 -DN=3"], "3"),
        (&["-o", "-DN=3 -DN=2"], "2"),
        (&["-l", ""], "1"),
        (&["-l", "", "-o", "-DN=4"], "4"),
    ];
    for (flags, result) in cases {
        assert_eq!(rig.miss(&mut compute(runtime, &rig, flags)), result);
    }
    for (flags, result) in cases {
        assert_eq!(rig.hit(&mut compute(runtime, &rig, flags)), result);
    }
}

/// A container or another node has other folders and variables, and no cache of the driver's.
fn circumstances_do_not_count(runtime: &Runtime) {
    let mut rig = runtime.rig();
    rig.unset("POCL_KERNEL_CACHE");
    rig.miss(&mut compute(runtime, &rig, &[]));
    rig.daemon.kill();
    rig.daemon.restart();
    let elsewhere = rig.path("elsewhere");
    fs::create_dir(&elsewhere).unwrap();
    for name in ["HOME", "TMPDIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "SLURM_PROCID"] {
        rig.set(name, &elsewhere);
    }
    assert_eq!(rig.hit(compute(runtime, &rig, &[]).current_dir(&elsewhere)), "1");
}

fn modes(runtime: &Runtime) {
    let rig = runtime.rig();
    let normal = || compute(runtime, &rig, &[]);
    rig.miss(normal().env("JITCACHE_MODE", "read-only"));
    rig.miss(normal().env("JITCACHE_DISABLE", "1"));
    assert_eq!(rig.daemon.stats().entries, 0);
    rig.miss(normal().env("JITCACHE_MODE", "rebuild"));
    assert_eq!(rig.hit(normal().env("JITCACHE_MODE", "read-only")), "1");
    rig.miss(normal().env("JITCACHE_DISABLE", "1"));
    rig.miss(normal().env("JITCACHE_SKIP", "cuda/load, opencl/build"));
    rig.miss(normal().env("JITCACHE_SKIP", "opencl"));
    assert_eq!(rig.hit(normal().env("JITCACHE_SKIP", "opencl/link,open")), "1");
    let stores = rig.daemon.stats().counters.unwrap().stores;
    rig.miss(normal().env("JITCACHE_MODE", "rebuild"));
    assert_eq!(rig.hit(&mut normal()), "1");
    let stats = rig.daemon.stats();
    assert_eq!((stats.entries, stats.counters.unwrap().stores > stores), (1, true));
}

#[test]
fn link_options() {
    let runtime = need!(Runtime::intel());
    let rig = runtime.rig();
    for (options, compiles) in
        [("", 2), ("-cl-denorms-are-zero", 1), ("", 0), ("-cl-denorms-are-zero", 0)]
    {
        let (output, calls) = rig.observe(&mut compute(&runtime, &rig, &["-l", options]));
        assert_eq!((&*output.stdout, calls.compiles()), ("1\n", compiles), "{options}");
    }
}

#[test]
fn another_device() {
    let (pocl, intel) = (need!(Runtime::pocl()), need!(Runtime::intel()));
    let mut rig = pocl.rig();
    rig.set("POCL_DEVICES", "basic pthread pthread");
    let on = |device| compute(&pocl, &rig, &["-d", device]);
    let on_intel = || {
        let mut command = compute(&intel, &rig, &[]);
        command.env("COUNTER_DRIVER", &intel.driver);
        command
    };
    for mut command in [on("0"), on("1"), on_intel()] {
        assert_eq!(rig.miss(&mut command), "1");
    }
    // The last two of PoCL's are alike.
    for mut command in [on("0"), on("1"), on("2"), on_intel()] {
        assert_eq!(rig.hit(&mut command), "1");
    }
}

#[test]
fn pocl_variables() {
    let runtime = need!(Runtime::pocl());
    let rig = runtime.rig();
    let with = |name, value| {
        let mut command = compute(&runtime, &rig, &[]);
        command.env(name, value);
        command
    };
    assert_eq!(rig.miss(&mut compute(&runtime, &rig, &[])), "1");
    assert_eq!(rig.miss(&mut with("POCL_EXTRA_BUILD_FLAGS", "-DN=2")), "2");
    assert_eq!(rig.hit(&mut with("POCL_EXTRA_BUILD_FLAGS", "-DN=2")), "2");
    assert_eq!(rig.hit(&mut with("POCL_DEBUG", "err")), "1");
}

fn append(file: &Path, bytes: &[u8]) {
    File::options().append(true).open(file).unwrap().write_all(bytes).unwrap();
}

/// The driver's version string is the same throughout.
#[test]
fn another_compiler_build() {
    let runtime = need!(Runtime::intel());
    let mut rig = runtime.rig();
    rig.miss(&mut compute(&runtime, &rig, &[]));

    let (original, copy) = (runtime.driver.parent().unwrap(), rig.path("lib/driver"));
    fs::create_dir(rig.path("lib")).unwrap();
    rig.command("cp").arg("-R").args([original, &copy]).succeed();
    rig.set("COUNTER_DRIVER", copy.join(runtime.driver.file_name().unwrap()));
    rig.set("LD_LIBRARY_PATH", original.parent().unwrap());
    for library in fs::read_dir(original.parent().unwrap()).unwrap().map(Result::unwrap) {
        std::os::unix::fs::symlink(library.path(), rig.path("lib").join(library.file_name()))
            .unwrap();
    }
    rig.hit(&mut compute(&runtime, &rig, &[]));

    for (file, bytes) in [
        ("libintelocl.so", &b"\0"[..]),
        ("libcommon_clang.so", b"\0"),
        ("cllibrary.rtl", b"\0\0\0\0"),
        ("cl.cfg", b"\nCL_CONFIG_CPU_VECTORIZER_MODE = 4\n"),
    ] {
        append(&copy.join(file), bytes);
        assert_eq!(rig.miss(&mut compute(&runtime, &rig, &[])), "1", "{file}");
    }
    rig.hit(&mut compute(&runtime, &rig, &[]));
}
