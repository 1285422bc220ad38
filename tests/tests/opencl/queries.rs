//! After a hit, every OpenCL call answers as it does after a real build.

use jitcache_tests::opencl::{Runtime, spirv_with_constant};
use jitcache_tests::{Run, need, on_each_runtime};

on_each_runtime!(
    build,
    compile_and_link;
    rebuild,
    lifetimes,
    specialization_constants,
    sub_devices,
    source_in_pieces,
    second_thoughts,
    failed_builds,
    bad_calls,
    callbacks,
    own_binaries,
    embedded_headers,
    late_constant
);

#[track_caller]
fn cached(runtime: &Runtime, arguments: &[&str]) -> String {
    runtime.rig().caches(runtime.program("queries"), arguments)
}

/// For scenarios with calls that must reach the driver every time. Returns how many did when warm.
#[track_caller]
fn warm_compiles(runtime: &Runtime, scenario: &str) -> usize {
    runtime.rig().compare(runtime.program("queries"), &[scenario]).1.compiles()
}

/// The numbers that the kernels computed.
fn results(output: &str) -> Vec<u32> {
    let lines =
        output.lines().filter(|line| line.starts_with("result") || line.starts_with("run_"));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

fn build(runtime: &Runtime) {
    let output = cached(runtime, &["build"]);
    assert_eq!(results(&output), [5, 41]);
    assert!(output.contains("CL_PROGRAM_BUILD_LOG: marked 1") && output.contains("\"scratch\""));
}

fn source_in_pieces(runtime: &Runtime) {
    assert_eq!(results(&cached(runtime, &["pieces"])), [1, 12]);
}

fn rebuild(runtime: &Runtime) {
    let (output, warm) = runtime.rig().compare(runtime.program("queries"), &["rebuild"]);
    assert_eq!(results(&output), [1, 2]);
    assert_eq!(warm.compiles(), 0, "{warm:?}");
}

/// Intel's runtime ignores the options of a build that follows a compile. That must not reach a
/// program that is simply built with them.
fn second_thoughts(runtime: &Runtime) {
    let (rig, queries) = (runtime.rig(), runtime.program("queries"));
    assert_eq!(results(&rig.compare(&queries, &["second_thoughts"]).0)[1..], [4, 5]);
    assert_eq!(results(&rig.cached(queries).arg("rebuild").succeed().stdout), [1, 2]);
}

fn failed_builds(runtime: &Runtime) {
    // Two builds, a compile and a link fail.
    assert_eq!(warm_compiles(runtime, "failure"), 4);
}

fn bad_calls(runtime: &Runtime) {
    // The five malformed calls are the driver's to refuse, and an object that is asked for a kernel
    // is compiled for the driver to refuse that too.
    assert!(warm_compiles(runtime, "bad_calls") <= 6);
}

fn callbacks(runtime: &Runtime) {
    let output = cached(runtime, &["notify"]);
    assert!(output.contains("call 3: ours 1, status 0"), "{output}");
}

fn lifetimes(runtime: &Runtime) {
    assert_eq!(results(&cached(runtime, &["lifetime"])), [41]);
}

fn own_binaries(runtime: &Runtime) {
    assert_eq!(results(&cached(runtime, &["own_binary"])), [9]);
    let (output, warm) = runtime.rig().compare(runtime.program("queries"), &["own_object"]);
    assert_eq!((results(&output), warm.count("compile")), (vec![1, 2], 0));
}

fn compile_and_link(runtime: &Runtime) {
    assert_eq!(results(&cached(runtime, &["compile_and_link"])), [1, 2]);
}

fn embedded_headers(runtime: &Runtime) {
    assert_eq!(results(&cached(runtime, &["embedded_headers"])), [1, 2]);
}

#[test]
fn program_variables() {
    assert_eq!(results(&cached(&need!(Runtime::intel()), &["program_variables"])), [11, 12, 11]);
}

#[test]
fn program_variables_are_left_to_pocl() {
    let runtime = need!(Runtime::recent_pocl());
    let rig = runtime.rig();
    assert_eq!(
        results(&rig.compare(runtime.program("queries"), &["program_variables"]).0),
        [11, 12, 11]
    );
    assert_eq!(rig.daemon.stats().counters.unwrap().bypasses["global-variables"], 4);
}

fn specialization_constants(runtime: &Runtime) {
    let module = need!(spirv_with_constant());
    assert_eq!(results(&cached(runtime, &["specialization", &module])), [7, 8, 9]);
}

/// What a driver makes of a constant that came too late must not reach those who set it in time.
fn late_constant(runtime: &Runtime) {
    let (rig, module) = (runtime.rig(), need!(spirv_with_constant()));
    rig.cached(runtime.program("queries")).args(["late_constant", &module]).succeed();
    let timely = rig.cached(runtime.program("compute")).args(["-c", "8", &module]).succeed();
    assert_eq!(timely.stdout, "8\n");
}

fn sub_devices(runtime: &Runtime) {
    let (output, warm) = runtime.rig().compare(runtime.program("queries"), &["sub_devices"]);
    assert_eq!((results(&output), warm.count("load") > 0), (vec![41, 41, 2], true));
}

#[test]
#[ignore = "long suite"]
fn several_devices() {
    let runtime = need!(Runtime::pocl());
    for (scenario, expected) in [("build", [5, 5, 41, 41]), ("compile_and_link", [1, 1, 2, 2])] {
        let mut rig = runtime.rig();
        rig.set("POCL_DEVICES", "basic pthread");
        assert_eq!(results(&rig.caches(runtime.program("queries"), &[scenario])), expected);
    }
}

#[test]
fn some_devices() {
    let runtime = need!(Runtime::recent_pocl());
    let mut rig = runtime.rig();
    rig.set("POCL_DEVICES", "basic pthread");
    assert_eq!(results(&rig.caches(runtime.program("queries"), &["some_devices"])), [3]);
}

/// PoCL 3.1 lists all of a program's devices, but the binaries of those that the build named, in
/// that order.
#[test]
fn no_device_gets_the_binary_of_another() {
    let runtime = need!(Runtime::system_pocl());
    for (scenario, devices) in
        [("some_devices", "basic basic pthread"), ("devices_reversed", "basic pthread")]
    {
        let mut rig = runtime.rig();
        rig.set("POCL_DEVICES", devices);
        assert_eq!(results(&rig.compare(runtime.program("queries"), &[scenario]).0), [3]);
        let misses = rig.daemon.explanations();
        assert!(!misses.contains("rejected"), "{scenario}: {misses}");
    }
}
