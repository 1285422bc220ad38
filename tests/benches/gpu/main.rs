//! `make bench-gpu`: jitcache against NVIDIA's and CuPy's own caches. `docs/performance.md` has
//! the method.

#[allow(dead_code)]
#[path = "../table/measure.rs"]
mod measure;
#[allow(dead_code)]
#[path = "../table/report.rs"]
mod report;

use std::{env, fs, process::Command};

use jitcache_tests::{
    Run, Sandbox, cuda,
    gpu::{self, in_new_home, script},
    product,
};
use measure::{interleave, wall};
use report::{Report, Target};

type Group = (&'static str, fn(&mut Report));

const GROUPS: [Group; 3] = [("load", load), ("cupy", cupy), ("cold", cold)];

fn main() {
    let chosen: Vec<_> = env::args().skip(1).filter(|word| word != "--bench").collect();
    let names = GROUPS.map(|group| group.0);
    assert!(chosen.iter().all(|word| names.contains(&&word[..])), "the groups are {names:?}");
    let query = ["--query-gpu=name,driver_version", "--format=csv,noheader"];
    let gpus = Command::new("nvidia-smi").args(query).succeed().stdout;
    eprintln!("On {}:", gpus.trim());

    let mut report = Report::new();
    for (name, measure) in GROUPS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            measure(&mut report);
        }
    }
    let mut results = serde_json::to_value(&report).unwrap();
    results["gpus"] = gpus.lines().collect();
    let folder = product::checkout().join("target/bench");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("gpu.json"), format!("{results:#}")).unwrap();
    eprintln!("The samples are in target/bench/gpu.json.");
}

fn load(report: &mut Report) {
    let (sandbox, program) = (gpu::sandbox(), gpu::sorts());
    let _daemon = sandbox.daemon();
    let timed = |mut command: Command| command.arg("time").succeed().stderr.trim().parse().unwrap();
    let ours = || timed(in_new_home(&sandbox, sandbox.cached(&program)));
    let peer = || timed(sandbox.command(&program));
    let (cold, uncached): (f64, f64) = (ours(), peer());
    eprintln!("The first load took {cold:.2} s, and {uncached:.2} s without jitcache.");
    let samples = interleave(15, ours, peer);
    report.row("PTX-only Thrust, load call", "the driver's cache", Target::AtMost(0.4), samples);
}

fn python(mut command: Command) -> f64 {
    wall(command.arg(script("cupy_arrays")))
}

/// With jitcache, and the vendors' caches empty.
fn cached(sandbox: &Sandbox) -> f64 {
    python(in_new_home(sandbox, sandbox.cached("python3")))
}

fn uncached(sandbox: &Sandbox) -> f64 {
    python(in_new_home(sandbox, sandbox.command("python3")))
}

fn cupy(report: &mut Report) {
    let sandbox = gpu::sandbox();
    let _daemon = sandbox.daemon();
    let (ours, peer) = (|| cached(&sandbox), || python(sandbox.command("python3")));
    _ = (ours(), peer());
    report.row(
        "CuPy, warm, in a new home",
        "CuPy's cache",
        Target::AtMost(1.03),
        interleave(21, ours, peer),
    );
    let ours = || python(sandbox.cached("python3"));
    report.row(
        "CuPy, warm, in its home",
        "CuPy's cache",
        Target::AtMost(1.03),
        interleave(21, ours, peer),
    );
}

/// The rows that need a whole compile in each round.
fn cold(report: &mut Report) {
    let sandbox = gpu::sandbox();
    let _daemon = sandbox.daemon();
    let mut recording = in_new_home(&sandbox, sandbox.cached("python3"));
    recording.env("JITCACHE_RECORD", "1");
    python(recording);

    let (mut warm, mut replays, mut compiles) = (Vec::new(), Vec::new(), Vec::new());
    let ours = || {
        cuda::remove_binaries(&sandbox);
        let cold = cached(&sandbox);
        warm.push(cached(&sandbox));
        let entries = sandbox.jitcache(&["ls", "--json"]).succeed().json();
        let binaries = entries.as_array().unwrap().iter().filter(|it| it["kind"] == "binary");
        compiles.push(binaries.map(|it| it["build_micros"].as_f64().unwrap() / 1e6).sum());

        cuda::remove_binaries(&sandbox);
        replays
            .push(wall(&mut in_new_home(&sandbox, sandbox.jitcache(&["prewarm", "--recorded"]))));
        let misses = || sandbox.jitcache(&["stats", "--json"]).succeed().json()["misses"].take();
        let before = misses();
        cached(&sandbox);
        assert_eq!(misses(), before, "the run after the replay compiled");
        cold
    };
    let samples = interleave(3, ours, || uncached(&sandbox));
    let warm = measure::Samples { ours: warm, peer: samples.peer.clone() };
    report.row("CuPy, warm", "no cache", Target::TimesFaster(12.0), warm);
    report.row("CuPy, cold", "no cache", Target::AtMost(1.03), samples);
    let replay = measure::Samples { ours: replays, peer: compiles };
    report.row("CuPy, replayed", "its serial compile time", Target::AtMost(0.2), replay);
}
