//! Intel's GPU driver in capture mode. Kernels are built and loaded, and cannot run.

use std::path::{Path, PathBuf};
use std::process::Command;

use jitcache_tests::level_zero::{ZEBIN, rig, spirv};
use jitcache_tests::{Rig, Run, Stall, Workload, images, need, toolchain};

/// `modules.c`, linked to Debian's loader.
fn modules() -> PathBuf {
    Workload::c("level_zero/modules.c").arg("-lze_loader").build()
}

fn input(kind: &str, path: &Path) -> String {
    format!("{kind}={}", path.display())
}

/// The steps of `modules.c`, where `NAME.cl` and `constants` stand for their SPIR-V.
fn steps(line: &str) -> Vec<String> {
    let step = |word: &str| match word.strip_suffix(".cl") {
        Some(name) => input("il", &spirv(name)),
        None if word == "constants" => {
            let assembler = toolchain::folder().join("opencl/bin/spirv-as");
            let module = Workload::new(assembler, "level_zero/constants.spvasm");
            input("il", &module.args(["--target-env", "spv1.0"]).build())
        }
        None => word.to_owned(),
    };
    line.split(' ').map(step).collect()
}

fn cached(rig: &Rig, line: &str) -> Command {
    let mut command = rig.cached(modules());
    command.args(steps(line));
    command
}

/// Uncached, cold and warm runs print the same, binaries included, and the last compiles nothing.
#[track_caller]
fn caches(rig: &Rig, line: &str) -> String {
    rig.caches(modules(), &steps(line).iter().map(String::as_str).collect::<Vec<_>>())
}

fn formats(rig: &Rig) -> Vec<String> {
    let entries = rig.jitcache(&["ls", "--json"]).succeed().json();
    let format = |entry: &serde_json::Value| entry["format"].as_str().unwrap().to_owned();
    let mut formats: Vec<_> = entries.as_array().unwrap().iter().map(format).collect();
    formats.dedup();
    formats
}

#[test]
fn a_second_run_compiles_nothing_in_each_format_and_with_each_loader() {
    let conda = need!(toolchain::part("sycl")).join("lib/libze_loader.so.1");
    let opening = Workload::c("level_zero/modules.c").arg(format!("-DLOADER={conda:?}")).build();
    let folder = conda.parent().unwrap();
    let linked = Workload::c("level_zero/modules.c").arg(&conda).library_folder(folder).build();
    let twice = ["counter.cl flags=-ze-take-global-address build kernels global=counter"; 2];
    for (program, format) in [
        (modules(), "opencl-executable"),
        (modules(), "zebin"),
        (opening, "opencl-executable"),
        (linked, "zebin"),
    ] {
        let mut rig = need!(rig());
        if format != "zebin" {
            ZEBIN.iter().for_each(|name| _ = rig.unset(name));
        }
        let output = rig.miss(rig.cached(&program).args(steps(&twice.join(" "))));
        assert_eq!(rig.hit(rig.cached(&program).args(steps(&twice.join(" ")))), output);
        assert_eq!(output.matches("kernel peek: 2 arguments, group 8").count(), 2, "{output}");
        assert_eq!(output.matches("global counter: 12 bytes at a new").count(), 2, "{output}");
        assert_eq!(formats(&rig), [format]);
    }
}

#[test]
fn whatever_changes_the_code_misses() {
    need!(toolchain::part("opencl"));
    let rig = need!(rig());
    let first = rig.miss(&mut cached(&rig, "constants 1=5 2=7 build"));
    for (line, setting) in [
        ("constants 1=5 2=7 flags=-ze-opt-disable build", None),
        ("constants 1=6 2=7 build", None),
        ("constants 1=5 2=100000000000007 build", None),
        ("constants 1=5 2=7 3=1 build", None),
        ("constants build", None),
        ("constants 1=5 2=7 build", Some(("IGC_ForceOCLSIMDWidth", "8"))),
        ("constants 1=5 2=7 build", Some(("ProductFamilyOverride", "skl"))),
    ] {
        let other = rig.miss(cached(&rig, line).envs(setting));
        assert_ne!(other, first, "{line} {setting:?}");
        assert_eq!(rig.hit(cached(&rig, line).envs(setting)), other);
    }
    rig.miss(cached(&rig, "constants 1=5 2=7 build").env("ZET_ENABLE_PROGRAM_DEBUGGING", "0"));
    // The driver has read this setting by the time that the program takes it back.
    let mut changed = cached(&rig, "set=IGC_ForceOCLSIMDWidth=8 constants 1=5 2=7 build");
    rig.miss(changed.env("IGC_ForceOCLSIMDWidth", "16"));

    // Order, repeats, bytes beyond a constant's size, and the choice of device change nothing.
    for line in ["constants 2=7 1=9 1=5 flags= build", "constants 1=ff05 2=7 build"] {
        assert_eq!(rig.hit(cached(&rig, line).env("ZE_AFFINITY_MASK", "0")), first);
    }
}

