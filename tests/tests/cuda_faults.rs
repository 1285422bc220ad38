//! The CUDA driver's loads in situations that one real GPU cannot make. `gpu.rs` has the rest.

use std::path::PathBuf;

use jitcache_tests::{Rig, Run, Sandbox, Workload, images, need};

const COLD: &str = "link, load sm_90";
const WARM: &str = "load sm_90";
const ORDINARY: &str = "load the image";

struct Machine {
    rig: Rig,
    program: PathBuf,
    image: PathBuf,
}

impl Machine {
    fn new(gpus: &str) -> Self {
        let driver = Workload::c("cuda/fake_driver.c").shared("libcuda.so.1").build();
        let mut rig = Rig::new(Sandbox::new());
        rig.set("FAKE_GPUS", gpus).set("FAKE_CURRENT", "0");
        let image = rig.write("image.ptx", ".version 8.0\n.target sm_75\n");
        Self { rig, program: Workload::c("cuda/load.c").arg(driver).build(), image }
    }

    /// What the driver is asked to do.
    fn load(&self, kind: &str) -> String {
        let output = self.rig.cached(&self.program).arg(kind).arg(&self.image).succeed();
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
    assert_eq!(machine.load("module"), "link, load sm_80");
}

#[test]
fn only_a_miss_makes_a_context_and_never_on_an_exclusive_gpu() {
    let mut machine = Machine::new("90");
    machine.rig.unset("FAKE_CURRENT").set("FAKE_EXCLUSIVE", "1");
    assert_eq!(machine.load("library"), ORDINARY);
    machine.assert_bypassed("no-context");
    machine.rig.unset("FAKE_EXCLUSIVE");
    assert_eq!(machine.load("library"), "context on 0, link, context destroyed, load sm_90");
    assert_eq!([machine.load("library"), machine.load("module")], [WARM, ORDINARY]);
}

#[test]
fn a_refused_cubin_ends_in_an_ordinary_load() {
    let mut machine = Machine::new("90");
    assert_eq!(machine.load("module"), COLD);
    machine.rig.set("FAKE_REFUSE", "1");
    assert_eq!(machine.load("module"), "link, load the image");
}

#[test]
fn nothing_is_linked_that_cannot_be_stored() {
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
    for (gpus, expected) in [("80", ORDINARY), ("86", ORDINARY), ("75", ORDINARY), ("90", COLD)] {
        let machine = Machine { image: image.clone(), ..Machine::new(gpus) };
        assert_eq!(machine.load("library"), expected, "{gpus}");
        let counters = machine.rig.daemon.stats().counters.unwrap();
        assert_eq!((counters.misses, counters.bypasses.len()), ((expected == COLD).into(), 0));
    }
}
