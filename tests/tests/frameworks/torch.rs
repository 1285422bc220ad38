//! Each case of `graphs.py` also compares its results and gradients with eager execution's.

use std::net::TcpListener;
use std::{env, fs};

use jitcache_tests::{Run, need, source};

use crate::node::{Cluster, Node, Release, arguments};

on_each_release!(
    [each_change_is_seen_in_the_same_home_and_on_a_second_node],
    [
        cache_artifacts_serve_with_and_without_jitcache,
        what_is_not_served_is_counted_and_stores_nothing,
        a_job_ends_with_one_rank_warm_and_one_cold,
        another_setting_or_cpu_compiles_again,
        ranks_that_compile_together_are_left_to_it,
        eight_ranks_compile_once_though_the_first_is_killed,
        an_audit_agrees_and_its_own_cache_serves_without_a_daemon
    ]
);

/// Spares a test the probes of the instruction sets and the precompiled header, which take most of
/// a cold run.
fn frugal(mut node: Node) -> Node {
    node.set("TORCHINDUCTOR_VEC_ISA_OK", "0").set("COUNTER_NO_HEADERS", "1");
    node
}

fn each_change_is_seen_in_the_same_home_and_on_a_second_node(release: &Release) {
    let (cluster, work) =
        (need!(Cluster::new()), "graphs training operator guards autotuning vectors");
    let (first, mut second) = (cluster.node(release), cluster.node(release));
    let cold = first.run(work);
    assert_eq!([cold.count("graph"), cold.count("benchmark")], [5, 1], "{cold:#?}");
    let warm = second.run(work);
    assert_eq!([warm.compiled_nothing(), &warm.stderr], [&cold.stdout, &cold.stderr]);
    assert_eq!(warm.summary["bypass_reasons"], serde_json::json!({"custom-code": 1}));
    assert!(cold.stdout.contains("vectors True"), "torch's probes of the CPU fail: {cold:#?}");

    // A constant, a backward formula, and a size that fails a guard.
    let changes = [("SCALE", "3"), ("SIZE", "16")];
    let changed = first.observe(first.script(work).envs(changes));
    assert_eq!(changed.count("graph"), 4, "all but the operator's forward pass: {changed:#?}");
    assert!(changed.stdout.contains("[3.0, 3.0]"), "{changed:#?}");
    first.why("failed-guards=1");
    assert_eq!(
        second.observe(second.script(work).envs(changes)).compiled_nothing(),
        changed.stdout
    );

    second.move_home();
    let skipped = second.observe(second.script("graphs autotuning").env("JITCACHE_SKIP", "torch"));
    assert_eq!(skipped.compiles, ["benchmark"]);
}

fn cache_artifacts_serve_with_and_without_jitcache(release: &Release) {
    let (mut node, other) = (frugal(Node::new(release)), frugal(Node::new(release)));
    let (ours, theirs) = (node.path("ours"), node.path("theirs"));
    let [ours, theirs] = [ours.to_str().unwrap(), theirs.to_str().unwrap()];
    node.uncached("graphs product", &[("SAVE", theirs)]);
    // The file is made of a hit.
    node.run("graphs product");
    node.move_home();
    node.observe(node.script("graphs product").env("SAVE", ours)).compiled_nothing();
    node.uncached("graphs product", &[("LOAD", ours)]);
    assert_eq!(node.compiles(), [""; 0]);
    other.observe(other.script("graphs product").env("LOAD", theirs)).compiled_nothing();
    assert_eq!(other.daemon.stats().entries, 1, "only the hash of Triton");
}

fn what_is_not_served_is_counted_and_stores_nothing(release: &Release) {
    let mut node = frugal(Node::new(release));
    assert_eq!(node.run("graphs ahead_of_time").summary["bypass_reasons"]["not-served"], 1);
    node.why("AOTInductor");

    node.set("TORCH_CACHING_PRECOMPILE", "1");
    // The oldest release has no such variable.
    if node.run("graphs product").stdout.contains("precompiles True") {
        node.why("as for precompiling");
        assert!(!node.jitcache(&["ls"]).succeed().stdout.contains("torch/autograd"));
        node.move_home();
        assert_eq!(node.run("graphs product").summary["misses"], 0);
    }
}

fn another_setting_or_cpu_compiles_again(release: &Release) {
    let (cluster, work) = (need!(Cluster::new()), "graphs setting");
    let [first, second] = [(); 2].map(|()| frugal(cluster.node(release)));
    let original = first.run(work).stdout;
    // Older releases take a number, and newer ones the compiler's word.
    let config =
        "import torch._inductor.config as it; print(it.cpp.enable_floating_point_contract_flag)";
    let default = first.command(&first.python).args(["-c", config]).succeed().stdout;
    let on = if default == "off\n" { "fast" } else { "1" };
    let setting = ("TORCHINDUCTOR_CPP_ENABLE_FLOATING_POINT_CONTRACT_FLAG", on);
    let expected = first.uncached(work, &[setting]);
    assert_ne!(expected, original);
    assert_eq!(first.observe(first.script(work).envs([setting])).stdout, expected);
    first.why("CONTRACT_FLAG=");
    assert_eq!(second.observe(second.script(work).envs([setting])).compiled_nothing(), expected);

    let elsewhere = first.observe(&mut need!(first.on_another_cpu(work)));
    assert!(elsewhere.count("graph") == 1 && elsewhere.count("g++") > 0, "{elsewhere:#?}");
    first.why("+avx2 → (none)");
    assert_eq!(
        second.observe(&mut need!(second.on_another_cpu(work))).compiled_nothing(),
        original
    );
}

