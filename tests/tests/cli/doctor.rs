//! `jitcache doctor`, on sound set-ups and on broken ones.

use std::fs;
use std::process::Command;

use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::personal::{self, stats};
use jitcache_tests::{Rig, Run, Sandbox, need, on_each_runtime};
use serde_json::Value;

on_each_runtime!(a_sound_set_up_shows_a_real_miss_and_hit);

fn rig(runtime: &Runtime) -> Rig {
    let mut rig = runtime.rig();
    rig.set("LD_LIBRARY_PATH", runtime.prefix.as_ref().map(|p| p.join("lib")).unwrap_or_default());
    rig
}

fn doctor(sandbox: &Sandbox) -> Command {
    sandbox.jitcache(&["doctor", "--json"])
}

/// The check that has this status and topic, and `text` in its detail.
#[track_caller]
fn find<'a>(report: &'a Value, status: &str, topic: &str, text: &str) -> &'a Value {
    let found = report["checks"].as_array().unwrap().iter().find(|check| {
        [&check["status"], &check["topic"]] == [status, topic]
            && check["detail"].as_str().unwrap().contains(text)
    });
    found.unwrap_or_else(|| panic!("no {status} on {topic} with {text:?}: {report:#}"))
}

#[track_caller]
fn fails(command: &mut Command, topic: &str, text: &str, remedy: &str) {
    let output = command.finish();
    let report = output.json();
    assert!(
        find(&report, "error", topic, text)["remedy"].as_str().unwrap().contains(remedy),
        "{output}"
    );
    assert_eq!((output.status.code(), &report["ok"]), (Some(1), &Value::Bool(false)));
}

fn a_sound_set_up_shows_a_real_miss_and_hit(runtime: &Runtime) {
    let rig = rig(runtime);
    rig.miss(rig.cached(runtime.program("compute")).arg(kernel("1")));
    let (output, calls) = rig.observe(&mut doctor(&rig));
    find(&output.json(), "ok", "opencl", "then a hit");
    find(&output.json(), "ok", "store", rig.store().to_str().unwrap());
    assert_eq!(calls.compiles(), 1);
    assert_eq!(stats(&rig)["entries"], 1, "only the probe's entry is removed");
}

#[test]
fn a_store_that_keeps_nothing_is_found_out() {
    let mut rig = rig(&need!(Runtime::pocl()));
    rig.daemon.terminate();
    rig.daemon = rig.daemon_with(&["--max-size", "1KiB"]);
    fails(&mut doctor(&rig), "opencl", "no hit: too large", "room");
}

#[test]
fn a_broken_driver_is_not_blamed_on_the_cache() {
    let rig = rig(&need!(Runtime::pocl()));
    let mut command = doctor(&rig);
    command.env("POCL_EXTRA_BUILD_FLAGS", "-Dkernel=!");
    fails(&mut command, "opencl", "clBuildProgram returned -11", "without the cache too");
}

#[test]
fn each_compiler_on_the_path_is_named() {
    let rig = Rig::new(Sandbox::new());
    for name in ["nvcc", "hipcc", "ocloc"] {
        std::os::unix::fs::symlink("/usr/bin/true", rig.path(name)).unwrap();
    }
    let mut command = doctor(&rig);
    let report = command.env("PATH", rig.root()).env("JITCACHE_SKIP", "opencl,aot").finish().json();
    find(&report, "ok", "nvcc", "nvcc is served");
    find(&report, "ok", "hipcc", "hipcc is served");
    find(&report, "ok", "ocloc", "is left alone");
}

#[test]
fn a_missing_daemon_and_bad_settings_get_remedies() {
    let mut sandbox = Sandbox::new();
    fails(&mut doctor(&sandbox), "daemon", "no daemon answers", "unset JITCACHE_ENDPOINT");
    let text = sandbox.jitcache(&["doctor"]).finish().stdout;
    assert!(text.contains("ERROR  daemon") && text.contains("remedy: start jitcached"), "{text}");

    let _daemon = sandbox.daemon();
    fs::create_dir(sandbox.path("no-drivers")).unwrap();
    sandbox.set("OCL_ICD_VENDORS", sandbox.path("no-drivers"));
    fails(doctor(&sandbox).env("JITCACHE_MODE", "ro"), "settings", "JITCACHE_MODE", "unset");
    let doubtful = [("JITCACHE_MAXSIZE", "1G"), ("JITCACHE_DISABLE", "1"), ("JITCACHE_DIR", "/d")];
    let report = doctor(&sandbox).envs(doubtful).succeed().json();
    for text in ["JITCACHE_MAXSIZE is not a setting", "turned off", "JITCACHE_DIR has no effect"] {
        find(&report, "warning", "settings", text);
    }
    find(&report, "absent", "opencl", "");
}

#[test]
fn a_personal_daemon_with_older_settings_is_pointed_out() {
    let mut sandbox = need!(personal::sandbox());
    sandbox.set("OCL_ICD_VENDORS", sandbox.path("work"));
    let report = doctor(&sandbox).succeed().json();
    assert!(!report.to_string().contains("started without"), "{report:#}");
    let report = doctor(&sandbox).env("JITCACHE_MAX_SIZE", "3GiB").succeed().json();
    find(&report, "warning", "daemon", "started without a limit of 3.0 GiB");
}
