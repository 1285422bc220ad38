//! The harness that every end-to-end test uses. `CONTRIBUTING.md` has an example.
//!
//! Everything here panics with a message on failure, as a test should.

pub mod builder;
mod counter;
pub mod cuda;
mod daemon;
pub mod entries;
pub mod gpu;
pub mod headers;
pub mod images;
pub mod level_zero;
pub mod manual;
pub mod minio;
pub mod nvcc;
pub mod opencl;
pub mod personal;
mod process;
pub mod product;
pub mod released;
mod sandbox;
pub mod toolchain;
mod workload;

pub use counter::{Calls, Rig, Stall, Stalled, assert_same_lines};
pub use daemon::Daemon;
pub use process::{DEADLINE, Output, Process, Run, wait_until};
pub use rustix::process::Signal;
pub use sandbox::{Sandbox, files_under};
pub use workload::{Workload, source};

/// Where random tests start. `JITCACHE_TEST_SEED` picks other cases than the usual ones.
pub fn seed() -> u64 {
    std::env::var("JITCACHE_TEST_SEED").map_or(0, |seed| seed.parse().expect("a number"))
}
