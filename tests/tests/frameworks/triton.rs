use std::fs;
use std::os::unix::fs::PermissionsExt;

use jitcache_tests::{Run, files_under, need, source, toolchain};

use crate::node::{Cluster, Node, Release};

on_each_release!(
    [
        a_second_node_builds_nothing,
        each_change_is_seen_in_the_same_home_and_on_a_second_node,
        its_own_cache_is_never_stored_and_serves_without_a_daemon,
        eight_ranks_compile_once_though_the_first_is_killed,
        an_audit_compares_instructions_and_damage_is_a_miss,
        amds_target_is_served,
        a_users_remote_cache_answers_our_misses_and_is_not_sent_our_hits
    ],
    [one_rank_tunes_unless_its_kernel_needs_the_others]
);

const KERNEL: &str = "cubins kernel";

fn a_second_node_builds_nothing(release: &Release) {
    let (cluster, work) = (need!(Cluster::new()), "cubins kernel error launcher autotuning");
    let (first, second) = (cluster.node(release), cluster.node(release));
    let (expected, cold) = (first.uncached(work, &[]), first.run(work));
    assert_eq!(cold.compiles, ["ptxas", "gcc", "benchmark of size"]);
    assert_eq!(cold.stdout, expected);
    // Triton 3.9's disassembler has a complaint.
    assert!(cold.stderr.lines().all(|line| line.starts_with("nvdisasm")), "{cold:#?}");
    let warm = second.run(work);
    assert_eq!([warm.compiled_nothing(), &warm.stderr], [&expected, &cold.stderr]);
    assert_eq!(warm.summary["hits"], 4, "with the hash of Triton itself");

    let other = second.observe(second.script("cubins autotuning").env("GPU", "two"));
    assert_eq!(other.stdout, "autotuning {'BLOCK': 64}\n");
    second.why("one → two");
}

