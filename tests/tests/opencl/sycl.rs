//! Unmodified DPC++ programs on Intel's CPU runtime.

use std::fs;
use std::path::PathBuf;

use jitcache_tests::opencl::Runtime;
use jitcache_tests::{Rig, Run, Workload, need};

/// A rig, and a workload linked with `flags`. Every variant holds the same device code.
fn set_up(name: &str, flags: &[&str]) -> Option<(Rig, PathBuf)> {
    let runtime = Runtime::intel()?;
    let prefix = runtime.prefix.as_ref()?;
    let compile = ["-c", "-O1", "-Wno-unused-command-line-argument"];
    let object =
        Workload::sycl(prefix, format!("sycl/{name}.cpp")).args(compile).named("app.o").build();
    Some((runtime.rig(), Workload::sycl(prefix, object).arg("-Wno-deprecated").args(flags).build()))
}

#[test]
fn device_global_in_an_allocation() {
    let (rig, app) = need!(set_up("globals", &[]));
    assert_eq!(rig.caches(app, &["global", "16"]), "1 17 17");
}

#[test]
fn device_global_with_image_scope() {
    let (rig, app) = need!(set_up("globals", &[]));
    assert_eq!(rig.caches(&app, &["image-global", "16"]), "1 17 17");
    // The first number shows that no state came from the run that stored the entry.
    assert_eq!(rig.hit(rig.cached(&app).args(["image-global", "30"])), "1 31 31");
}

#[test]
fn specialization_constants() {
    let (rig, app) = need!(set_up("features", &[]));
    let cases = [("0", "70"), ("2", "20"), ("3", "30")];
    for (value, result) in cases {
        assert_eq!(rig.caches(&app, &["constant", value]), result);
    }
    for (value, result) in cases {
        assert_eq!(rig.hit(rig.cached(&app).args(["constant", value])), result);
    }
}

#[test]
fn bundle_compile_and_link() {
    let (rig, app) = need!(set_up("features", &[]));
    let (_, calls) = rig.observe(rig.command(&app).arg("bundle"));
    assert_eq!((calls.count("compile"), calls.count("link")), (1, 1));
    assert_eq!(rig.caches(app, &["bundle", "16"]), "32");
}

#[test]
fn device_libraries_linked_at_run_time() {
    let (rig, app) = need!(set_up("features", &["-fsycl-device-lib-jit-link"]));
    let (_, calls) = rig.observe(rig.command(&app).args(["library", "16"]));
    assert!(calls.count("compile") > 1 && calls.count("link") == 1, "{calls:?}");
    assert_eq!(rig.caches(&app, &["library", "16"]), "7");
    let (rig, app) = need!(set_up("globals", &["-fsycl-device-lib-jit-link"]));
    assert_eq!(rig.caches(&app, &["image-global", "16"]), "1 17 17");
}

#[test]
fn compressed_images() {
    let (rig, app) = need!(set_up("globals", &["--offload-compress"]));
    let zstd_magic = [0x28, 0xb5, 0x2f, 0xfd];
    assert!(fs::read(&app).unwrap().windows(4).any(|bytes| bytes == zstd_magic));
    assert_eq!(rig.caches(app, &["global", "16"]), "1 17 17");
}

#[test]
fn hits_survive_a_restart() {
    let (mut rig, app) = need!(set_up("features", &[]));
    rig.miss(rig.cached(&app).arg("plain"));
    rig.daemon.restart();
    assert_eq!(rig.hit(rig.cached(&app).arg("plain")), "1");
    rig.daemon.kill();
    rig.daemon.restart();
    assert_eq!(rig.hit(rig.cached(&app).arg("plain")), "1");
}

#[test]
fn each_option_and_setting_has_its_own_entry() {
    let (rig, app) = need!(set_up("features", &[]));
    let (_, with_option) = need!(set_up("features", &["-Xsycl-target-backend", "-cl-mad-enable"]));
    let cases = [
        (&app, None),
        (&with_option, None),
        (&with_option, Some(("SYCL_PROGRAM_COMPILE_OPTIONS", "-cl-no-signed-zeros"))),
        (&with_option, Some(("SYCL_PROGRAM_APPEND_COMPILE_OPTIONS", "-cl-no-signed-zeros"))),
        (&app, Some(("SYCL_PROGRAM_LINK_OPTIONS", "-cl-finite-math-only"))),
        (&app, Some(("SYCL_PROGRAM_APPEND_LINK_OPTIONS", "-cl-denorms-are-zero"))),
        (&app, Some(("CL_CONFIG_CPU_VECTORIZER_MODE", "4"))),
        (&app, Some(("CL_CONFIG_CPU_TARGET_ARCH", "corei7"))),
    ];
    for (index, (program, variable)) in cases.into_iter().enumerate() {
        assert_eq!(rig.miss(rig.cached(program).arg("plain").envs(variable)), "1");
        assert_eq!(rig.daemon.stats().entries, index as u64 + 1);
    }
    for (program, variable) in cases {
        assert_eq!(rig.hit(rig.cached(program).arg("plain").envs(variable)), "1");
    }
}

#[test]
fn another_name_folder_and_unrelated_variable_still_hit() {
    let (rig, app) = need!(set_up("features", &[]));
    rig.miss(rig.cached(&app).arg("plain"));
    let renamed = rig.path("home/renamed");
    rig.command("cp").args([&app, &renamed]).succeed();
    let mut command = rig.cached(renamed);
    command.arg("plain").current_dir(rig.path("home")).env("OMPI_COMM_WORLD_RANK", "3");
    assert_eq!(rig.hit(&mut command), "1");
}

#[test]
fn sixteen_cold_processes_compile_once() {
    let (rig, app) = need!(set_up("globals", &[]));
    let ranks: Vec<_> =
        (0..16).map(|_| rig.cached(&app).args(["image-global", "4"]).start()).collect();
    for mut rank in ranks {
        assert_eq!(rank.wait().success().stdout, "1 5 5\n");
    }
    assert_eq!(rig.take_calls().compiles(), 1);
}
