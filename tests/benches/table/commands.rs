//! nvcc on a file that uses Thrust, beside ccache and sccache.

use std::{mem, process::Command};

use jitcache_tests::{Run, Sandbox, nvcc, source};

use crate::{
    measure::{interleave, wall},
    report::{Report, Target},
};

/// Of a process and its children.
fn processor_time(command: &mut Command) -> f64 {
    let used = || {
        // SAFETY: the call fills the structure, for which zeros are valid too.
        let usage = unsafe {
            let mut usage = mem::zeroed();
            libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
            usage
        };
        [usage.ru_utime, usage.ru_stime].map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6)
    };
    let before = used();
    wall(command);
    used().iter().sum::<f64>() - before.iter().sum::<f64>()
}

pub fn thrust(report: &mut Report) {
    let (mut sandbox, nvcc) = (Sandbox::new(), nvcc::pinned().expect("nvcc"));
    let server = sandbox.path("sccache");
    sandbox.set("SCCACHE_SERVER_UDS", server);
    let _daemon = sandbox.daemon();
    let compile = |mut launcher: Command| {
        launcher
            .arg(&nvcc)
            .args(["-c", "-arch=sm_80", "-o", "sorts.o"])
            .arg(source("cuda/sorts.cu"));
        launcher
    };
    let (ours, plain) =
        (|| compile(sandbox.jitcache(&["run"])), || compile(sandbox.command("env")));
    let cold = || (sandbox.jitcache(&["clear"]).succeed(), wall(&mut ours())).1;
    let samples = interleave(11, cold, || wall(&mut plain()));
    report.row("nvcc on Thrust, a miss", "no cache", Target::AtMost(1.03), samples);

    let case = "nvcc on Thrust, a hit";
    let samples = interleave(5, || processor_time(&mut ours()), || processor_time(&mut plain()));
    report.row("nvcc on Thrust, a hit's CPU time", "no cache", Target::AtMost(0.01), samples);
    let peer = |name| sandbox.command(nvcc::tool(name).expect(name));
    for (name, against, rounds, target) in [
        ("ccache", "ccache's hit", 41, Target::AtMost(1.1)),
        ("sccache", "sccache's hit", 3, Target::TimesFaster(20.0)),
    ] {
        wall(&mut compile(peer(name)));
        let samples = interleave(rounds, || wall(&mut ours()), || wall(&mut compile(peer(name))));
        report.row(case, against, target, samples);
    }
    let counts = peer("sccache").args(["--show-stats", "--stats-format=json"]).succeed().json();
    let hits = counts["stats"]["cache_hits"]["counts"].as_object();
    assert!(hits.is_some_and(|hits| !hits.is_empty()), "sccache never hit: {counts}");
    peer("sccache").arg("--stop-server").succeed();
}
