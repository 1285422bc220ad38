//! `jitcache run --audit` on each backend that needs no GPU. `gpu.rs` has the others.

mod nvidia;
mod opencl;
mod programs;

use jitcache_tests::entries::finds_a_stale_entry;
use jitcache_tests::{Workload, level_zero, need, toolchain};

#[test]
fn a_stale_level_zero_module_is_found() {
    let assembler = need!(toolchain::part("opencl")).join("bin/spirv-as");
    let module = Workload::new(assembler, "level_zero/constants.spvasm");
    let module = format!("il={}", module.args(["--target-env", "spv1.0"]).build().display());
    for (backend, step) in [("level-zero/build", "build"), ("level-zero/link", "link")] {
        let rig = need!(level_zero::rig());
        let program = Workload::c("level_zero/modules.c").arg("-lze_loader").build();
        finds_a_stale_entry(
            &rig,
            backend,
            program,
            [&[&module, "1=5", step], &[&module, "1=6", step]],
        );
    }
}