fn eight_ranks_compile_once_though_the_first_is_killed(release: &Release) {
    let (mut node, work) = (frugal(Node::new(release)), "graphs training");
    let (outputs, mut compiles) = node.eight_ranks(work);
    compiles.sort();
    assert_eq!(compiles, ["g++", "g++", "graph", "graph"]);
    assert_eq!(outputs, vec![node.uncached(work, &[]); 7]);
}

fn an_audit_agrees_and_its_own_cache_serves_without_a_daemon(release: &Release) {
    let (mut node, work) = (frugal(Node::new(release)), "graphs training");
    let cold = node.run(work);
    node.move_home();
    let audit = node.observe(&mut node.script_with(&["--audit"], work));
    assert_eq!((audit.count("graph"), &audit.stdout), (2, &cold.stdout));
    let [audits, wrong, unjudged] =
        ["audits", "mismatches", "unjudged"].map(|it| audit.summary[it].as_u64().unwrap());
    let entries = node.daemon.stats().entries;
    assert!(entries >= 5, "the trace, two graphs and their libraries");
    assert!(audits >= entries && wrong + unjudged == 0, "{audit:#?}");

    node.jitcache(&["clear"]).succeed();
    let cleared = node.run(work);
    assert_eq!([cleared.count("graph"), cleared.count("g++")], [2, 2]);
    node.daemon.terminate();
    assert_eq!(node.run(work).compiled_nothing(), cold.stdout);
}

/// Two ranks on gloo, each on one of `nodes` in a new container. Returns each node's count of graphs.
fn job(nodes: [&Node; 2], case: &str) -> [usize; 2] {
    for node in nodes {
        fs::remove_dir_all(node.path("tmp"))
            .and_then(|()| fs::create_dir(node.path("tmp")))
            .unwrap();
        node.write("calls", "");
    }
    let python = nodes[0].python.to_str().unwrap();
    let mut command = nodes[0].run_with(&[], &[python, "-m", "torch.distributed.run"]);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    command.args(["--nproc-per-node=2", "--master-addr=127.0.0.1", "--no-python"]);
    command.arg(format!("--master-port={port}")).env("GLOO_SOCKET_IFNAME", "lo");
    command
        .arg(source("frameworks/rank.sh"))
        .arg(python)
        .args(arguments(&format!("graphs {case}")));
    command.env("NODE_0", nodes[0].root()).env("NODE_1", nodes[1].root());
    // Some releases of gloo print too.
    let printed = nodes[0].observe(&mut command).stdout;
    assert_eq!(printed.matches(&format!("{case} [3.0, 3.0]\n")).count(), 2, "{printed}");
    nodes.map(|node| node.compiles().iter().filter(|it| *it == "graph").count())
}

fn a_job_ends_with_one_rank_warm_and_one_cold(release: &Release) {
    let [warm, cold] = [(); 2].map(|()| frugal(Node::new(release)));
    assert_eq!(job([&warm, &warm], "ranks"), [3, 3], "each rank's collective, and one backward");
    assert_eq!(job([&warm, &cold], "ranks"), [0, 2]);
}

/// If the warm rank hit, the cold one would wait for it in the partitioner for ever.
fn ranks_that_compile_together_are_left_to_it(release: &Release) {
    let [warm, cold] = [(); 2].map(|()| frugal(Node::new(release)));
    job([&warm, &warm], "together");
    assert_eq!(job([&warm, &cold], "together"), [2, 2]);
    warm.why("torch._functorch.config._");
}

#[test]
#[ignore = "long suite"]
fn a_public_model_compiles_once() {
    let mut node = frugal(Node::new(&need!(Release::find("frameworks-newest"))));
    let downloads = node.path("models");
    node.set("HF_HOME", downloads).set("HF_HUB_DISABLE_TELEMETRY", "1");
    let for_downloads = ["HF_HUB_", "HF_ENDPOINT", "SSL_CERT_", "HTTPS_PROXY", "https_proxy"];
    for (name, value) in env::vars().filter(|it| for_downloads.iter().any(|p| it.0.starts_with(p)))
    {
        node.set(name, value);
    }
    let cold = node.run("graphs model");
    assert_ne!(cold.count("graph"), 0);
    node.move_home();
    assert_eq!(node.run("graphs model").compiled_nothing(), cold.stdout);
}
