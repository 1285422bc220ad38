//! The `.deb` on a booted copy of this machine, by the commands of the manual.

use std::fs;
use std::os::unix::fs::symlink;

use jitcache_tests::opencl::kernel;
use jitcache_tests::{DEADLINE, Run, Sandbox, manual, need, released, source, toolchain};

use super::{bare_machine, build_tool, package};

/// Runs `tests/workloads/site/SCENARIO` as a service of a new machine, and compares its lines.
#[track_caller]
fn boot(mut sandbox: Sandbox, scenario: &str, expected: &[&str]) {
    for (name, commands) in ["site.md", "cluster.md"].into_iter().flat_map(manual::blocks) {
        sandbox.write(format!("page/{name}.sh"), commands);
    }
    sandbox.write("kernel.cl", kernel("42"));
    let deb = package(".deb");
    fs::copy(&deb, sandbox.path(deb.file_name().unwrap())).unwrap();
    let (root, accounts) = (sandbox.root().to_owned(), fs::read("/etc/passwd").unwrap());
    sandbox.command("cp").arg("-R").arg(source("site")).arg(&root).succeed();
    let mut command = sandbox.set("SANDBOX", &root).command("sh");
    let output = command.arg(root.join("site/boot.sh")).arg(scenario).start().wait_within(DEADLINE);
    let [said, log] =
        ["said", "log"].map(|name| fs::read_to_string(root.join(name)).unwrap_or_default());
    assert_eq!(Vec::from_iter(said.lines()), expected, "{log}\n{output}");
    assert_eq!(fs::read("/etc/passwd").unwrap(), accounts);
}

#[test]
#[ignore = "long suite"]
fn a_site_tries_it_rolls_it_out_reports_and_goes_back() {
    let expected = [
        "socket: enabled active",
        "trial: 1 audit, 0 mismatches",
        "daemon: jitcache",
        "alice logs in: 42, 0 compiled",
        "bob logs in: 42, 1 compiled",
        "bob again: 42, 0 compiled",
        "bob opts out: 42, 1 compiled, LD_PRELOAD=",
        "a remote of one's own: JITCACHE_REMOTE has no effect",
        "in the report: uid:4321 uid:4322",
        "in bob's: uid:4322",
        "no service: 42, 1 compiled, 0 daemons",
        "afterwards: 42, 1 compiled, LD_PRELOAD=",
        "left: .",
    ];
    boot(need!(bare_machine()), "roll-out.sh", &expected);
}

#[test]
#[ignore = "long suite"]
fn the_last_releases_package_is_upgraded_under_a_running_job() {
    let sandbox = need!(bare_machine());
    // Its own script packs it, from the programs that are built already.
    let tree = need!(released::source(""));
    let built = tree.join("target/package/release");
    fs::create_dir_all(built.parent().unwrap()).unwrap();
    let _ = symlink(need!(released::Version::released()).0, built);
    let cargo = sandbox.write("cargo", "#!/bin/sh\n[ \"$1\" = build ] || exec cargo \"$@\"\n");
    sandbox.command("chmod").arg("+x").arg(&cargo).succeed();
    let mut pack = build_tool(tree.join("deploy/package.sh").to_str().unwrap());
    pack.env("CARGO", cargo).start().wait_within(2 * DEADLINE).success();
    let copy = r#"cp "$0"/target/dist/*.deb "$1""#;
    sandbox.command("sh").args(["-c", copy]).arg(tree).arg(sandbox.path("old.deb")).succeed();
    let expected = [
        "before: 2 entries, no usage",
        "after: 2 entries, the same ones, 0 damaged",
        "the running job: 42 42, status 0, nothing on standard error",
        "its own setting: 3.0 GiB",
        "bob: 42, 1 compiled",
        "bob again: 42, 0 compiled",
        "left: .",
    ];
    boot(sandbox, "upgrade.sh", &expected);
}

#[test]
#[ignore = "long suite"]
fn the_job_script_and_the_prolog_run_under_slurm() {
    need!(toolchain::file("/usr/sbin/slurmctld", "site"));
    let expected = [
        "job script, cold: 42 42 42 42, at most one compile a node",
        "job script, new nodes: 42 42 42 42, 0 compiled",
        "the cluster's page, cold: 42, 1 compiled",
        "the cluster's page, new nodes: 42, 0 compiled",
        "no prolog: 42 42, 2 compiled",
        "prolog, cold: 42 42, 1 compiled",
        "prolog, warm: 42 42, 0 compiled",
        "opted out: 42 42, 2 compiled",
        "prolog removed: 42 42, 2 compiled",
    ];
    boot(need!(bare_machine()), "slurm.sh", &expected);
}
