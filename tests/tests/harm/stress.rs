//! Seeded rounds of builds amid `fork`, `dlopen`, `dlclose`, signals and the ends of threads.

use jitcache_tests::builder::Compiler;
use jitcache_tests::{DEADLINE, Run, need, product, seed};

use crate::{plugin, rig, with_header};

fn play(rounds: u32) {
    let compiler = need!(Compiler::nvrtc());
    let rig = rig(&compiler);
    let mut command = rig.cached(with_header(compiler.workload("harm/stress.c")).build());
    command
        .args([seed().to_string(), rounds.to_string()])
        .args([plugin().build(), product::shim()]);
    let output = command.start().wait_within(10 * DEADLINE).success();
    assert_eq!((output.stdout.lines().count(), &*output.stderr), (rounds as usize, ""));
    let (counters, compiles) = (rig.daemon.stats().counters.unwrap(), rig.take_calls().compiles());
    println!("{compiles} compiles, {counters:?}");
    assert!(compiles > 0 && counters.hits > compiles as u64, "the cache was hardly used");
}

#[test]
fn twenty_rounds() {
    play(20);
}

#[test]
#[ignore = "long suite"]
fn a_thousand_rounds() {
    play(1000);
}
