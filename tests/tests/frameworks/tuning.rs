//! Triton's autotuner: its candidates are compiled side by side, and its choice is shared.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use jitcache_tests::{Process, Run, need, source, toolchain, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::node::{Cluster, Node, Release, arguments};

on_each_release!(
    [
        a_choice_is_shared_by_default_and_fits_its_reader,
        a_failing_candidate_and_a_killed_worker_change_nothing
    ],
    [
        ranks_on_two_nodes_split_the_candidates_within_their_budgets,
        timings_under_contention_stay_private
    ]
);

const TUNED: &str = "tuned asserting";

fn a_choice_is_shared_by_default_and_fits_its_reader(release: &Release) {
    let mut node = Node::new(release);
    let expected = node.uncached(TUNED, &[]);
    let cold = node.run(TUNED);
    assert_eq!((&cold.stdout, cold.count("ptxas"), cold.count("timing")), (&expected, 4, 4));
    node.move_home();
    assert_eq!(node.run(TUNED).compiled_nothing(), expected);

    // The candidates are hits, and only the timing runs.
    for change in [("GPU", "two"), ("SIZE", "9")] {
        let ran = node.observe(node.script(TUNED).envs([change, ("BEST", "32")]));
        assert_eq!(ran.compiles, ["timing"; 4], "{change:?}");
        assert!(ran.stdout.starts_with("{'BLOCK': 32} True"), "{ran:#?}");
    }
    let smaller = [("MOST_THREADS", "128")];
    let expected = node.uncached(TUNED, &smaller);
    assert_eq!(node.observe(node.script(TUNED).envs(smaller)).stdout, expected);
    let afresh = node.observe(node.script_with(&["--rebuild"], TUNED).env("JITCACHE_JOBS", "0"));
    assert_eq!(afresh.compiles[..4], ["ptxas", "timing", "ptxas", "timing"]);
}

fn start(node: &mut Node, work: &str) -> Process {
    node.move_home();
    node.cached(&node.python).args(arguments(work)).start()
}

fn ranks_on_two_nodes_split_the_candidates_within_their_budgets(release: &Release) {
    let (cluster, work) = (need!(Cluster::new()), "tuned");
    let mut nodes = [cluster.node(release), cluster.node(release)];
    let expected = nodes[0].uncached(work, &[("CANDIDATES", "6")]);
    let mut ranks = Vec::new();
    for node in &mut nodes {
        let stall = node.write("stall", "");
        node.write("calls", "");
        node.set("COUNTER_STALL", stall).set("JITCACHE_JOBS", "2").set("CANDIDATES", "6");
        ranks.push(start(node, work));
        ranks.last_mut().unwrap().wait_for("it compiles two", |_| node.compiles().len() >= 2);
    }
    ranks.push(start(&mut nodes[1], work));
    ranks[2].wait_for("it finds every slot taken", |_| nodes[1].daemon.stats().waiters > 0);
    for node in &nodes {
        assert_eq!(node.compiles(), ["ptxas"; 2]);
        fs::remove_file(node.path("stall")).unwrap();
    }
    ranks.iter_mut().for_each(|rank| assert_eq!(rank.wait().success().stdout, expected));
    assert_eq!(nodes.iter().flat_map(Node::compiles).filter(|it| it == "ptxas").count(), 6);
}

/// The server and the workers of this node's programs.
fn helpers(node: &Node) -> Vec<Pid> {
    let holds = |pid: i32, file: &str, text: &str| {
        let content = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        String::from_utf8_lossy(&content).contains(text)
    };
    let all = fs::read_dir("/proc").unwrap().flatten();
    let pids = all.filter_map(|it| it.file_name().to_str()?.parse().ok());
    let ours = pids.filter(|&pid| {
        holds(pid, "cmdline", "_ahead.server")
            && holds(pid, "environ", node.root().to_str().unwrap())
    });
    ours.filter_map(Pid::from_raw).collect()
}

fn a_failing_candidate_and_a_killed_worker_change_nothing(release: &Release) {
    let mut node = Node::new(release);
    node.set("JITCACHE_JOBS", "2");
    assert_eq!(node.run("tuned failing").stdout, node.uncached("tuned failing", &[]));

    let expected = node.uncached("tuned every", &[("SCALE", "3")]);
    node.set("SCALE", "3").set("GPU", "two");
    let stall = node.write("stall", "");
    node.set("COUNTER_STALL", &stall);
    for victim in ["program", "workers"] {
        node.write("calls", "");
        let mut program = start(&mut node, "tuned every forking");
        program.wait_for("it compiles two", |_| node.compiles().len() == 2);
        assert_eq!(helpers(&node).len(), 3);
        if victim == "workers" {
            helpers(&node).into_iter().for_each(|it| kill_process(it, Signal::KILL).unwrap());
            fs::remove_file(&stall).unwrap();
            assert_eq!(program.wait().success().stdout, expected);
        } else {
            program.signal(Signal::INT);
            // Python ends so after a KeyboardInterrupt that nothing has caught.
            assert_eq!(program.wait().status.signal(), Some(Signal::INT.as_raw()));
        }
        wait_until("the workers have ended", || helpers(&node).is_empty());
    }
}

fn timings_under_contention_stay_private(release: &Release) {
    let node = Node::new(release);
    let on_one_core = ["taskset", "-c", "0"];
    let _rival =
        node.command("taskset").args(["-c", "0", "sh", "-c", "while :; do :; done"]).start();
    let mut command = node.run_with(&[], &on_one_core);
    command.arg(&node.python).args(arguments("tuned")).env("BUSY", "0.5");
    assert_eq!(node.observe(&mut command).summary["bypass_reasons"]["contention"], 1);
    assert_eq!(node.run("tuned").compiles, ["timing"; 4]);
}

/// Perfetto drops a build that overlaps another in its row, as the workers' do.
#[test]
fn perfetto_finds_every_build_of_a_trace() {
    let (node, perfetto) =
        (Node::new(&need!(Release::find("frameworks"))), need!(toolchain::part("perfetto")));
    node.observe(node.script_with(&["--trace", "trace"], TUNED).env("JITCACHE_JOBS", "2"));
    let trace: Value = serde_json::from_slice(&fs::read(node.path("work/trace")).unwrap()).unwrap();
    let builds = trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "X");
    let mut expected = Vec::from_iter(builds.map(|it| {
        let [name, why] = [&it["name"], &it["args"]["why"]].map(|it| it.as_str().unwrap_or(""));
        format!("{name} {} {why}", it["dur"])
    }));
    assert!(expected.iter().filter(|it| it.starts_with("reduce")).count() >= 4, "{expected:?}");

    let query = "select printf('%s %d %s', name, dur / 1000, extract_arg(arg_set_id, 'args.why')) \
        from slice union all select name from stats where value > 0 and severity != 'info'";
    let mut load = node.command(perfetto.join("bin/python"));
    load.arg(source("frameworks/perfetto_query.py")).arg(toolchain::folder().join("node/bin/node"));
    let printed = load.args(["trace", query]).succeed().stdout;
    let mut found = Vec::from_iter(printed.lines());
    found.sort_unstable();
    expected.sort_unstable();
    assert_eq!(found, expected);
}

#[test]
#[ignore = "long suite"]
fn five_hundred_mishaps_leave_no_hang_stray_or_changed_result() {
    let node = Node::new(&need!(Release::find("frameworks")));
    let report = node.drive("mishaps", &jitcache_tests::product::jitcache(), "500");
    assert_eq!(report["rounds"], 500);
}