#[test]
fn the_build_log_is_kept_even_if_the_builder_did_not_ask_for_it() {
    let rig = need!(rig());
    let line = "warning.cl build library.cl flags=-library-compilation build";
    let uncached = rig.miss(rig.command(modules()).args(steps(line)));
    assert!(uncached.contains("spilled"), "{uncached}");
    rig.miss(&mut cached(&rig, &line.replace("build", "no-log build")));
    assert_eq!(rig.hit(&mut cached(&rig, line)), uncached);
}

#[test]
fn modules_link_statically_and_dynamically() {
    need!(toolchain::part("opencl"));
    let rig = need!(rig());
    let dynamic = "library.cl flags=-library-compilation build importer.cl build join kernels";
    let output = caches(&rig, dynamic);
    assert!(output.contains("imports 1") && output.contains("kernel triple"), "{output}");

    let output = caches(&rig, "importer.cl library.cl constants 1=5 link kernels");
    assert!(output.contains("kernel triple") && output.contains("kernel sum"), "{output}");
    for other in [
        "importer.cl library.cl constants 1=6 link",
        "importer.cl library.cl flags=-ze-opt-disable constants 1=5 link",
        "library.cl importer.cl constants 1=5 link",
    ] {
        rig.miss(&mut cached(&rig, other));
    }
}

#[test]
fn what_cannot_be_keyed_behaves_as_without_the_cache() {
    need!(toolchain::part("opencl"));
    let mut rig = need!(rig());
    let check = |rig: &Rig, line: &str, cause: &str| {
        let steps = steps(line);
        let (_, warm) = rig.compare(modules(), &steps.iter().map(|it| &**it).collect::<Vec<_>>());
        assert_eq!(warm.compiles(), 1, "{line}");
        let causes = rig.daemon.explanations();
        assert!(causes.lines().next().is_some_and(|it| it.contains(cause)), "{line}: {causes}");
    };
    check(&rig, "counter.cl unknown build", "unknown-extension");
    check(&rig, "constants 9=1 build", "unknown-constant");
    check(&rig, "importer.cl library.cl unknown link", "unknown-extension");
    check(&rig, "counter.cl counter.cl link", "level-zero/link");
    rig.set("RebuildPrecompiledKernels", "1");
    check(&rig, "constants 1=5 build", "always-rebuilds");
    assert!(formats(&rig).is_empty());
}

#[test]
fn a_binary_that_is_refused_or_recompiled_gives_way_to_the_real_build() {
    need!(toolchain::part("opencl"));
    let (rig, line) = (need!(rig()), "constants 1=5 2=7 build");
    let real = rig.miss(&mut cached(&rig, line));
    let (output, calls) = rig.observe(cached(&rig, line).env("COUNTER_REJECT", "create"));
    assert_eq!((calls.count("reject"), calls.compiles(), output.stdout.trim()), (1, 1, &*real));

    let other = need!(images::ocloc("skl", "zebin"));
    let (output, calls) = rig.observe(cached(&rig, line).env("COUNTER_SWAP_NATIVE", other));
    assert_eq!((calls.compiles(), output.stdout.trim()), (2, &*real));
    assert_eq!(rig.jitcache(&["stats", "--json"]).succeed().json()["rejected"], 2);
    assert_eq!(rig.hit(&mut cached(&rig, line)), real);
}

#[test]
fn a_second_process_waits_for_the_first() {
    let rig = need!(rig());
    let first = rig.stall(Stall::BeforeCompiling, &mut cached(&rig, "counter.cl build"));
    let mut second = rig.queue(&mut cached(&rig, "counter.cl build"));
    assert_eq!(first.resume().stdout, second.wait().success().stdout);
    assert_eq!(rig.take_calls().compiles(), 1);
}

