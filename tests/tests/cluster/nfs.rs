//! A `file://` store on Linux's NFS server, with two clients, inside a virtual machine.

use std::fs;

use jitcache_tests::minio::job;
use jitcache_tests::{DEADLINE, Run, Sandbox, need, product, source, toolchain};

#[test]
#[ignore = "long suite"]
fn two_clients_build_each_thing_once_and_outlive_their_server() {
    let (guest, sandbox) = (need!(toolchain::part("guest")), Sandbox::new());
    fs::copy(job::program(), sandbox.path("job")).unwrap();
    let mut copy = sandbox.command(source("guest/copy.sh"));
    copy.args(["root", "/bin/ip", "/bin/mount", "/bin/kmod", "/usr/bin/setpriv"]);
    copy.args(["exportfs", "rpc.mountd"].map(|it| guest.join("bin").join(it)));
    copy.args([product::jitcache(), product::jitcached(), product::shim(), sandbox.path("job")]);
    copy.succeed();
    sandbox.command(product::jitcache()).args(["write-stub", "root/bin"]).succeed();

    let mut boot = sandbox.command(source("guest/boot.sh"));
    boot.arg(guest).arg("root").arg(source("guest/nfs.sh")).args(["-m", "2G"]);
    let output = boot.start().wait_within(5 * DEADLINE);
    println!("{output}");
    let builds = output.stdout.lines().filter_map(|line| line.trim().strip_prefix("result "));
    assert_eq!(
        Vec::from_iter(builds),
        ["together 6", "after-a-miss 0", "replaced 0", "emptied 3", "frozen 20", "frozen-again 0"]
    );
}
