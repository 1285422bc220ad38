//! Processes that want the same build at the same time.

use std::fs;
use std::process::Command;
use std::time::Duration;

use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Process, Rig, Run, Signal, Stall, need, on_each_runtime};

on_each_runtime!(sixteen_processes; sixteen_processes_with_threads);

/// A lease ends after six renewals that do not come.
const SHORT_LEASES: &[&str] = &["--lease-renewal", "400ms"];

fn compute(runtime: &Runtime, rig: &Rig, expression: &str) -> Command {
    let mut command = rig.cached(runtime.program("compute"));
    command.arg(kernel(expression));
    command
}

#[track_caller]
fn assert_all_print(processes: Vec<Process>, expected: &str) {
    for mut process in processes {
        assert_eq!(process.wait().success().stdout.trim(), expected);
    }
}

fn sixteen_processes(runtime: &Runtime) {
    let rig = runtime.rig();
    assert_all_print((0..16).map(|_| compute(runtime, &rig, "5").start()).collect(), "5");
    let calls = rig.take_calls();
    assert_eq!(calls.compiles(), 1, "{calls:?}");
}

fn sixteen_processes_with_threads(runtime: &Runtime) {
    let (rig, many) = (runtime.rig(), runtime.program("many"));
    // A daemon that 48 threads keep from the processor would count as frozen.
    let start =
        |seed: u32| rig.cached("nice").arg(&many).args(["6", "3", &seed.to_string()]).start();
    assert_all_print((0..16).map(start).collect(), "right");
    let calls = rig.take_calls();
    assert_eq!(calls.compiles(), 6, "{calls:?}");
}

fn three_waiters(runtime: &Runtime, rig: &Rig, expression: &str) -> Vec<Process> {
    (0..3).map(|_| rig.queue(&mut compute(runtime, rig, expression))).collect()
}

#[test]
fn one_waiter_takes_over_from_a_killed_or_stopped_builder() {
    let runtime = need!(Runtime::intel());
    for signal in [Signal::KILL, Signal::STOP] {
        let rig = runtime.rig().with_flags(SHORT_LEASES);
        let builder = rig.stall(Stall::BeforeCompiling, &mut compute(&runtime, &rig, "5"));
        let waiters = three_waiters(&runtime, &rig, "5");
        rig.take_calls();
        builder.process.signal(signal);
        assert_all_print(waiters, "5");
        assert_eq!(rig.take_calls().compiles(), 1, "after {signal:?}");
        if signal == Signal::STOP {
            builder.process.signal(Signal::CONT);
            assert_eq!(builder.resume().stdout, "5\n");
        }
        assert_eq!(rig.hit(&mut compute(&runtime, &rig, "5")), "5");
    }
}

fn sockets_of(pid: &str) -> usize {
    let files = fs::read_dir(format!("/proc/{pid}/fd")).expect("a live process").flatten();
    let names = files.filter_map(|file| fs::read_link(file.path()).ok());
    names.filter(|name| name.to_string_lossy().starts_with("socket:")).count()
}

/// A child of `fork` closes the lease's socket. One of a bare `clone` keeps it open, so the daemon
/// has to notice the holder's end. The lease would outlast the test's deadline.
#[test]
fn a_killed_builders_forked_child_holds_nobody_up() {
    let runtime = need!(Runtime::intel());
    for (scenario, keeps_socket) in [("fork_during_build", false), ("clone_during_build", true)] {
        let rig = runtime.rig().with_flags(&["--lease-renewal", "10min"]);
        let mut unruly = rig.cached(runtime.program("unruly"));
        let mut builder = rig.stall(Stall::BeforeCompiling, unruly.arg(scenario));
        rig.write("work/fork", "");
        builder.process.wait_for_text("forked");
        let child = builder.process.stdout().lines().next().unwrap().to_owned();
        assert_eq!(sockets_of(&child) > 0, keeps_socket, "{scenario}");
        let mut same_build = rig.cached(runtime.program("compute"));
        let waiter = rig.queue(same_build.arg(kernel("1").trim_end()));

        builder.process.signal(Signal::KILL);
        assert_all_print(vec![waiter], "1");
        assert_eq!(sockets_of(&child) > 0, keeps_socket, "the child lives on");
    }
}

/// The stall is longer than a waiter bears silence, and than a lease lasts without renewal.
#[test]
fn a_slow_builder_keeps_its_waiters_and_holds_up_no_other_key() {
    let runtime = need!(Runtime::intel());
    let rig = runtime.rig().with_flags(SHORT_LEASES);
    let builder = rig.stall(Stall::BeforeCompiling, &mut compute(&runtime, &rig, "5"));
    let waiters = three_waiters(&runtime, &rig, "5");
    assert_eq!(rig.miss(&mut compute(&runtime, &rig, "6")), "6");
    std::thread::sleep(Duration::from_secs(3));
    builder.resume();
    assert_all_print(waiters, "5");
    assert_eq!(rig.take_calls().compiles(), 0);
    assert_eq!(rig.daemon.stats().counters.unwrap().waits, 3);
}

#[test]
fn each_waiter_of_a_failed_build_gets_the_compilers_error() {
    let runtime = need!(Runtime::intel());
    let rig = runtime.rig();
    let builder = rig.stall(Stall::BeforeCompiling, &mut compute(&runtime, &rig, "undeclared"));
    let mut all = three_waiters(&runtime, &rig, "undeclared");
    all.push(builder.release());
    for mut process in all {
        let output = process.wait();
        assert!(
            output.status.code() == Some(1) && output.stderr.contains("undeclared"),
            "{output}"
        );
    }
    assert_eq!(rig.daemon.stats().entries, 0);
}
