//! Jobs whose builds only sleep, each on a new node.

use std::path::PathBuf;
use std::process::Command;

use crate::released::Version;
use crate::{Sandbox, Workload, product};

pub fn program() -> PathBuf {
    let include = product::checkout().join("runtime-shim/shim/include");
    Workload::c("cluster/job.c").arg("-I").arg(include).args(["-pthread", "-ldl"]).build()
}

/// `jitcache run` of a job. `builds` are words `NAME:FIRST:COUNT:MILLISECONDS`, perhaps after the
/// word `together`. It prints a line for each real build.
pub fn cached(version: &Version, node: &Sandbox, builds: &str) -> Command {
    let mut command = version.cached(node, program());
    command.arg(version.shim()).args(builds.split(' '));
    command
}

pub fn uncached(node: &Sandbox, builds: &str) -> Command {
    let mut command = node.command(program());
    command.arg(product::shim()).args(builds.split(' ')).env("JITCACHE_DISABLE", "1");
    command
}
