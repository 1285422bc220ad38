//! Whatever changes, a program under jitcache gives what it gives with no cache at all.

use std::path::Path;

use jitcache_tests::released::{SECOND, Version};
use jitcache_tests::{need, product, seed};
use serde_json::{Value, json};

use crate::node::{Node, Release};

on_each_release!([each_kind_in_triton, each_kind_in_jax], [each_kind_in_torch]);

/// One or more for each way in which a trace or a compile can differ unseen by torch's own key.
const TORCH_KINDS: &str = "aliasing,fake-of-a-mutating-operator,joint-pass,log,\
    lowering-of-a-fallback,number,offset,override,patched-function,pattern,probe,rank,standalone,\
    subclass-in-dtensor";

fn compare(node: &mut Node, jitcache: &Path, arguments: &str) -> Value {
    node.unset("TRITON_PTXAS_PATH").unset("TRITON_PTXAS_BLACKWELL_PATH");
    node.drive("differential/compare", jitcache, &format!("{arguments} --seed {}", seed()))
}

#[track_caller]
fn passes(release: &Release, arguments: &str) {
    let report = compare(&mut Node::new(release), &product::jitcache(), arguments);
    assert!(report["failed"] == json!([]) && report["hits"].as_u64() > Some(0), "{report}");
}

fn each_kind_in_triton(release: &Release) {
    passes(release, "triton");
}

fn each_kind_in_jax(release: &Release) {
    passes(release, "jax");
}

fn each_kind_in_torch(release: &Release) {
    passes(release, "torch");
}

#[test]
fn some_kinds_in_torch() {
    passes(&need!(Release::find("frameworks")), "torch --kinds aliasing,number,patched-function");
}

#[test]
#[ignore = "long suite"]
fn a_thousand_random_changes() {
    let release = need!(Release::find("frameworks"));
    for changes in ["torch --changes 200", "triton --changes 300", "jax --changes 500"] {
        passes(&release, changes);
    }
}

#[test]
#[ignore = "long suite"]
fn the_last_releases_faults_are_found() {
    let (release, old) = (need!(Release::find("frameworks")), need!(Version::of(SECOND)));
    for (framework, kinds) in [
        ("torch", TORCH_KINDS),
        ("triton", "flags,header-named-by-a-macro,patched-stage,static-library,variable"),
        ("jax", "compiler-pass,patched-compiler"),
    ] {
        let mut node = Node::new(&release);
        node.daemon.terminate();
        node.daemon = old.daemon(&node, &[]);
        let arguments = format!("{framework} --kinds {kinds}");
        let report = compare(&mut node, &old.0.join("jitcache"), &arguments);
        assert_eq!(report["failed"], json!(Vec::from_iter(kinds.split(','))));
    }
}

#[test]
#[ignore = "long suite"]
fn public_samples_of_operators_equal_the_uncached_compile() {
    let node = Node::new(&need!(Release::find("frameworks-newest")));
    let report = node.drive("op_info", &product::jitcache(), "100 1");
    assert!(report["operators"].as_u64() >= Some(100) && report["differing"] == json!([]));
    let [cold, warm] = [0, 1].map(|run| &report["graphs"][run]);
    assert!(cold["compiled"].as_u64() >= Some(100) && warm["compiled"] == 0, "{report}");
}

#[test]
#[ignore = "long suite"]
fn public_models_on_two_ranks_have_the_uncached_losses() {
    let node = Node::new(&need!(Release::find("frameworks-newest")));
    for model in ["llama", "neox", "bert"] {
        for way in ["ddp", "fsdp", "tensor"] {
            let jobs = node.drive("parallel", &product::jitcache(), &format!("{model} {way}"));
            // Whether each rank compiles.
            let expected = [("warm", [false, false]), ("mixed", [false, true])];
            for rank in 0..2 {
                for job in ["cold", "warm", "mixed"] {
                    assert_eq!(
                        jobs[job][rank]["losses"], jobs["uncached"][rank]["losses"],
                        "{job}"
                    );
                }
                // This release's own key for a graph with a mesh differs in each process.
                for (job, compiles) in expected.iter().filter(|_| way != "tensor") {
                    assert_eq!(jobs[job][rank]["miss"] != 0, compiles[rank], "{job}");
                }
            }
        }
    }
}
