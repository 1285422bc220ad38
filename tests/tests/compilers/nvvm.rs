//! libNVVM, which needs no GPU.

use std::path::PathBuf;

use jitcache_tests::entries;
use jitcache_tests::{Rig, Run, Sandbox, Workload, assert_same_lines, cuda, images, need};

struct Nvvm {
    rig: Rig,
    folder: PathBuf,
    /// The step that adds libdevice.
    library: String,
}

impl Nvvm {
    fn new() -> Option<Self> {
        let (folder, mut sandbox) =
            (images::site_packages("compilers")?.join("nvidia/cu13"), Sandbox::new());
        sandbox.set("LD_LIBRARY_PATH", folder.join("lib"));
        sandbox.set("LD_PRELOAD", Workload::c("counter/nvvm.c").shared("libcounter.so").build());
        let library = format!("lazy={}", folder.join("nvvm/libdevice/libdevice.10.bc").display());
        Some(Self { rig: Rig::new(sandbox), folder, library })
    }

    fn workload(&self) -> Workload {
        Workload::c("cuda/nvvm.c").arg("-isystem").arg(self.folder.join("include"))
    }

    fn linked(&self) -> PathBuf {
        self.workload().arg(self.folder.join("lib/libnvvm.so.4")).build()
    }
}

/// A kernel that calls libdevice's `function`.
fn module(function: &str) -> String {
    format!(
        "target triple = \"nvptx64-nvidia-cuda\"
         target datalayout = \"e-i64:64-i128:128-v16:16-v32:32-n16:32:64\"
         declare float @__nv_{function}(float)
         define void @value(float* %out) {{
           %x = load float, float* %out
           %y = call float @__nv_{function}(float %x)
           store float %y, float* %out
           ret void
         }}
         !nvvm.annotations = !{{!0}}
         !0 = !{{void (float*)* @value, !\"kernel\", i32 1}}
         !nvvmir.version = !{{!1}}
         !1 = !{{i32 2, i32 0}}"
    )
}

#[test]
fn a_second_process_compiles_nothing_and_each_input_counts() {
    let (nvvm, sine, cosine) = (need!(Nvvm::new()), module("sinf"), module("cosf"));
    let (rig, library) = (&nvvm.rig, &*nvvm.library);
    let opening = nvvm.workload().args(["-DBY_DLSYM", "-ldl"]).build();
    for steps in [
        &[&sine, library, "compile"][..],
        &[&cosine, library, "compile"],
        &[&sine, "compile"],
        &[&sine, library, "-arch=compute_90", "compile"],
        &[&sine, library, "-gen-lto", "compile"],
        &[&cosine, "-ftz=1", "compile", library, "-ftz=1", "compile"],
    ] {
        let output = rig.caches(nvvm.linked(), steps);
        assert!(!output.contains("error"), "{output}");
        assert_same_lines("dlsym", &output, &rig.hit(rig.cached(&opening).args(steps)));
    }
    rig.miss(rig.cached(nvvm.linked()).args([&sine, "compile"]).env("NVVM_IR_VER_CHK", "0"));
}

#[test]
fn errors_and_verifications_are_the_librarys_own_after_a_hit_too() {
    let (nvvm, sine) = (need!(Nvvm::new()), module("sinf"));
    let steps = [&sine, "verify", "compile", "-bad", "verify", "compile", "junk", "compile"];
    let (output, warm) = nvvm.rig.compare(nvvm.linked(), &steps);
    assert!(output.contains("-bad is an unsupported") && output.contains("step 8: 9"), "{output}");
    let real = nvvm.rig.observe(nvvm.rig.command(nvvm.linked()).args(steps)).1;
    assert!(warm.compiles() < real.compiles(), "{warm:?} {real:?}");
}

#[test]
fn a_recording_is_replayed_and_the_doctor_sees_a_hit() {
    let (nvvm, sine) = (need!(Nvvm::new()), module("sinf"));
    let (rig, steps) = (&nvvm.rig, [&sine, &*nvvm.library, "-arch=compute_90", "compile"]);
    rig.miss(rig.cached(nvvm.linked()).args(steps).env("JITCACHE_RECORD", "1"));
    cuda::remove_binaries(rig);
    rig.miss(&mut rig.jitcache(&["prewarm", "--recorded"]));
    rig.hit(rig.cached(nvvm.linked()).args(steps));

    let report = rig.jitcache(&["doctor"]).env("OCL_ICD_VENDORS", rig.path("work")).finish().stdout;
    assert!(
        report.lines().any(|it| it.contains("libNVVM") && it.ends_with("then a hit")),
        "{report}"
    );
}

#[test]
fn an_audit_finds_a_stale_entry() {
    let (nvvm, sine, cosine) = (need!(Nvvm::new()), module("sinf"), module("cosf"));
    entries::finds_a_stale_entry(
        &nvvm.rig,
        "nvvm/compile",
        nvvm.linked(),
        [&[&sine, "compile"], &[&cosine, "compile"]],
    );
}
