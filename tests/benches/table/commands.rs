//! nvcc on a file that uses Thrust, beside ccache and sccache.

use std::{process::Command, thread};

use jitcache_tests::{Run, Sandbox, nvcc, source};

use crate::{
    measure::{Samples, interleave, wall},
    report::{Report, Target},
};

pub fn thrust(report: &mut Report) {
    let (mut sandbox, nvcc) = (Sandbox::new(), nvcc::pinned().expect("nvcc"));
    let server = sandbox.path("sccache");
    sandbox.set("SCCACHE_SERVER_UDS", server);
    let _daemon = sandbox.daemon();
    let compile = |mut launcher: Command, output: &str| {
        launcher.arg(&nvcc).args(["-c", "-arch=sm_80", "-DONE_TYPE", "-o", output]);
        launcher.arg(source("cuda/sorts.cu"));
        wall(&mut launcher)
    };

    // A compile varies by more than a miss costs. So the two run at once, and swap cores each round.
    let round = |round: usize| {
        let on = |core: usize| ["taskset".into(), "--cpu-list".into(), (core % 2).to_string()];
        let (mut ours, mut plain) = (sandbox.jitcache(&["run"]), sandbox.command("env"));
        ours.args::<_, String>(on(round));
        plain.args(on(round + 1));
        sandbox.jitcache(&["clear"]).succeed();
        thread::scope(|scope| {
            let plain = scope.spawn(|| compile(plain, "plain.o"));
            (compile(ours, "sorts.o"), plain.join().unwrap())
        })
    };
    let (ours, peer) = (0..16).map(round).unzip();
    report.row("nvcc on Thrust, a miss", "no cache", Target::AtMost(1.03), Samples { ours, peer });

    let ours = || compile(sandbox.jitcache(&["run"]), "sorts.o");
    let peer = |name| sandbox.command(nvcc::tool(name).expect(name));
    for (name, against, rounds, target) in [
        ("ccache", "ccache's hit", 101, Target::AtMost(1.1)),
        ("sccache", "sccache's hit", 5, Target::TimesFaster(20.0)),
    ] {
        let theirs = || compile(peer(name), "sorts.o");
        _ = (ours(), theirs());
        report.row("nvcc on Thrust, a hit", against, target, interleave(rounds, ours, theirs));
    }
    let counts = peer("ccache").args(["--print-stats", "--format=json"]).succeed().json();
    assert_eq!(counts["direct_cache_hit"], 101, "{counts}");
    let counts = peer("sccache").args(["--show-stats", "--stats-format=json"]).succeed().json();
    let hits = counts["stats"]["cache_hits"]["counts"].as_object();
    assert!(hits.is_some_and(|hits| !hits.is_empty()), "sccache never hit: {counts}");
    peer("sccache").arg("--stop-server").succeed();
}
