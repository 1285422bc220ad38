//! Programs that were written against the release compile and run against today's product.

use std::path::PathBuf;

use jitcache_tests::images::sycl_app;
use jitcache_tests::opencl::Runtime;
use jitcache_tests::released::{self, Version};
use jitcache_tests::{Rig, Run, need, product};
use serde_json::Value;

#[test]
fn in_c() {
    let (runtime, example) = (need!(Runtime::intel()), need!(released::source("examples/embed")));
    let program = runtime
        .workload(example.join("embed.c"))
        .depends_on(product::checkout().join("runtime-shim/shim/include/jitcache.h"))
        .arg("-I")
        .arg(product::checkout().join("runtime-shim/shim/include"))
        .library_folder(&Version::today().0)
        .args(["-lOpenCL", "-ljitcache"])
        .build();
    let rig = runtime.rig();
    assert_eq!(rig.miss(&mut rig.command(&program)), "miss: 42");
    assert_eq!(rig.hit(&mut rig.command(&program)), "hit: 42");
}

/// Compiles with the libraries that cargo has built for today's examples.
fn compile(rig: &Rig, example: &str) -> Option<PathBuf> {
    let (source, program) = (released::source(example)?, rig.path("program"));
    let mut cargo = product::cargo_build();
    let built = cargo.args(["--example", "embed", "--message-format", "json"]).succeed().stdout;
    let mut rustc = std::process::Command::new("rustc");
    rustc.args(["--edition", "2024", "-o"]).args([&program, &source]);
    for line in built.lines() {
        let artifact: Value = serde_json::from_str(line).unwrap();
        let name = artifact["target"]["name"].as_str().unwrap_or_default();
        let mut files = artifact["filenames"].as_array().into_iter().flatten();
        let Some(library) = files.find_map(|it| it.as_str().filter(|it| it.ends_with(".rlib")))
        else {
            continue;
        };
        rustc.arg("-L").arg(PathBuf::from(library).parent().unwrap());
        // Build scripts have a `libloading` of their own.
        let is_ours = artifact["profile"]["opt_level"] != "0" || name.starts_with("jitcache_");
        if is_ours
            && ["jitcache_", "opencl_sys", "libloading"].iter().any(|it| name.starts_with(it))
        {
            rustc.arg("--extern").arg(format!("{name}={library}"));
        }
    }
    rustc.succeed();
    Some(program)
}

#[test]
fn in_rust() {
    let runtime = need!(Runtime::intel());
    let mut rig = runtime.rig();
    rig.set("LD_LIBRARY_PATH", runtime.prefix.unwrap().join("lib"));
    let embed = need!(compile(&rig, "examples/embed/embed.rs"));
    assert_eq!(rig.miss(&mut rig.command(&embed)), "miss: the kernel is loaded");
    assert_eq!(rig.hit(&mut rig.command(&embed)), "hit: the kernel is loaded");

    let sycl_runtime = need!(compile(&rig, "runtime-shim/programs/examples/runtime.rs"));
    let app = need!(sycl_app(&[], &[]));
    let cold = rig.miss(rig.command(&sycl_runtime).arg(&app));
    assert!(cold.starts_with("first context: compiled, in_context[1] = 105, in_image = 42"));
    assert_eq!(rig.hit(rig.command(&sycl_runtime).arg(&app)), cold.replace("compiled", "cached"));
}
