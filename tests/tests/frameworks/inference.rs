//! vLLM and the kernel libraries of inference servers. Each change is compared with a fresh compile.

use std::collections::BTreeSet;
use std::fs;

use jitcache_tests::{DEADLINE, Run, need, nvcc, toolchain};
use serde_json::json;

use crate::node::{Cluster, Node, Ran, Release, arguments};

type Change<'a> = &'a [(&'a str, &'a str)];

const NEWEST: &str = "kernel-libraries";
/// With the releases that vLLM installs.
const VLLM: &str = "inference";

fn node(part: &str) -> Option<Node> {
    prepared(Node::new(&Release(toolchain::part(part)?)))
}

fn prepared(mut node: Node) -> Option<Node> {
    let nvcc = nvcc::pinned()?;
    let toolkit = nvcc.ancestors().nth(2).unwrap();
    node.set("CUDA_HOME", toolkit).set("CUTE_DSL_ARCH", "sm_90a");
    node.set("VLLM_TARGET_DEVICE", "cpu")
        .set("VLLM_NO_USAGE_STATS", "1")
        .set("HF_HUB_OFFLINE", "1");
    Some(node)
}

fn result(stdout: &str) -> &str {
    stdout.lines().find_map(|it| it.strip_prefix("result ")).expect(stdout)
}

fn in_a_new_home(node: &mut Node, work: &str, change: Change) -> Ran {
    node.move_home();
    node.observe(node.script(work).envs(change.iter().copied()))
}

/// Each change gives other code, which is built once and is that of a run with no cache.
fn each_is_built_once(node: &mut Node, work: &str, kind: &str, changes: &[Change]) {
    let mut results = BTreeSet::new();
    for change in changes {
        let (expected, cold) = (node.uncached(work, change), in_a_new_home(node, work, change));
        assert_eq!((result(&cold.stdout), cold.count(kind)), (result(&expected), 1), "{change:?}");
        assert_eq!(result(in_a_new_home(node, work, change).compiled_nothing()), result(&expected));
        assert!(results.insert(result(&expected).to_owned()), "{change:?} changes the code");
    }
}

/// Four cold replicas on each of two nodes. Returns their results, and all that they compiled.
fn eight_replicas(nodes: &mut [Node; 2], work: &str) -> (Vec<String>, Vec<String>) {
    let replicas = [0, 1, 0, 1, 0, 1, 0, 1].map(|at| {
        nodes[at].move_home();
        nodes[at].cached(&nodes[at].python).args(arguments(work)).start()
    });
    let outputs = replicas.map(|mut it| it.wait_within(10 * DEADLINE).success().stdout);
    let results = outputs.iter().map(|it| result(it).to_owned());
    (results.collect(), nodes.iter().flat_map(Node::compiles).collect())
}

fn two_nodes(cluster: &Cluster, part: &str) -> Option<[Node; 2]> {
    let release = Release(toolchain::part(part)?);
    Some([prepared(cluster.node(&release))?, prepared(cluster.node(&release))?])
}

/// Returns the node, whose cache has the kernel without any change.
fn cute(part: &str) -> Option<Node> {
    let mut node = node(part)?;
    each_is_built_once(&mut node, "cute_kernel", "passes", &[&[], &[("CUTE_DSL_ARCH", "sm_80")]]);
    node.why("sm_90a → sm_80");
    Some(node)
}

fn cute_in_full(part: &str) {
    let (mut node, work) = (need!(cute(part)), "cute_kernel");
    let changes: [Change; 3] =
        [&[("SCALE", "3")], &[("DTYPE", "Float16")], &[("OPTIONS", "--opt-level 0")]];
    each_is_built_once(&mut node, work, "passes", &changes);
    // The wrapper is added to a hit.
    let wrapped = [("OPTIONS", "--enable-tvm-ffi")];
    assert_eq!(
        in_a_new_home(&mut node, work, &wrapped).compiled_nothing(),
        node.uncached(work, &wrapped)
    );
    let dumped = in_a_new_home(&mut node, work, &[("OPTIONS", "--keep-ptx")]);
    assert_eq!(dumped.summary["bypass_reasons"], json!({"side-effect": 1}));
    assert_eq!(in_a_new_home(&mut node, work, &[("JITCACHE_SKIP", "cute")]).count("passes"), 1);
    let audit = node.observe(&mut node.script_with(&["--audit"], work)).summary;
    assert_eq!([&audit["audits"], &audit["mismatches"]], [1, 0]);
}

