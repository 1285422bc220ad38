//! `jitcache prewarm FILE`, on programs that `icpx` built.

mod level_zero;
mod recorded;

use std::fs;
use std::path::Path;
use std::process::Command;

use jitcache_tests::images::{
    APP_OUTPUT, SPLIT, fat_sycl_app, importing_sycl_app, site_packages, sycl_app,
};
use jitcache_tests::opencl::Runtime;
use jitcache_tests::{Output, Process, Rig, Run, Signal, Workload, files_under, need, toolchain};
use rustix::process::{Pid, kill_process};
use serde_json::json;

fn prewarm(rig: &Rig, flags: &[&str], file: &Path) -> Command {
    let mut command = rig.jitcache(&["prewarm", "--device", "opencl:cpu"]);
    command.args(flags).arg(file);
    command
}

/// How many were built, already cached, skipped and failed.
fn counts(output: &Output) -> [u64; 4] {
    let report = output.json();
    ["built", "cached", "skipped", "failed"].map(|name| report[name].as_u64().unwrap())
}

fn assert_first_run_is_warm(rig: &Rig, app: &Path, images: u64) {
    let (output, calls) = rig.observe(&mut prewarm(rig, &["--json"], app));
    assert_eq!(counts(&output), [images, 0, 0, 0], "{output}");
    assert!(calls.compiles() as u64 >= images, "{calls:?}");
    assert_eq!(rig.hit(&mut rig.cached(app)), APP_OUTPUT.trim());
    let (output, calls) = rig.observe(&mut prewarm(rig, &["--json"], app));
    assert_eq!((counts(&output), calls.compiles()), ([0, images, 0, 0], 0), "{output}");
}

fn intel() -> Option<Rig> {
    Some(Runtime::intel()?.rig())
}

#[test]
fn the_first_run_of_a_plain_build_compiles_nothing() {
    assert_first_run_is_warm(&need!(intel()), &need!(sycl_app(&[], &[])), 1);
}

#[test]
fn the_first_run_of_a_split_build_compiles_nothing() {
    assert_first_run_is_warm(&need!(intel()), &need!(sycl_app(&[], &[SPLIT])), 3);
}

#[test]
fn the_first_run_of_a_compressed_build_compiles_nothing() {
    assert_first_run_is_warm(&need!(intel()), &need!(sycl_app(&[], &["--offload-compress"])), 1);
}

#[test]
fn the_first_run_of_a_build_that_links_its_images_compiles_nothing() {
    assert_first_run_is_warm(&need!(intel()), &need!(importing_sycl_app()), 2);
}

#[test]
fn the_runtimes_variables_count() {
    let (mut rig, app) = (need!(intel()), need!(sycl_app(&["-O0"], &[])));
    rig.set("SYCL_PROGRAM_APPEND_COMPILE_OPTIONS", "-DA").set("SYCL_PROGRAM_LINK_OPTIONS", "-DB");
    assert_first_run_is_warm(&rig, &app, 1);
}

/// Its OpenCL loader is found through the library's `RPATH`, and needs more from that folder.
#[test]
fn a_library_of_dpnp_is_built_for_the_newest_runtime() {
    let (prefix, packages) = (need!(toolchain::part("dpnp")), need!(site_packages("dpnp")));
    let runtime = Runtime { driver: prefix.join("lib/libintelocl.so"), ..need!(Runtime::intel()) };
    let mut rig = runtime.rig();
    rig.set("OCL_ICD_FILENAMES", runtime.counter()).set("OCL_ICD_VENDORS", "/nonexistent");
    let mut libraries = files_under(&packages.join("dpnp/tensor"));
    libraries.retain(|file| file.to_string_lossy().contains("/_tensor_impl.cpython"));

    rig.miss(&mut prewarm(&rig, &["--kernel", "linear_sequence_step_kernelIfE"], &libraries[0]));
    let script = "import dpnp; print(dpnp.arange(3, dtype='f4'))";
    assert_eq!(rig.hit(rig.cached(prefix.join("bin/python")).args(["-c", script])), "[0. 1. 2.]");
}

