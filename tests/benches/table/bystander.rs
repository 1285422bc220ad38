//! What `jitcache env` costs a program that uses no GPU.

use std::{path::Path, process::Command};

use jitcache_tests::{Run, Sandbox, Workload};

use crate::{
    measure::{interleave, median, typical, wall},
    report::{Report, Target},
};

pub fn costs(report: &mut Report) {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let variables = sandbox.jitcache(&["env", "--json"]).succeed().json();
    let preloaded = |program: &Path| {
        let mut command = sandbox.command(program);
        command.env("LD_PRELOAD", variables["LD_PRELOAD"].as_str().expect("a list"));
        command
    };

    let (true_, starts) =
        (Path::new("/bin/true"), |mut it: Command| move || typical(20, || wall(&mut it)));
    let samples = interleave(41, starts(preloaded(true_)), starts(sandbox.command(true_)));
    report.row(
        "Starting `true` with the stub preloaded",
        "without it",
        Target::MillisecondsMore(0.2),
        samples,
    );
    let samples = interleave(41, starts(sandbox.cached(true_)), starts(sandbox.command(true_)));
    report.row("`jitcache run -- true`", "`true`", Target::None, samples);

    let files = Workload::c("preload/files.c").build();
    let once = |mut command: Command| move || wall(&mut command);
    let samples = interleave(41, once(preloaded(&files)), once(sandbox.command(&files)));
    report.row(
        "A loop of `open` and `stat` with the stub",
        "without it",
        Target::AtMost(1.02),
        samples,
    );

    let cat = Path::new("/bin/cat");
    let more = private_memory(preloaded(cat)) - private_memory(sandbox.command(cat));
    report.bound("Private memory that the stub adds to a process", more, 200.0, "KiB");
}

/// In KiB. Clean pages of the stub count too, as they do for the only process that maps it.
fn private_memory(mut cat: Command) -> f64 {
    cat.arg("/proc/self/smaps_rollup");
    let sample = |_| {
        let lines = String::from_utf8(cat.output().unwrap().stdout).unwrap();
        let private = lines.lines().filter(|line| line.starts_with("Private_"));
        private.filter_map(|line| line.split_whitespace().nth(1)?.parse::<f64>().ok()).sum()
    };
    median(&(0..11).map(sample).collect::<Vec<_>>())
}
