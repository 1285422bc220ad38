//! Hosts that fork, cancel, load plug-ins and have small stacks while a build is under way.

use jitcache_tests::builder::Compiler;
use jitcache_tests::{Rig, Run, Sandbox, Stall, need};

use crate::{embedder, host, plugin, rig};

#[test]
fn a_plugins_constructor_joins_a_thread_during_a_build() {
    let compiler = need!(Compiler::intel());
    let rig = rig(&compiler);
    let mut command = rig.cached(host(&compiler));
    command.arg("load-during-build").arg(plugin().build());
    let mut builder = rig.stall(Stall::BeforeCompiling, &mut command);
    rig.write("work/load", "");
    builder.process.wait_for_text("loaded");
    builder.resume();
    // What the other thread touched is no input, and no reason to give up.
    rig.hit(rig.cached(host(&compiler)).args(["stack", "8192"]).env("PATH", "/bin"));
}

#[test]
fn a_plugins_constructor_makes_the_first_build() {
    for compiler in [need!(Compiler::nvrtc()), need!(Compiler::intel())] {
        let plugin = plugin().arg("-DBUILDS").build();
        rig(&compiler).caches(host(&compiler), &["load-then-build", plugin.to_str().unwrap()]);
    }
}

#[test]
fn fork_during_the_first_request_to_the_c_api() {
    let rig = Rig::new(Sandbox::new());
    assert_eq!(rig.command(embedder()).args(["fork", "0"]).succeed().stderr, "");
    assert_eq!(rig.daemon.stats().entries, 1);
}

/// The store is warm, or the child would inherit the compiler's own locks.
#[test]
fn fork_during_the_first_compile() {
    let compiler = need!(Compiler::nvrtc());
    let rig = rig(&compiler);
    rig.caches(host(&compiler), &["stack", "8192"]);
    assert_eq!(rig.cached(host(&compiler)).args(["fork", "0"]).succeed().stderr, "");
}

#[test]
fn a_cancelled_builder_or_waiter() {
    for victim in ["0", "1"] {
        let rig = Rig::new(Sandbox::new());
        assert_eq!(rig.command(embedder()).args(["cancel", victim]).succeed().stderr, "");
    }
}

#[test]
fn the_c_api_on_the_smallest_stack() {
    let rig = Rig::new(Sandbox::new());
    for _cold_and_warm in 0..2 {
        rig.command(embedder()).args(["stack", "16"]).succeed();
    }
    assert_eq!(rig.daemon.stats().counters.unwrap().hits, 1);
}

#[test]
fn a_compiler_on_the_smallest_stack_that_it_can_bear() {
    for compiler in [need!(Compiler::nvrtc()), need!(Compiler::intel())] {
        let (rig, host) = (rig(&compiler), host(&compiler));
        let sizes = Vec::from_iter((16..=1024).step_by(8).map(|kib: u32| kib.to_string()));
        let crashes =
            |kib: &String| !rig.command(&host).args(["stack", kib]).finish().status.success();
        // One step more, because a stack's start varies a little.
        let kib = &sizes[sizes.partition_point(crashes) + 1];
        println!("{kib} KiB");
        rig.caches(&host, &["stack", kib]);
    }
}
