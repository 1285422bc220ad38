use jitcache_tests::{Run, Signal, need};

use crate::node::{Cluster, Node, Release, arguments};

on_each_release!(
    [
        a_second_node_compiles_nothing_and_sees_each_change,
        a_bundle_serves_and_so_does_the_users_folder_without_a_daemon,
        eight_ranks_compile_once_though_the_first_is_killed,
        an_audit_judges_each_hit
    ],
    []
);

const GRADIENT: &str = "executables gradient";

fn a_second_node_compiles_nothing_and_sees_each_change(release: &Release) {
    let cluster = need!(Cluster::new());
    let (first, second) = (cluster.node(release), cluster.node(release));
    for (change, explanation) in [
        (&[][..], "new code"),
        (&[("SCALE", "3")], "jit_loss#"),
        (&[("SIZE", "5")], "argument0=5xf32"),
        (&[("XLA_FLAGS", "--xla_cpu_max_isa=SSE4_2")], "--xla_cpu_max_isa=SSE4_2"),
    ] {
        let run = |node: &Node| node.observe(node.script(GRADIENT).envs(change.iter().copied()));
        let (expected, cold) = (first.uncached(GRADIENT, change), run(&first));
        assert_eq!((cold.count("xla"), &cold.stdout), (1, &expected), "{change:?}");
        first.why(explanation);
        let warm = run(&second);
        assert_eq!([warm.compiled_nothing(), &warm.stderr], [&expected, ""], "{change:?}");
    }
    for (node, compiles) in [(&first, 1), (&second, 0)] {
        assert_eq!(node.observe(&mut need!(node.on_another_cpu(GRADIENT))).count("xla"), compiles);
    }
    first.why("+avx2 → (none)");
}

fn a_bundle_serves_and_so_does_the_users_folder_without_a_daemon(release: &Release) {
    let (mut node, other) = (Node::new(release), Node::new(release));
    let cold = node.run("executables gradient callback");
    assert!(cold.stdout.ends_with("callback [0.0, 2.0, 4.0, 6.0]\n"), "{cold:?}");
    assert_eq!(cold.summary["bypass_reasons"]["host-callback"], 1);
    let serialized = node.run("executables serialized").stdout;
    assert_eq!(node.run("executables serialized").compiled_nothing(), serialized);
    let bundle = node.path("bundle");
    node.jitcache(&["export"]).arg(&bundle).succeed();
    other.jitcache(&["import"]).arg(&bundle).succeed();
    assert!(cold.stdout.starts_with(other.run(GRADIENT).compiled_nothing()));
    assert_eq!(other.observe(other.script(GRADIENT).env("JITCACHE_SKIP", "jax")).count("xla"), 1);

    let folder = node.path("folder");
    node.set("JAX_COMPILATION_CACHE_DIR", folder);
    node.set("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0").set("SCALE", "3");
    assert_eq!(node.run(GRADIENT).count("xla"), 1);
    node.daemon.terminate();
    node.run(GRADIENT).compiled_nothing();
}

fn eight_ranks_compile_once_though_the_first_is_killed(release: &Release) {
    let mut node = Node::new(release);
    let (outputs, compiles) = node.eight_ranks(GRADIENT);
    assert_eq!(compiles, ["xla"]);
    assert_eq!(outputs, vec![node.uncached(GRADIENT, &[]); 7]);
}

fn an_audit_judges_each_hit(release: &Release) {
    let node = Node::new(release);
    node.run(GRADIENT);
    // Locations and the names of variables are not in the key.
    let text = std::fs::read_to_string(&arguments(GRADIENT)[0]).unwrap();
    let renamed = text.replace("loss(x:", "loss(y:").replace("tanh(x)", "tanh(y)");
    let copy = node.write("elsewhere.py", format!("\n\n{renamed}"));
    let mut audit = node.run_with(&["--audit"], &[node.python.to_str().unwrap()]);
    audit.arg(copy).arg("gradient").env("PYTHONPATH", jitcache_tests::source("frameworks"));
    let summary = node.observe(&mut audit).summary;
    assert_eq!(["audits", "mismatches", "unjudged"].map(|it| &summary[it]), [1, 0, 0]);
}

#[test]
fn ctrl_c_ends_a_wait_for_another_process() {
    let node = Node::new(&need!(Release::find("frameworks")));
    let start = || {
        let mut command = node.cached("env");
        command.arg("--default-signal=INT").arg(&node.python).args(arguments(GRADIENT));
        command.env("COUNTER_STALL", node.root()).start()
    };
    let mut holder = start();
    holder.wait_for("it compiles", |_| !node.compiles().is_empty());
    let mut waiter = start();
    waiter.wait_for("it waits", |_| node.daemon.stats().waiters == 1);
    waiter.signal(Signal::INT);
    let output = waiter.wait();
    assert!(output.stderr.contains("KeyboardInterrupt") && holder.is_running(), "{output}");
    assert_eq!(node.compiles(), ["xla"]);
}

#[test]
fn a_new_node_hashes_jaxlib_before_its_first_compile() {
    let node = Node::new(&need!(Release::find("frameworks")));
    assert_eq!(node.run("executables hashed").compiled_nothing(), "hashed True\n");
}
