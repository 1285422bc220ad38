//! The CUDA driver's loads in situations that one real GPU cannot make. `gpu.rs` has the rest.

use std::{fs, path::PathBuf};

use jitcache_tests::{Rig, Run, Sandbox, Workload, images, need};

const COLD: &str = "compile sm_75, load sm_90a";
const WARM: &str = "load sm_90a";
const ORDINARY: &str = "load the image";

const COMPILER: &str = "libnvidia-ptxjitcompiler.so.1";

struct Machine {
    rig: Rig,
    program: PathBuf,
    image: PathBuf,
}

impl Machine {
    fn new(gpus: &str) -> Self {
        let driver = Workload::c("cuda/fake_driver.c").arg("-Wl,-soname,libcuda.so.1");
        let driver = driver.shared("libcuda.so.1").build();
        let compiler = Workload::c("cuda/fake_compiler.c").shared(COMPILER).build();
        let mut rig = Rig::new(Sandbox::new());
        rig.write("lib/libcuda.so.1", fs::read(&driver).unwrap());
        rig.write(format!("lib/{COMPILER}"), fs::read(compiler).unwrap());
        let folders = format!("{0}/first:{0}/lib", rig.root().display());
        rig.set("LD_LIBRARY_PATH", folders);
        rig.set("FAKE_GPUS", gpus).set("FAKE_CURRENT", "0");
        let image = rig.write("image.ptx", ".version 8.0\n.target sm_75\n");
        Self { rig, program: Workload::c("cuda/load.c").arg(driver).build(), image }
    }

    /// What the driver is asked to do.
    fn load(&self, kind: &str) -> String {
        self.load_with(kind, &[])
    }

    fn load_with(&self, kind: &str, options: &[&str]) -> String {
        let output =
            self.rig.cached(&self.program).arg(kind).arg(&self.image).args(options).succeed();
        output.stdout.lines().collect::<Vec<_>>().join(", ")
    }

    #[track_caller]
    fn assert_bypassed(&self, reason: &str) {
        let bypasses = self.rig.daemon.stats().counters.unwrap().bypasses;
        assert!(bypasses.contains_key(reason), "{bypasses:?}");
    }
}

#[test]
fn like_gpus_share_a_cubin_and_unlike_ones_never_do() {
    let mut machine = Machine::new("90,90");
    assert_eq!([machine.load("library"), machine.load("library")], [COLD, WARM]);
    machine.rig.set("FAKE_GPUS", "90,80");
    assert_eq!([machine.load("library"), machine.load("module")], [ORDINARY, WARM]);
    machine.assert_bypassed("mixed-gpus");
    machine.rig.set("FAKE_CURRENT", "1");
    assert_eq!(machine.load("module"), "compile sm_75, load sm_80");
}

#[test]
fn a_library_needs_no_context() {
    let mut machine = Machine::new("90");
    machine.rig.unset("FAKE_CURRENT");
    assert_eq!(["library", "library", "module"].map(|it| machine.load(it)), [COLD, WARM, ORDINARY]);
}

#[test]
fn only_the_drivers_own_compiler_is_used() {
    let machine = Machine::new("90");
    let (own, other) = (format!("lib/{COMPILER}"), format!("first/{COMPILER}"));
    let other = machine.rig.write(other, fs::read(machine.rig.path(&own)).unwrap());
    assert_eq!(machine.load("module"), ORDINARY);
    machine.assert_bypassed("unknown-compiler");
    [other, machine.rig.path(own)].iter().for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(machine.load("module"), ORDINARY);
}

#[test]
fn what_may_give_other_code_than_a_plain_load_is_left_to_the_driver() {
    let mut machine = Machine::new("90");
    let known = machine.load_with("module", &["0=32", "7=1", "9=90", "12=0"]);
    assert_eq!(known, "compile sm_75 --maxrregcount=32 --opt-level=1, load sm_90a");
    for options in [&["1=128"][..], &["16=1"], &["9=80"], &["0=0"], &["7=1", "7=2"], &["22=1"]] {
        assert_eq!(machine.load_with("module", options), ORDINARY, "{options:?}");
    }
    machine.assert_bypassed("jit-option");
    machine.rig.set("CUDA_FORCE_BT", "1");
    assert_eq!(machine.load("module"), ORDINARY);
    machine.assert_bypassed("jit-override");
}

#[test]
fn a_fat_binary_gives_the_drivers_choice_of_ptx_and_its_options() {
    let ptx = |each: &[&str]| {
        each.iter()
            .map(|it| format!(" -gencode arch=compute_{it},code=compute_{it}"))
            .collect::<String>()
    };
    for (options, expected) in [
        (ptx(&["80", "75", "100"]), "compile sm_80, load sm_90a"),
        (ptx(&["90a", "90"]), "compile sm_90a, load sm_90a"),
        (
            ptx(&["75"]) + " -lineinfo -Xptxas -O1",
            "compile sm_75 -O1 --generate-line-info, load sm_90a",
        ),
        (ptx(&["75"]) + " -rdc=true", ORDINARY),
    ] {
        let image = need!(images::nvcc(&format!("-fatbin{options}")));
        assert_eq!(Machine { image, ..Machine::new("90") }.load("library"), expected, "{options}");
    }
}

#[test]
fn a_refused_cubin_ends_in_an_ordinary_load() {
    let mut machine = Machine::new("90");
    assert_eq!(machine.load("module"), COLD);
    machine.rig.set("FAKE_REFUSE", "1");
    assert_eq!(machine.load("module"), "compile sm_75, load the image");
}

#[test]
fn nothing_is_compiled_that_cannot_be_stored() {
    let mut machine = Machine::new("90");
    machine.rig.set("JITCACHE_MODE", "read-only");
    assert_eq!(machine.load("module"), ORDINARY);
    machine.rig.unset("JITCACHE_MODE").set("CUDA_FORCE_PTX_JIT", "1");
    assert_eq!(machine.load("module"), ORDINARY);
    machine.rig.unset("CUDA_FORCE_PTX_JIT");
    machine.rig.daemon.kill();
    assert_eq!(machine.load("module"), ORDINARY);
}

#[test]
fn a_fat_binary_is_compiled_only_for_a_gpu_that_it_has_no_code_for() {
    let options = "-fatbin -gencode arch=compute_80,code=[sm_80,compute_80]";
    let image = need!(images::nvcc(options));
    let cold = "compile sm_80, load sm_90a";
    for (gpus, expected) in [("80", ORDINARY), ("86", ORDINARY), ("75", ORDINARY), ("90", cold)] {
        let machine = Machine { image: image.clone(), ..Machine::new(gpus) };
        assert_eq!(machine.load("library"), expected, "{gpus}");
        let counters = machine.rig.daemon.stats().counters.unwrap();
        assert_eq!((counters.misses, counters.bypasses.len()), ((expected == cold).into(), 0));
    }
}
