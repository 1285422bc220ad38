//! Whatever changes or moves, a cached command gives what nvcc alone would.

use jitcache_tests::{need, nvcc};

use crate::walk;

#[test]
fn quick() {
    walk::each_input_counts(&need!(nvcc::newest()), [4, 7]);
}

#[test]
#[ignore = "long suite"]
fn newest() {
    walk::each_input_counts(&need!(nvcc::newest()), (0..10).filter(|&input| input != 1));
    walk::walk(&need!(nvcc::newest()), nvcc::tool("ccache").is_some(), 60);
}

#[test]
#[ignore = "long suite"]
fn older() {
    walk::walk(&need!(nvcc::pinned()), nvcc::tool("ccache").is_some(), 40);
}

#[test]
#[ignore = "long suite"]
fn two_thousand_changes() {
    walk::walk(&need!(nvcc::newest()), false, 2000);
}
