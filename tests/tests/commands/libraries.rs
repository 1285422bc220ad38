//! Kernel libraries that run nvcc and the host's compiler in folders of their own making.

use std::os::unix::fs::symlink;

use jitcache_tests::{gpu::in_new_home, need, nvcc, source, toolchain};

const LIBRARIES: &str = "kernel-libraries";

fn compiles_nothing_in_a_new_home(part: &str, script: &str, arguments: &[&str]) {
    let python = need!(toolchain::part(part)).join("bin/python");
    let (nvcc, ninja) = (need!(nvcc::pinned()), need!(nvcc::tool("ninja")));
    let (mut rig, toolkit) = (nvcc::rig(), nvcc.ancestors().nth(2).unwrap());
    // These packages have only the library's versioned name.
    symlink(toolkit.join("lib/libcudart.so.13"), rig.path("work/libcudart.so")).unwrap();
    symlink(ninja, rig.path("work/ninja")).unwrap();
    let work = rig.path("work");
    rig.set("PATH", format!("{}/bin:{}:/usr/bin", toolkit.display(), work.display()));
    rig.set("CUDA_HOME", toolkit).set("LIBRARY_PATH", work).set("TVM_FFI_CUDA_ARCH_LIST", "9.0");
    rig.set("LD_LIBRARY_PATH", toolkit.join("lib"));
    let run = || {
        let mut command = in_new_home(&rig, rig.cached(&python));
        command.arg(source(format!("libraries/{script}.py"))).args(arguments);
        command
    };
    let [cold, warm] = [rig.miss(&mut run()), rig.hit(&mut run())];
    assert_eq!(cold.lines().last(), warm.lines().last());
}

#[test]
#[ignore = "long suite"]
fn tvm_ffi() {
    compiles_nothing_in_a_new_home(LIBRARIES, "tvm_ffi_module", &[]);
    compiles_nothing_in_a_new_home(LIBRARIES, "tvm_ffi_module", &["cuda"]);
}

#[test]
#[ignore = "long suite"]
fn tilelang() {
    compiles_nothing_in_a_new_home(LIBRARIES, "tilelang_kernel", &[]);
}

#[test]
#[ignore = "long suite"]
fn sglang() {
    compiles_nothing_in_a_new_home("sglang", "sglang_kernel", &[]);
}
