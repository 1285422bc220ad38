//! Other people's programs and test suites, unmodified.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use jitcache_tests::opencl::Runtime;
use jitcache_tests::{
    Calls, DEADLINE, Output, Rig, Run, need, on_each_runtime, product, source, toolchain,
};

on_each_runtime!(
    #[ignore = "long suite"]
    piglit,
    #[ignore = "long suite"]
    clblast,
    #[ignore = "long suite"]
    hashcat,
    #[ignore = "long suite"]
    pyopencl,
);

/// A rig in which the system's programs use this runtime's loader and C++ library.
fn rig(runtime: &Runtime) -> Rig {
    let mut rig = runtime.rig();
    rig.unset("POCL_KERNEL_CACHE");
    if let Some(prefix) = &runtime.prefix {
        rig.set("LD_LIBRARY_PATH", prefix.join("lib"));
    }
    rig
}

/// Runs with a new home folder, so the driver's and the application's own caches are empty.
#[track_caller]
fn afresh(rig: &Rig, command: &mut Command) -> (Output, Calls) {
    let home = tempfile::tempdir_in(rig.root()).unwrap();
    for name in ["HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"] {
        command.env(name, home.path());
    }
    rig.take_calls();
    (command.start().wait_within(6 * DEADLINE).success(), rig.take_calls())
}

/// The outputs of a run that compiles, and of a second that must not.
#[track_caller]
fn cold_and_warm(rig: &Rig, command: impl Fn() -> Command) -> [String; 2] {
    let (cold, cold_calls) = afresh(rig, &mut command());
    let (warm, warm_calls) = afresh(rig, &mut command());
    assert!(cold_calls.compiles() > 0, "{cold}");
    assert_eq!(warm_calls.compiles(), 0, "{warm_calls:?}\n{}", rig.daemon.explanations());
    println!("{} compiles cold, none warm", cold_calls.compiles());
    [cold.stdout, warm.stdout]
}