#[test]
fn a_native_binary_is_cached_only_if_the_driver_compiles_it() {
    for format in ["zebin", "patchtokens"] {
        let rig = need!(rig());
        let line = |devices| Some(input("native", &images::ocloc(devices, format)?) + " build");
        let own = [need!(line("tgllp")), need!(line("tgllp")), need!(line("skl,tgllp"))].join(" ");
        assert_eq!(
            rig.hit(&mut cached(&rig, &own)),
            rig.hit(rig.command(modules()).args(steps(&own)))
        );
        assert!(formats(&rig).is_empty());
        assert!(rig.daemon.explanations().matches("already-native").count() <= 2);

        let output = caches(&rig, &(need!(line("skl")) + " kernels"));
        assert!(output.contains("recompiled") && output.contains("kernel shift"), "{output}");
    }
}

#[test]
fn level_zero_is_started_only_as_the_program_starts_it() {
    let rig = need!(rig());
    let starts = |command: &mut Command| {
        let mut calls = rig.observe(command).1.0;
        calls.retain(|call| call.starts_with("init"));
        calls
    };
    let uncached = starts(rig.command(modules()).args(steps("counter.cl build")));
    assert!(!uncached.is_empty());
    assert_eq!(starts(&mut cached(&rig, "counter.cl build")), uncached);
    let maps = rig.cached("cat").arg("/proc/self/maps").succeed().stdout;
    assert!(maps.contains("libjitcache") && !maps.contains("libze"), "{maps}");
}

#[test]
fn both_of_dpcpps_adapters_hit() {
    let prefix = need!(toolchain::part("sycl"));
    for (second, platform) in [("0", "Level-Zero: advance"), ("1", "Level-Zero V2: advance")] {
        let mut rig = need!(rig());
        let bundle = Workload::sycl(&prefix, "level_zero/bundle.cpp").build();
        rig.set("ONEAPI_DEVICE_SELECTOR", "level_zero:gpu");
        rig.set("SYCL_UR_USE_LEVEL_ZERO_V2", second);
        let output = rig.caches(bundle, &[spirv("counter").to_str().unwrap(), "advance"]);
        assert!(output.ends_with(platform), "{output}");
    }
}

#[test]
fn a_recording_is_replayed_for_another_compiler() {
    need!(toolchain::part("opencl"));
    let mut rig = need!(rig());
    let foreign = input("native", &need!(images::ocloc("skl", "zebin")));
    let line = format!(
        "constants 1=5 3=1 flags=-ze-opt-disable build {foreign} build \
         importer.cl flags= library.cl constants 2=7 link"
    );
    let recorded =
        rig.miss(rig.jitcache(&["run", "--record", "--"]).arg(modules()).args(steps(&line)));

    // A further library of the compiler's, where the driver would look for one.
    let update = rig.write("update/libigc-update.so", "new");
    rig.set("LD_LIBRARY_PATH", update.parent().unwrap());
    let (output, calls) = rig.observe(&mut rig.jitcache(&["prewarm", "--recorded", "--json"]));
    assert_eq!((calls.compiles(), output.json()["built"].as_u64()), (3, Some(3)), "{output}");
    assert_eq!(rig.hit(&mut cached(&rig, &line)), recorded);
}

/// This driver's compiler cannot read DPC++'s SPIR-V, so the counter gives it another module.
#[test]
fn prewarm_builds_under_the_key_that_dpcpp_asks_for() {
    let (prefix, mut rig) = (need!(toolchain::part("sycl")), need!(rig()));
    let program = Workload::sycl(&prefix, "level_zero/bundle.cpp").build();
    rig.set("ONEAPI_DEVICE_SELECTOR", "level_zero:gpu").set("COUNTER_SWAP_IL", spirv("counter"));
    rig.miss(rig.jitcache(&["prewarm", "--device", "level_zero"]).arg(&program));
    let (output, calls) = rig.observe(&mut rig.cached(&program));
    let causes = rig.daemon.explanations();
    assert_eq!((calls.compiles(), calls.count("load")), (0, 1), "{calls:?} {output} {causes}");
    assert!(output.stdout.contains("INVALID_KERNEL_NAME"), "{output}");
}