#[test]
#[ignore = "long suite"]
fn eight_replicas_of_cute_compile_once() {
    let cluster = need!(Cluster::new());
    let (results, compiles) =
        eight_replicas(&mut need!(two_nodes(&cluster, NEWEST)), "cute_kernel");
    assert_eq!((BTreeSet::from_iter(results).len(), compiles), (1, vec!["passes".to_owned()]));
}

/// Returns the node, whose cache has the kernel without any change.
fn tilelang(part: &str) -> Option<Node> {
    let (mut node, work) = (node(part)?, "tilelang_kernel");
    node.command(&node.python).args(arguments(work)).succeed();
    assert_eq!(node.run(work).count("lowering"), 1);
    node.why("as in a baked image");
    assert!(in_a_new_home(&mut node, work, &[]).compiles.is_empty());
    Some(node)
}

fn changes_to_tilelang(part: &str) {
    let (mut node, work) = (need!(tilelang(part)), "tilelang_kernel");
    let changes: [Change; 3] = [&[("SCALE", "3")], &[("ARCH", "sm_80")], &[("FAST", "1")]];
    each_is_built_once(&mut node, work, "lowering", &changes);

    let header = node.path("header.h").display().to_string();
    for function in ["sinf", "cosf"] {
        node.write("header.h", format!("#define chosen {function}\n"));
        each_is_built_once(&mut node, work, "lowering", &[&[("HEADER", &header)]]);
    }
    let edited = [("POSTPROCESS", "1")];
    let expected = node.uncached(work, &edited);
    assert_eq!(result(&in_a_new_home(&mut node, work, &edited).stdout), result(&expected));
}

#[test]
fn cute_at_its_newest() {
    need!(cute(NEWEST));
}

#[test]
fn tilelang_skips_its_lowering() {
    need!(tilelang(NEWEST));
}

#[test]
#[ignore = "long suite"]
fn cute_at_both_releases() {
    [NEWEST, VLLM].into_iter().for_each(cute_in_full);
}

#[test]
#[ignore = "long suite"]
fn another_release_of_a_library_builds_for_itself() {
    let mut node = need!(node(NEWEST));
    for (work, kind) in [("cute_kernel", "passes"), ("tilelang_kernel", "lowering")] {
        for part in [NEWEST, VLLM] {
            node.python = Release(need!(toolchain::part(part))).python();
            each_is_built_once(&mut node, work, kind, &[&[]]);
        }
    }
}

#[test]
#[ignore = "long suite"]
fn sglangs_use_of_torch_compile_hits() {
    let mut node = need!(node("sglang"));
    each_is_built_once(&mut node, "sglang_model", "graph", &[&[], &[("SCALE", "3")]]);
}

#[test]
#[ignore = "long suite"]
fn tilelang_at_both_releases() {
    for part in [NEWEST, VLLM] {
        changes_to_tilelang(part);
        let (mut node, work) = (need!(node(part)), "tilelang_kernel tune");
        let mut tune = |change| {
            let ran = in_a_new_home(&mut node, work, change);
            (result(&ran.stdout).to_owned(), ran.count("lowering"), ran.count("timing"))
        };
        assert_eq!(tune(&[]), ("64".into(), 2, 2));
        assert_eq!(tune(&[]), ("64".into(), 0, 1), "it checks the one that was chosen");
        assert_eq!(tune(&[("GPU", "two"), ("BEST", "32")]), ("32".into(), 0, 2));
    }
}