#[test]
fn a_dry_run_lists_what_the_filters_leave_and_builds_nothing() {
    let (rig, app) = (need!(intel()), need!(sycl_app(&[], &[SPLIT])));
    let flags = ["--dry-run", "--json", "-k", "Scale", "--kernel", "Advance"];
    let (output, calls) = rig.observe(&mut prewarm(&rig, &flags, &app));
    let report = output.json();
    let builds = report["builds"].as_array().unwrap().iter();
    let builds: Vec<_> = builds.map(|build| json!([build["kernels"], build["outcome"]])).collect();
    assert_eq!(builds, [json!([["_ZTS7Advance"], "planned"]), json!([["_ZTS5Scale"], "planned"])]);
    assert_eq!((calls.compiles(), rig.daemon.stats().entries), (0, 0));

    let (output, calls) = rig.observe(&mut prewarm(&rig, &["-k", "Square"], &app));
    assert_eq!(output.stdout, "1 built, 0 already cached, 0 skipped, 0 failed.\n");
    assert_eq!(calls.compiles(), 1);
}

#[test]
fn an_image_that_was_compiled_ahead_of_time_is_skipped() {
    let rig = need!(intel());
    let (output, calls) = rig.observe(&mut prewarm(&rig, &[], &need!(fat_sycl_app(&[]))));
    assert!(output.stdout.contains(": compiled ahead of time.\n0 built, "), "{output}");
    assert_eq!(calls.compiles(), 0);
}

#[test]
fn an_image_that_links_device_libraries_when_it_runs_is_skipped() {
    let library = Workload::sycl(&need!(toolchain::part("sycl")), "images/math.cpp")
        .args(["-fsycl-device-lib-jit-link", "-fno-builtin", "-w"])
        .shared("libmath.so");
    let rig = need!(intel());
    let output = prewarm(&rig, &["--dry-run"], &library.build()).succeed();
    assert!(output.stdout.contains("use `jitcache run --record`.\n0 built, "), "{output}");
}

#[test]
fn a_mistake_is_named_and_nothing_is_built() {
    let (rig, app) = (need!(intel()), need!(sycl_app(&[], &[])));
    let app = app.to_str().unwrap();
    let no_daemon = [("JITCACHE_ENDPOINT", format!("unix:{}", rig.path("none").display()))];
    for (arguments, variables, message) in [
        (&[app, "--kernel", "Absent"][..], &[][..], "--kernel matches none"),
        (&[app, "--device", "absent"], &[], "--device matches none of: opencl:cpu "),
        (&[app, "absent"], &[], "cannot read absent"),
        (&["/bin/sh"], &[], "/bin/sh: an ELF file with no SYCL images"),
        (&["--recorded"], &[], "nothing is recorded"),
        (&[app], &no_daemon, "/none"),
        (&[app], &[("JITCACHE_DISABLE", "1".into())], "JITCACHE_DISABLE"),
    ] {
        let output = rig.jitcache(&["prewarm"]).args(arguments).envs(variables.to_vec()).finish();
        assert!(output.status.code() == Some(1) && output.stderr.contains(message), "{output}");
    }
    assert_eq!(rig.take_calls().compiles(), 0);
}

fn children(process: &Process) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten();
    let lists = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let ids = lists.collect::<String>();
    ids.split_whitespace().map(|id| Pid::from_raw(id.parse().unwrap()).unwrap()).collect()
}

#[test]
fn builds_run_in_parallel_and_one_that_crashes_fails_alone() {
    let (rig, app) = (need!(intel()), need!(sycl_app(&[], &[SPLIT])));
    let gate = rig.write("gate", "");
    let mut command = prewarm(&rig, &["--json", "-j", "2"], &app);
    let mut process = command.env("COUNTER_STALL_BEFORE", &gate).start();
    process.wait_for("two builds have begun", |_| rig.daemon.stats().leases == 2);
    let workers = children(&process);
    assert_eq!(workers.len(), 2);
    kill_process(workers[0], Signal::KILL).unwrap();
    process.wait_for_text("the driver crashed (signal: 9");
    fs::remove_file(gate).unwrap();

    let output = process.wait();
    assert_eq!((output.status.code(), counts(&output)), (Some(1), [2, 0, 0, 1]), "{output}");
    assert_eq!(counts(&prewarm(&rig, &["--json"], &app).succeed()), [1, 2, 0, 0]);
}

#[test]
fn no_build_outlives_the_command() {
    let (rig, app) = (need!(intel()), need!(sycl_app(&[], &[])));
    let mut command = prewarm(&rig, &[], &app);
    let mut process = command.env("COUNTER_STALL_BEFORE", rig.write("gate", "")).start();
    process.wait_for("the build has begun", |_| rig.daemon.stats().leases == 1);
    kill_process(Pid::from_raw(process.pid() as i32).unwrap(), Signal::KILL).unwrap();
    jitcache_tests::wait_until("its lease has ended", || rig.daemon.stats().leases == 0);
}
