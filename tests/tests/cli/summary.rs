//! Summaries, statistics and the modes, checked against the driver's own count of compiles.

use std::fs;
use std::process::Command;

use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::personal::stats;
use jitcache_tests::{Rig, Run, Stall, need, product};
use serde_json::{Value, json};

/// `jitcache run FLAGS --summary-file NAME`, of a shell that runs `compute` for each expression.
fn computing(
    rig: &Rig,
    runtime: &Runtime,
    name: &str,
    flags: &[&str],
    expressions: &[&str],
) -> Command {
    let mut command = rig.jitcache(&["run", "--summary-file", name]);
    command.args(flags).args(["sh", "-ec", r#"for source; do "$0" "$source"; done"#]);
    command.arg(runtime.program("compute")).args(expressions.iter().map(|e| kernel(e)));
    command
}

fn summary(rig: &Rig, name: &str) -> Value {
    serde_json::from_slice(&fs::read(rig.path("work").join(name)).unwrap()).unwrap()
}

fn counts(report: &Value) -> [u64; 4] {
    ["hits", "misses", "waits", "bypasses"].map(|name| report[name].as_u64().unwrap())
}

#[test]
fn a_summary_counts_its_own_run_and_stats_counts_all() {
    let runtime = need!(Runtime::intel());
    let rig = runtime.rig();
    let mut first = computing(&rig, &runtime, "first", &[], &["1"]);
    let builder = rig.stall(Stall::AfterCompiling, &mut first);
    let builds = ["1", "1", "2", "__TIME__[0]"];
    let mut second = rig.queue(&mut computing(&rig, &runtime, "second", &["--summary"], &builds));
    builder.resume();
    let line = second.wait().success().stderr;
    assert_eq!(rig.take_calls().compiles(), 3);

    let (first, second, all) = (summary(&rig, "first"), summary(&rig, "second"), stats(&rig));
    assert_eq!([&first, &second, &all].map(counts), [[0, 1, 0, 0], [2, 1, 1, 1], [2, 2, 1, 1]]);
    assert_eq!([&first["hit_rate"], &second["hit_rate"], &all["hit_rate"]], [0.0, 0.5, 0.4]);
    assert_eq!(second["bypass_reasons"], json!({ "time-macro": 1 }));
    assert_eq!(all["bypass_reasons"], second["bypass_reasons"]);
    assert_eq!(second["saved_micros"], 2 * first["build_micros"].as_u64().unwrap());
    assert_eq!(all["saved_micros"], second["saved_micros"]);
    assert!(second["hit_bytes"].as_u64() > Some(0) && first["miss_bytes"].as_u64() > Some(0));
    assert!(
        line.starts_with("jitcache: 2 hits, 1 miss, 1 wait, 1 bypass (1 time-macro); "),
        "{line}"
    );
    let text = rig.jitcache(&["stats"]).succeed().stdout;
    assert!(
        text.contains("2 (40.0% of builds)") && text.contains("of 10.0 GiB, 2 entries"),
        "{text}"
    );
    let listed = &rig.jitcache(&["ls", "--json"]).succeed().json()[0];
    assert_eq!([&listed["format"], &listed["backend"]], ["opencl-executable", "opencl/build"]);
}

#[test]
fn a_summary_needs_no_daemon_and_covers_a_run_inside_it() {
    let runtime = need!(Runtime::intel());
    let mut rig = runtime.rig();
    rig.daemon.kill();
    let jitcache = product::jitcache();
    let nested = [jitcache.to_str().unwrap(), "run", "--summary-file", "inner"];
    rig.miss(&mut computing(&rig, &runtime, "outer", &nested, &["1"]));
    assert_eq!(summary(&rig, "inner")["bypass_reasons"], json!({ "no-daemon": 1 }));
    assert_eq!(summary(&rig, "outer"), summary(&rig, "inner"));
    let left = fs::read_dir(rig.path("tmp")).unwrap().flatten().map(|entry| entry.file_name());
    assert_eq!(left.filter(|name| name.to_string_lossy().contains("events")).count(), 0);

    rig.jitcache(&["run", "--summary-file", "empty", "true"]).succeed();
    assert_eq!(summary(&rig, "empty")["hit_rate"], Value::Null);
}

#[test]
fn read_only_stores_nothing_and_rebuild_reuses_nothing() {
    let runtime = need!(Runtime::intel());
    let rig = runtime.rig();
    let with = |flags: &[&str]| computing(&rig, &runtime, "summary", flags, &["1"]);
    rig.miss(&mut with(&["--read-only"]));
    assert_eq!(stats(&rig)["entries"], 0);
    rig.miss(&mut with(&[]));
    rig.hit(&mut with(&["--read-only"]));
    rig.miss(&mut with(&["--rebuild"]));
    rig.hit(&mut with(&[]));

    let mistyped = with(&[]).env("JITCACHE_MODE", "readonly").succeed();
    assert_eq!((&*mistyped.stdout, mistyped.stderr.lines().count()), ("1\n", 1));
    assert!(mistyped.stderr.contains("write normal, read-only, rebuild or audit"), "{mistyped}");
}

#[test]
fn ranks_that_share_a_build_count_its_time_once_and_a_trace_shows_each() {
    let runtime = need!(Runtime::intel());
    let rig = runtime.rig();
    let ranks = |flags: &[&str]| {
        let mut command = rig.jitcache(&["run", "--summary-file", "summary"]);
        let script = r#"for rank in 1 2 3; do "$0" "$1" & done; wait; "$0" "$2""#;
        command.args(flags).args(["sh", "-c", script]).arg(runtime.program("compute"));
        let printed = command.args([kernel("1"), kernel("__TIME__[0]")]).succeed().stderr;
        (summary(&rig, "summary"), printed)
    };
    let micros = |report: &Value, name: &str| report[name].as_u64().unwrap();
    let (cold, printed) = ranks(&["--summary", "--trace", "trace"]);
    assert_eq!(micros(&cold, "saved_wall_micros"), 0, "{cold}");
    assert!(micros(&cold, "waited_micros") >= micros(&cold, "build_micros"), "{cold}");
    assert!(printed.contains("opencl/build: miss, new code"), "{printed}");

    let trace = summary(&rig, "trace");
    let builds = trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "X");
    let mut builds = Vec::from_iter(builds.map(|it| {
        let (about, has_compiled) = (&it["args"], it["args"]["compile_micros"] != 0);
        (about["outcome"].as_str().unwrap(), has_compiled)
    }));
    builds.sort_unstable();
    assert_eq!(builds, [("bypass", true), ("hit", false), ("hit", false), ("miss", true)]);

    let (warm, _) = ranks(&[]);
    let spared = micros(&warm, "saved_wall_micros");
    assert!(0 < spared && spared < micros(&warm, "saved_micros") / 2, "{warm}");

    let run = printed.split("--run ").nth(1).unwrap().split('`').next().unwrap();
    let why = |run| rig.jitcache(&["why", "--json", "--run", run]).succeed().json();
    assert_eq!([run, "last"].map(|it| why(it).as_array().unwrap().len()), [2, 1]);
    assert!(why(run).as_array().unwrap().iter().all(|it| micros(it, "lost_micros") > 0));
    let text = rig.jitcache(&["why"]).succeed().stdout;
    let bypasses = Vec::from_iter(text.lines().filter(|it| it.contains("time-macro")));
    assert!(
        matches!(bypasses[..], [line] if line.split_whitespace().nth(4) == Some("2")),
        "{text}"
    );
}