fn each_change_is_seen_in_the_same_home_and_on_a_second_node(release: &Release) {
    let cluster = need!(Cluster::new());
    let (first, second) = (cluster.node(release), cluster.node(release));
    // It has the real one's version, which is all that Triton's key asks for.
    let counting = fs::read_to_string(source("frameworks/ptxas.sh")).unwrap();
    let other =
        first.write("other/ptxas", counting.replace(r#"PTXAS" "$@""#, r#"PTXAS" "$@" -O0"#));
    fs::set_permissions(&other, fs::Permissions::from_mode(0o755)).unwrap();
    let other = other.to_str().unwrap();
    let original = first.run(KERNEL).stdout;
    for (change, explanation) in [
        (&[("SCALE", "3")][..], "scale#"),
        (&[("BLOCK", "256")], "BLOCK=256"),
        (&[("DISABLE_PTXAS_OPT", "1")], "disable_ptxas_opt"),
        (&[("TRITON_PTXAS_PATH", other), ("TRITON_PTXAS_BLACKWELL_PATH", other)], "ptxas 1"),
    ] {
        let expected = first.uncached(KERNEL, change);
        assert_ne!(expected, original, "{change:?} changes the code");
        let run = |node: &Node| node.observe(node.script(KERNEL).envs(change.iter().copied()));
        let same_home = run(&first);
        assert_eq!((same_home.count("ptxas"), &same_home.stdout), (1, &expected), "{change:?}");
        first.why(explanation);
        assert_eq!(run(&second).compiled_nothing(), expected, "{change:?}");
    }
    assert_eq!(second.run(KERNEL).compiled_nothing(), original);
}

fn its_own_cache_is_never_stored_and_serves_without_a_daemon(release: &Release) {
    let mut node = Node::new(release);
    let (original, changed) = (node.run(KERNEL).stdout, node.uncached(KERNEL, &[("SCALE", "3")]));
    node.jitcache(&["clear"]).succeed();
    assert_eq!(node.run(KERNEL).compiles, ["ptxas"]);

    node.daemon.terminate();
    assert_eq!(node.run(KERNEL).compiled_nothing(), original);
    assert_eq!(node.observe(node.script(KERNEL).env("SCALE", "3")).stdout, changed);

    node.daemon.restart();
    node.move_home();
    let skipped = node.observe(node.script(KERNEL).env("JITCACHE_SKIP", "triton"));
    assert_eq!((skipped.count("ptxas"), skipped.stdout), (1, original));
}

fn eight_ranks_compile_once_though_the_first_is_killed(release: &Release) {
    let (mut node, work) = (Node::new(release), "cubins kernel launcher");
    let (outputs, compiles) = node.eight_ranks(work);
    assert_eq!(compiles, ["ptxas", "gcc"]);
    assert_eq!(outputs, vec![node.uncached(work, &[]); 7]);
}

fn one_rank_tunes_unless_its_kernel_needs_the_others(release: &Release) {
    let mut node = Node::new(release);
    let start = |node: &mut Node, work: &str| {
        node.move_home();
        node.cached(&node.python).arg(source("frameworks/cubins.py")).arg(work).start()
    };
    let stall = node.write("stall", "");
    node.set("COUNTER_STALL", &stall);
    let mut ranks = [(); 2].map(|()| start(&mut node, "autotuning"));
    ranks[0].wait_for("one waits", |_| node.daemon.stats().waiters == 1);
    fs::remove_file(stall).unwrap();
    let outputs = ranks.map(|mut rank| rank.wait().success().stdout);
    assert_eq!(outputs, ["autotuning {'BLOCK': 128}\n"; 2]);
    assert_eq!(node.compiles(), ["benchmark of size"]);

    node.set("RANKS", "3");
    let mut ranks = [(); 3].map(|()| start(&mut node, "tuning_twice"));
    let count = |size: &str| node.compiles().iter().filter(|it| it.ends_with(size)).count();
    ranks[0].wait_for("all have tuned twice", |_| {
        assert!(count("small") < 3 || node.daemon.stats().waiters == 0, "they wait again");
        count("large") == 3
    });
    ranks.iter_mut().for_each(|rank| _ = rank.wait().success());
}

fn an_audit_compares_instructions_and_damage_is_a_miss(release: &Release) {
    let mut node = Node::new(release);
    let original = node.run(KERNEL).stdout;
    // A cubin names its source's path, in its line table and in the messages of assertions.
    let copy = node.write("elsewhere/cubins.py", fs::read(source("frameworks/cubins.py")).unwrap());
    let audit = |node: &Node, variables: &[(&str, &str)]| {
        let mut command = node.run_with(&["--audit"], &[node.python.to_str().unwrap()]);
        command.arg(&copy).arg("kernel").env("PYTHONPATH", source("frameworks"));
        command.envs(variables.iter().copied()).finish();
        let summary = fs::read(node.path("summary")).unwrap();
        let summary: serde_json::Value = serde_json::from_slice(&summary).unwrap();
        ["audits", "mismatches", "unjudged"].map(|name| summary[name].as_u64().unwrap())
    };
    assert_eq!(audit(&node, &[]), [2, 0, 0], "the kernel, and the hash of Triton itself");

    node.daemon.terminate();
    let payloads = files_under(&node.store()).into_iter().filter_map(|path| {
        let content = fs::read(&path).unwrap();
        let at = content.windows(15).position(|it| it == b".visible .entry")?;
        Some((path, content, at))
    });
    let damaged = payloads.map(|(path, mut content, at)| {
        content[at] ^= 1;
        fs::remove_file(&path).and_then(|()| fs::write(path, content)).unwrap();
    });
    assert_ne!(damaged.count(), 0);
    node.daemon.restart();
    node.move_home();
    let mended = node.run(KERNEL);
    assert_eq!((mended.count("ptxas"), mended.stdout), (1, original));

    // The key knows the script that stands for ptxas, and not what that goes on to run.
    let real = node.command("printenv").arg("COUNTER_PTXAS").succeed().stdout;
    let other = node.write("unoptimized", format!("#!/bin/sh\nexec {} -O0 \"$@\"", real.trim()));
    fs::set_permissions(&other, fs::Permissions::from_mode(0o755)).unwrap();
    assert_eq!(audit(&node, &[("COUNTER_PTXAS", other.to_str().unwrap())]), [2, 1, 0]);
}

fn a_users_remote_cache_answers_our_misses_and_is_not_sent_our_hits(release: &Release) {
    let (mut node, work) = (Node::new(release), "cubins remote");
    let (filled, empty) = (node.path("filled"), node.path("empty"));
    let remote = [("REMOTE", filled.to_str().unwrap())];
    let (uploading, expected) = (node.uncached(work, &remote), node.uncached(work, &remote));
    assert!(!uploading.ends_with(" 0 uploads\n") && expected.ends_with(" 0 uploads\n"));
    assert_eq!(node.observe(node.script(work).envs(remote)).compiled_nothing(), expected);
    node.why("Triton's remote cache answered");

    node.set("REMOTE", &empty);
    assert_eq!(node.run(work).stdout, uploading);
    fs::remove_dir_all(&empty).unwrap();
    node.move_home();
    assert_eq!(node.run(work).compiled_nothing(), expected);
}

fn amds_target_is_served(release: &Release) {
    let (mut node, work) = (Node::new(release), "cubins amd");
    // Triton 3.4 has no linker of its own.
    let linker = need!(toolchain::part("sycl")).join("bin/compiler/ld.lld");
    node.set("TRITON_HIP_LLD_PATH", &linker);
    let mut outputs = std::collections::BTreeSet::new();
    for change in [("UNREAD", "1"), ("GPU", "gfx90a"), ("KNOB", "1")] {
        let run = |node: &Node| node.observe(node.script(work).env(change.0, change.1));
        let cold = run(&node);
        assert_eq!((cold.count("hsaco"), &cold.stdout), (1, &node.uncached(work, &[change])));
        node.move_home();
        assert_eq!(run(&node).compiled_nothing(), cold.stdout);
        assert!(outputs.insert(cold.stdout), "{change:?} changes the code");
    }
}