#[test]
#[ignore = "long suite"]
fn flashinfer_tunes_once_for_a_gpu_and_its_ranks_agree() {
    let (mut node, work) = (need!(node(VLLM)), "flashinfer_tuning");
    let cold = in_a_new_home(&mut node, work, &[]);
    assert_eq!((result(&cold.stdout), cold.count("timing")), ("(2, 'halves')", 4));
    let warm = in_a_new_home(&mut node, work, &[]);
    assert_eq!((warm.count("timing"), warm.stdout), (0, cold.stdout));
    let other = in_a_new_home(&mut node, work, &[("GPU", "two"), ("BEST", "1")]);
    assert_eq!(result(&other.stdout), "(1, 'whole')");

    for (round, (skipped, timings)) in [("", 8), ("", 0), ("flashinfer", 8)].into_iter().enumerate()
    {
        node.write("calls", "");
        let meeting = node.path(format!("meeting{round}"));
        let ranks = [("0", ""), ("1", skipped)].map(|(rank, skipped)| {
            let mut command = node.cached(&node.python);
            command.args(arguments(work)).env("MEETING", &meeting);
            command.envs([("RANK", rank), ("JITCACHE_SKIP", skipped)]).start()
        });
        ranks
            .into_iter()
            .for_each(|mut it| assert_eq!(result(&it.wait().success().stdout), "(2, 'halves')"));
        assert_eq!(
            node.compiles().iter().filter(|it| *it == "timing").count(),
            timings,
            "round {round}"
        );
    }
}

/// Writes `model/config.json`, and returns the work that runs it.
fn model(node: &Node, architecture: &str, kind: &str, epsilon: f64) -> String {
    let config = json!({
        "architectures": [architecture], "model_type": kind, "rms_norm_eps": epsilon,
        "hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 512,
        "max_position_embeddings": 256, "num_experts": 4, "num_experts_per_tok": 2,
        "moe_intermediate_size": 128,
    });
    let file = node.write("model/config.json", config.to_string());
    format!("vllm_model {}", file.parent().unwrap().display())
}

/// Only the host's compiler and the inspection of the class still hit.
const AFRESH: (&str, &str) = ("JITCACHE_SKIP", "vllm/model,torch/graph,torch/autograd");

const OWN_MODEL: &str = "\
import os
from vllm.model_executor.models import llama

SCALE = float(os.environ.get('SCALE', '1'))

class Layer(llama.LlamaDecoderLayer):
    def forward(self, *args):
        hidden, residual = super().forward(*args)
        return hidden * SCALE, residual

class Model(llama.LlamaForCausalLM):
    def __init__(self, *, vllm_config, prefix=''):
        super().__init__(vllm_config=vllm_config, prefix=prefix, layer_type=Layer)
";

