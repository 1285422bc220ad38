//! NVIDIA Warp, which compiles without a GPU. Its NVRTC is counted from below.

use std::process::Command;

use jitcache_tests::gpu::in_new_home;
use jitcache_tests::images::site_packages;
use jitcache_tests::{Rig, Run, Sandbox, cuda, need, source, toolchain};

fn rig() -> Rig {
    let mut sandbox = Sandbox::new();
    sandbox.set("LD_PRELOAD", cuda::counter()).write("work/value.h", "#define VALUE 5\n");
    Rig::new(sandbox)
}

fn compile(rig: &Rig, mut python: Command, suffixes: &[&str]) -> Command {
    python.arg(source("frameworks/warp_kernel.py")).args(suffixes);
    in_new_home(rig, python)
}

#[test]
fn a_new_home_compiles_nothing_until_a_header_or_an_option_changes() {
    let (rig, python) = (rig(), need!(toolchain::part("warp")).join("bin/python"));
    let mut outputs = std::collections::BTreeSet::new();
    for (value, variable) in [(5, "UNREAD"), (6, "UNREAD"), (6, "FAST")] {
        rig.write("work/value.h", format!("#define VALUE {value}\n"));
        let run = |python| {
            let mut command = compile(&rig, python, &["cubin", "ptx"]);
            command.env(variable, "1");
            command
        };
        let expected = rig.miss(&mut run(rig.command(&python)));
        assert_eq!(rig.miss(&mut run(rig.cached(&python))), expected);
        assert_eq!(rig.hit(&mut run(rig.cached(&python))), expected);
        assert!(outputs.insert(expected));
    }
    let mut audit = rig.jitcache(&["run", "--audit", "--summary-file", "summary", "--"]);
    audit.arg(&python);
    rig.miss(&mut compile(&rig, audit, &["cubin"]));
    let summary = rig.command("cat").arg("summary").succeed().json();
    assert_eq!(["audits", "mismatches", "unjudged"].map(|it| &summary[it]), [1, 0, 0]);
}

#[test]
fn a_copy_elsewhere_hits_until_its_own_headers_differ_and_an_error_is_warps() {
    let (rig, python) = (rig(), need!(toolchain::part("warp")).join("bin/python"));
    let run = || compile(&rig, rig.cached(&python), &["cubin"]);
    let first = rig.miss(&mut run());
    let (installed, copy) = (need!(site_packages("warp")).join("warp"), rig.path("work/copy"));
    std::fs::create_dir(&copy).unwrap();
    rig.command("cp").arg("-r").arg(installed).arg(&copy).succeed();
    assert_eq!(rig.hit(run().env("PYTHONPATH", &copy)), first);

    rig.write("work/copy/warp/native/vec.h", "#error the header was read\n");
    let failed = run().env("PYTHONPATH", &copy).finish();
    let expected = ["the header was read", "CUDA kernel build failed"];
    assert!(expected.iter().all(|text| failed.stderr.contains(text)), "{failed}");
    assert_eq!(failed.stderr.matches("#error directive").count(), 1, "{failed}");
}
