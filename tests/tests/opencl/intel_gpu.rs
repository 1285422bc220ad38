//! The OpenCL device of Intel's GPU driver, in capture mode.

use std::path::PathBuf;

use jitcache_tests::level_zero::opencl_rig;
use jitcache_tests::{Rig, Run, images, need};

/// The rig, and `opencl.c`.
fn opencl() -> Option<(Rig, PathBuf)> {
    let (rig, runtime) = opencl_rig()?;
    let program = runtime.workload("level_zero/opencl.c").depends_on("opencl/host.h");
    Some((rig, program.arg("-lOpenCL").build()))
}

#[test]
fn a_source_hits_and_is_stored_as_zebin() {
    let (rig, program) = need!(opencl());
    let output = rig.caches(program, &["kernel void value(global int *out) { *out = 5; }"]);
    assert!(output.contains("kernel value"), "{output}");
    assert_eq!(rig.jitcache(&["ls", "--json"]).succeed().json()[0]["format"], "zebin");
}

#[test]
fn an_edited_header_is_never_served_stale() {
    let (rig, program) = need!(opencl());
    let source = "#include \"value.h\"\nkernel void value(global int *out) { *out = VALUE; }";
    let arguments = [source.to_owned(), format!("-I{}", rig.path("include").display())];
    // The two values, as the bytes of an instruction.
    for (value, code) in [("0x12345678", "78563412"), ("0x1234abcd", "cdab3412")] {
        rig.write("include/value.h", format!("#define VALUE {value}\n"));
        for _ in 0..2 {
            assert!(rig.cached(&program).args(&arguments).succeed().stdout.contains(code));
        }
    }
}

#[test]
fn a_native_binary_is_cached_only_if_the_driver_compiles_it() {
    let (rig, program) = need!(opencl());
    for (devices, format) in [("tgllp", "zebin"), ("skl,tgllp", "patchtokens")] {
        rig.hit(rig.cached(&program).arg(need!(images::ocloc(devices, format))));
    }
    assert_eq!(rig.daemon.stats().entries, 0);
    for (hits, format) in [(1, "zebin"), (2, "patchtokens")] {
        let foreign = need!(images::ocloc("skl", format));
        let uncached = rig.command(&program).arg(&foreign).succeed().stdout;
        assert!(uncached.contains("recompiled"), "{uncached}");
        for _ in 0..2 {
            assert_eq!(rig.cached(&program).arg(&foreign).succeed().stdout, uncached);
        }
        assert_eq!(rig.jitcache(&["stats", "--json"]).succeed().json()["hits"], hits);
    }
}

#[test]
fn a_driver_that_rebuilds_every_binary_is_given_none() {
    let (mut rig, program) = need!(opencl());
    rig.set("RebuildPrecompiledKernels", "1");
    rig.miss(rig.cached(&program).arg("kernel void nothing() {}"));
    assert!(rig.daemon.explanations().contains("always-rebuilds"));
}
