//! A long-running program outlasts the troubles of its daemon.

use std::thread::sleep;
use std::time::{Duration, Instant};

use jitcache_tests::builder::{Builder, Compiler};
use jitcache_tests::opencl::Runtime;
use jitcache_tests::{Rig, Run, Sandbox, need, source, toolchain};

use crate::embedder;

const COMEBACK: Duration = Duration::from_secs(10);

fn comes_back(trouble: fn(&mut Rig), recovery: fn(&mut Rig)) {
    let compiler = need!(Compiler::nvrtc());
    let (mut rig, source) = (compiler.rig(), compiler.source("", "5"));
    let mut builder = Builder::start(&mut rig.cached(compiler.program()));
    let expected = builder.build(&source, "");
    assert_eq!(builder.counted(&rig, &source, ""), (expected.clone(), false));
    trouble(&mut rig);
    for _ in 0..3 {
        assert_eq!(builder.counted(&rig, &source, ""), (expected.clone(), true));
    }
    recovery(&mut rig);
    let recovered = Instant::now();
    loop {
        let is_due = recovered.elapsed() > COMEBACK;
        let (result, compiled) = builder.counted(&rig, &source, "");
        assert_eq!(result, expected);
        if !compiled {
            break;
        }
        assert!(!is_due, "it still compiles after {COMEBACK:?}");
        sleep(Duration::from_millis(250));
    }
    assert_eq!(builder.process.stderr(), "");
}

#[test]
fn after_a_stall() {
    comes_back(|rig| rig.daemon.freeze(), |rig| rig.daemon.thaw());
}

#[test]
fn after_a_restart() {
    comes_back(|rig| rig.daemon.kill(), |rig| rig.daemon.restart());
}

#[test]
fn after_a_stall_that_ends_in_a_restart() {
    let replace = |rig: &mut Rig| {
        rig.daemon.kill();
        rig.daemon.restart();
    };
    comes_back(|rig| rig.daemon.freeze(), replace);
}

/// Time that the program spends waiting for a processor is left out, so load does not matter.
#[test]
#[ignore = "long suite"]
fn a_daemon_that_stays_frozen_costs_under_a_hundredth() {
    let rig = Rig::new(Sandbox::new());
    rig.daemon.freeze();
    let blocked = rig.command(embedder()).args(["ask", "30"]).succeed().stdout;
    println!("blocked for a share of {blocked}");
    assert!(blocked.trim().parse::<f64>().unwrap() < 0.01);
}

/// pyopencl has a cache of its own for Intel's runtime.
#[test]
#[ignore = "long suite"]
fn pyopencl_still_caches_when_the_daemon_is_gone() {
    let python = toolchain::folder().join("pyopencl/bin/python");
    let (python, runtime) =
        (need!(toolchain::file(python, "applications")), need!(Runtime::intel()));
    let mut rig = runtime.rig();
    rig.set("LD_LIBRARY_PATH", runtime.prefix.unwrap().join("lib"));
    let profile = rig.jitcache(&["env"]).succeed().stdout;
    rig.daemon.terminate();
    let job = || {
        let mut command = rig.command("sh");
        command.args(["-c", &format!("{profile}\nexec \"$0\" \"$1\"")]);
        command.arg(&python).arg(source("python/pyopencl_arrays.py"));
        command
    };
    assert_eq!(rig.miss(&mut job()), "10000 4950\n25 2.0");
    let (output, calls) = rig.observe(&mut job());
    assert_eq!((&*output.stdout, calls.compiles()), ("10000 4950\n25 2.0\n", 0));
}
