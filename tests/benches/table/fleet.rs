//! Jobs that need no GPU, each on a new node whose store is 30 ms away.

use std::{ffi::OsString, fs, process::Command};

use jitcache_tests::{Run, Sandbox, nvcc, source, toolchain};
use serde_json::Value;

use crate::{
    distance::Site,
    measure::{interleave, wall},
    report::{Report, Target},
};

/// `words` is the job. `peer` is cold when it first runs, and has its own cache from then on.
fn compare(report: &mut Report, job: &str, words: &[OsString], peer: &mut Command) {
    let site = Site::at(30);
    let on_a_new_node = |may_miss: bool| {
        let node = site.node();
        let mut command = node.jitcache(&["run", "--summary-file", "summary", "--"]);
        let seconds = wall(command.args(words).env("JAX_PLATFORMS", "cpu"));
        let summary: Value =
            serde_json::from_slice(&fs::read(node.path("work/summary")).unwrap()).unwrap();
        assert!(may_miss || (summary["misses"] == 0 && summary["hits"] != 0), "{summary}");
        seconds
    };
    report.cost(&format!("{job}, no cache"), [wall(peer)]);
    report.cost(&format!("{job}, first run"), [on_a_new_node(true)]);
    let samples = interleave(5, || on_a_new_node(false), || wall(peer));
    report.row(&format!("{job}, new node"), "its own warm cache", Target::None, samples);
}

pub fn frameworks(report: &mut Report) {
    let python = toolchain::part("frameworks").expect("the frameworks").join("bin/python");
    for (job, script) in
        [("Triton", "triton_product"), ("JAX", "jax_transformer"), ("torch.compile", "torch_gpt")]
    {
        let (script, home) = (source(format!("frameworks/timed/{script}.py")), Sandbox::new());
        let words = [python.clone().into(), script.into(), "cpu".into()];
        let mut peer = home.command(&python);
        peer.args(&words[1..]).env("JAX_PLATFORMS", "cpu");
        peer.env("JAX_COMPILATION_CACHE_DIR", home.path("jax"));
        peer.env("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0");
        compare(report, job, &words, &mut peer);
    }
}

/// Its own cache is ccache.
pub fn cmake(report: &mut Report) {
    let (mut sandbox, nvcc) = (Sandbox::new(), nvcc::pinned().expect("nvcc"));
    let [cmake, ccache] = ["cmake", "ccache"].map(|name| nvcc::tool(name).expect(name));
    // These packages have lib/, where nvcc's profile says lib64/.
    sandbox.set("LIBRARY_PATH", nvcc.ancestors().nth(2).unwrap().join("lib"));
    sandbox.set("CUDACXX", &nvcc).set("CUDAARCHS", "80");
    let [ours, theirs] = [("ours", None), ("theirs", Some(&ccache))].map(|(folder, launcher)| {
        let mut configure = sandbox.command(&cmake);
        for name in ["CMAKE_CUDA_COMPILER_LAUNCHER", "CMAKE_CXX_COMPILER_LAUNCHER"] {
            configure.envs(launcher.map(|it| (name, it)));
        }
        let folder = sandbox.path(folder);
        configure.arg("-S").arg(source("cuda/project")).arg("-B").arg(&folder).succeed();
        [cmake.clone().into(), "--build".into(), folder.into(), "--clean-first".into()]
    });
    compare(report, "A CMake build", &ours, sandbox.command(&cmake).args(&theirs[1..]));
    let mut counts = sandbox.command(&ccache);
    let counts = counts.args(["--print-stats", "--format=json"]).succeed().json();
    assert_eq!(counts["direct_cache_hit"], 5 * 3, "{counts}");
}