/// Runs a command of `jitcache run` once more, as an audit. Returns its output.
#[track_caller]
fn audited(rig: &Rig, cached: Command) -> Output {
    let summary = rig.path("audit.json");
    let mut command = rig.jitcache(&["run", "--audit", "--summary-file"]);
    command.arg(&summary).args(cached.get_args().skip(1));
    command.envs(cached.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let (output, calls) = afresh(rig, &mut command);
    let summary: serde_json::Value = serde_json::from_slice(&fs::read(summary).unwrap()).unwrap();
    let [audits, mismatches, unjudged] =
        ["audits", "mismatches", "unjudged"].map(|field| summary[field].as_u64().expect(field));
    println!("{audits} audits, {mismatches} mismatches, {unjudged} unjudged");
    assert!(audits > 0 && mismatches == 0, "{summary}\n{}", rig.daemon.explanations());
    assert!(calls.compiles() as u64 >= audits, "an audit needs a real compile: {calls:?}");
    output
}

fn piglit(runtime: &Runtime) {
    let piglit = need!(toolchain::file("/usr/bin/piglit", "applications"));
    let rig = rig(runtime);
    let suite = |mut command: Command| {
        command.args(["run", "cl", "-c", "-j2", "--timeout", "200", "-l", "dummy", "-o"]);
        // It exits with a command still queued, at which Intel's runtime crashes now and then.
        command.args(["-x", "^custom@buffer flags"]);
        command.args(["-t", "^api@.*(program|kernel)", "-t", "^custom@", "-t", "^program@build@"]);
        command.arg("results").env("PIGLIT_COMPRESSION", "none");
        command
    };
    let verdicts = || {
        let report = fs::read(rig.path("work/results/results.json")).unwrap();
        let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
        let mut verdicts = BTreeMap::new();
        for (name, test) in report["tests"].as_object().unwrap() {
            verdicts.insert(name.clone(), test["result"].clone());
            let parts = test["subtests"].as_object().into_iter().flatten();
            for (part, verdict) in parts.filter(|(part, _)| *part != "__type__") {
                verdicts.insert(format!("{name}@{part}"), verdict.clone());
            }
        }
        verdicts
    };
    let run = |command| {
        let calls = afresh(&rig, &mut suite(command)).1;
        (verdicts(), calls.compiles())
    };
    let (expected, real) = run(rig.command(&piglit));
    let passes = expected.values().filter(|verdict| *verdict == "pass").count();
    assert!(passes >= 35, "{expected:#?}");
    let (cold, warm) = (run(rig.cached(&piglit)), run(rig.cached(&piglit)));
    for (name, verdict) in &expected {
        assert_eq!((&cold.0[name], &warm.0[name]), (verdict, verdict), "{name}, cold and warm");
    }
    println!("{passes} of {} pass; {real} compiles uncached, {} warm", expected.len(), warm.1);
    // Many of these tests make builds fail, and those reach the driver every time.
    assert!(warm.1 < real / 2, "{}", rig.daemon.explanations());
    audited(&rig, suite(rig.cached(&piglit)));
    assert_eq!(verdicts(), expected);
}

#[test]
#[ignore = "long suite"]
fn piglit_on_the_systems_pocl() {
    piglit(&need!(Runtime::system_pocl()));
}

fn clblast(runtime: &Runtime) {
    let test = need!(toolchain::file("/usr/bin/clblast_test_xaxpy", "applications"));
    let rig = rig(runtime);
    let [cold, warm] = cold_and_warm(&rig, || rig.cached(&test));
    for output in [cold, warm, audited(&rig, rig.cached(&test)).stdout] {
        assert!(
            output.contains("36 test(s) passed") && output.contains(" 0 test(s) failed"),
            "{output}"
        );
    }
}

fn hashcat(runtime: &Runtime) {
    let hashcat = need!(toolchain::file("/usr/bin/hashcat", "applications"));
    let rig = rig(runtime);
    let benchmark = || {
        let mut command = rig.cached(&hashcat);
        command.args(["-b", "-m", "0", "-D", "1", "-n", "8", "-u", "64", "--force", "--quiet"]);
        command.args(["--hwmon-disable", "--logfile-disable"]);
        command.args(["--backend-ignore-cuda", "--backend-ignore-hip"]);
        command
    };
    // It tests its kernels on a known hash before it measures them.
    for output in cold_and_warm(&rig, benchmark) {
        assert!(output.contains("H/s") && !output.contains("self-test failed"), "{output}");
    }
}

fn python(rig: &Rig, environment: &str, script: &str, expected: &str) {
    let python = toolchain::folder().join(environment).join("bin/python");
    let command = || {
        let mut command = rig.cached(&python);
        command.arg(source(script));
        command
    };
    assert_eq!(cold_and_warm(rig, command), [expected; 2]);
    assert_eq!(audited(rig, command()).stdout, expected);
}

fn pyopencl(runtime: &Runtime) {
    need!(toolchain::file(toolchain::folder().join("pyopencl/.pins"), "applications"));
    python(&rig(runtime), "pyopencl", "python/pyopencl_arrays.py", "10000 4950\n25 2.0\n");
}

#[test]
#[ignore = "long suite"]
fn dpnp_on_the_newest_runtime() {
    let libraries = toolchain::folder().join("dpnp/lib");
    let driver = need!(toolchain::file(libraries.join("libintelocl.so"), "dpnp"));
    let mut rig = Runtime { driver, ..need!(Runtime::pocl()) }.rig();
    rig.set("LD_LIBRARY_PATH", libraries);
    // This is the Khronos loader, which has other variables.
    let counter = need!(Runtime::pocl()).counter();
    rig.set("OCL_ICD_FILENAMES", counter).set("OCL_ICD_VENDORS", "/nonexistent");
    python(&rig, "dpnp", "python/dpnp_arrays.py", "10000 4950 -99\n9\n");
}

/// The demo itself compares the results of its runs. Its times are for people to read.
#[test]
#[ignore = "long suite"]
fn the_demos() {
    for (example, runtime) in [("opencl", Runtime::pocl()), ("sycl", Runtime::intel())] {
        need!(runtime);
        let sandbox = jitcache_tests::Sandbox::new();
        let mut demo = sandbox.command(product::checkout().join("examples/demo.sh"));
        demo.arg(example).arg(product::jitcache().parent().unwrap());
        demo.env("JITCACHE_TOOLCHAIN", toolchain::folder()).env_remove("POCL_KERNEL_CACHE");
        let output = demo.start().wait_within(4 * DEADLINE).success();
        println!("{}", output.stdout);
        assert!(output.stdout.contains("times faster than the cold one"), "{output}");
    }
}