const PLUGIN: &str = "\
def register():
    from vllm.model_executor.layers.activation import SiluAndMul
    SiluAndMul.forward_native = staticmethod(lambda x: x[..., : x.shape[-1] // 2].tanh())
";

#[test]
#[ignore = "long suite"]
fn a_replica_of_vllm_traces_nothing_unless_something_has_changed() {
    let mut node = need!(node(VLLM));
    let work = model(&node, "LlamaForCausalLM", "llama", 1e-6);
    let code = node.write("code/own.py", OWN_MODEL);
    node.set("PYTHONPATH", code.parent().unwrap()).set("NATIVE", "own:Model");
    let mut seen = BTreeSet::new();
    let mut check = |node: &mut Node, change: Change, traces: &str| {
        let ran = in_a_new_home(node, &work, change);
        assert!(!ran.stderr.contains("Exception ignored"), "{}", ran.stderr);
        let fresh = in_a_new_home(node, &work, &[change, &[AFRESH]].concat());
        let hash = result(&fresh.stdout).split(' ').next().unwrap().to_owned();
        assert_eq!(result(&ran.stdout), format!("{hash} {traces}"), "{change:?}");
        assert!(seen.insert(hash), "{change:?} changes the outputs");
    };
    check(&mut node, &[], "1");
    check(&mut node, &[("SEED", "1")], "0");
    check(&mut node, &[("SCALE", "2")], "1");
    node.why("SCALE=2.0");
    check(&mut node, &[("DTYPE", "bfloat16")], "1");
    check(&mut node, &[("QUANTIZATION", "rounded")], "1");
    fs::write(&code, OWN_MODEL.replace("hidden * SCALE", "hidden + SCALE + 1")).unwrap();
    check(&mut node, &[], "1");
    model(&node, "LlamaForCausalLM", "llama", 0.1);
    check(&mut node, &[], "1");
    node.why("config.rms_norm_eps=0.1");
    node.write("code/plugin.py", PLUGIN);
    node.write("code/plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n");
    node.write(
        "code/plugin-1.dist-info/entry_points.txt",
        "[vllm.general_plugins]\na = plugin:register\n",
    );
    check(&mut node, &[], "1");

    // Another release, in which a layer differs.
    let overlay = r#"cp -rs "${0%/bin/*}"/lib/python3.12/site-packages/vllm .; cd vllm
        sed -i 's/0\.36\.0/0.36.1/' _version.py
        sed -i 's/return hidden_states, residual/return -hidden_states, residual/' "$1""#;
    let mut copy = node.command("sh");
    copy.args(["-ec", overlay]).arg(&node.python);
    copy.arg("model_executor/models/llama.py").current_dir(node.path("code")).succeed();
    check(&mut node, &[], "1");
}

#[test]
#[ignore = "long suite"]
fn eight_replicas_of_a_mixture_of_experts_trace_and_compile_once() {
    let cluster = need!(Cluster::new());
    let mut nodes = need!(two_nodes(&cluster, VLLM));
    let work = model(&nodes[0], "Qwen3MoeForCausalLM", "qwen3_moe", 1e-6);
    let (mut results, compiles) = eight_replicas(&mut nodes, &work);
    results.sort();
    let hash = results[0].split(' ').next().unwrap();
    let traces = [0, 0, 0, 0, 0, 0, 0, 1];
    assert_eq!(results, traces.map(|it| format!("{hash} {it}")));

    let mut alone = need!(node(VLLM));
    assert_eq!(in_a_new_home(&mut alone, &work, &[]).compiles.len(), compiles.len());
    assert_ne!(compiles.len(), 0);
}

#[test]
#[ignore = "long suite"]
fn ranks_of_vllm_get_their_own_models() {
    let mut node = need!(node(VLLM));
    let work = model(&node, "Qwen3ForCausalLM", "qwen3", 1e-6);
    let mut round = |name: &str, skipped: [&str; 2]| {
        let meeting = node.path(name);
        let ranks = [0, 1].map(|rank| {
            node.move_home();
            let mut command = node.cached(&node.python);
            command.args(arguments(&work)).env("MEETING", &meeting).env("WORLD_SIZE", "2");
            command.env("RANK", rank.to_string()).env("JITCACHE_SKIP", skipped[rank]).start()
        });
        ranks.map(|mut it| result(&it.wait_within(5 * DEADLINE).success().stdout).to_owned())
    };
    let cold = round("cold", ["", ""]);
    let warm = cold.clone().map(|it| it.replace(" 1", " 0"));
    assert_ne!(cold, warm);
    assert_eq!(round("warm", ["", ""]), warm);
    assert_eq!(round("mixed", ["", AFRESH.1]), [&*warm[0], &cold[1]]);
}

#[test]
#[ignore = "long suite"]
fn a_model_of_vllms_transformers_backend_compiles_no_graph() {
    let mut node = need!(node(VLLM));
    let work = model(&node, "LlamaForCausalLM", "llama", 1e-6);
    let [cold, warm] = [(); 2].map(|()| in_a_new_home(&mut node, &work, &[]));
    assert_eq!(result(&warm.stdout), result(&cold.stdout));
    assert_eq!(warm.summary["misses"], 0, "{warm:#?}");
    let why = node.jitcache(&["why", "-n0"]).succeed().stdout;
    assert!(!why.lines().any(|it| it.contains("torch/graph") && it.contains("bypass")), "{why}");
}
