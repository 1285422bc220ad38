//! A slow disk, a refused file system, and the handicaps of the job that starts the daemon.

use std::fs;

use futures_util::future::join_all;
use jitcache_proto::v1::get_response::Reply;
use jitcache_tests::{DEADLINE, Daemon, Run, Sandbox, Workload, need, personal, product};

use crate::client::*;
use crate::faults::wrapped;
use crate::users::as_root;

#[tokio::test]
async fn a_disk_that_hangs_does_not_silence_the_daemon() {
    let mut sandbox = Sandbox::new();
    let (slow, held) = (sandbox.path("slow"), sandbox.path("held"));
    sandbox.set("LD_PRELOAD", Workload::c("daemon/slow_disk.c").shared("slow_disk.so").build());
    sandbox.set("SLOW_DISK", &slow).set("SLOW_DISK_HELD", &held);
    let mut daemon = sandbox.daemon();
    for n in 0..16 {
        Client::new(&sandbox).put(&n.to_string(), noise(n, 5000)).await;
    }
    daemon.restart();
    Client::new(&sandbox).read("0").await.unwrap();
    fs::write(&slow, "").unwrap();
    let asks = (1..16).map(async |n| {
        let reply = Client::new(&sandbox).cache().get(request(&n.to_string())).await;
        let mut stream = reply.unwrap().into_inner();
        let first = stream.message().await.unwrap().unwrap().reply;
        matches!(first, Some(Reply::KeepAlive(_)))
    });
    let waited = tokio::time::timeout(DEADLINE / 4, join_all(asks)).await.expect("it speaks");
    assert!(held.exists() && waited.iter().filter(|it| **it).count() > 8, "{waited:?}");
    assert!(Client::new(&sandbox).read("0").await == Some(noise(0, 5000)));
    fs::remove_file(slow).unwrap();
    assert!(Client::new(&sandbox).read("9").await == Some(noise(9, 5000)));
}

#[test]
fn a_user_can_vouch_for_a_file_system_that_is_refused() {
    let mut sandbox = need!(personal::sandbox());
    sandbox.set("JITCACHE_DIR", sandbox.store());
    let on_9p = |sandbox: &Sandbox, program| {
        let mut command = sandbox.command("strace");
        command.args(["-D", "-f", "-o", "/dev/null", "-e", "trace=statfs"]);
        command.args(["-e", "inject=statfs:poke_exit=@arg2=9719020100000000"]).arg(program);
        command
    };
    let refused = on_9p(&sandbox, product::jitcache()).arg("stats").finish();
    assert!(refused.stderr.contains("JITCACHE_TRUST_FILE_SYSTEM=1"), "{refused}");
    let daemon = |flags: &[&str]| {
        let mut command = on_9p(&sandbox, product::jitcached());
        command.args(["--dir", "store", "--listen", &sandbox.endpoint()]).args(flags);
        command
    };
    let refused = daemon(&[]).finish();
    assert!(refused.stderr.contains("--trust-file-system"), "{refused}");
    Daemon::start(daemon(&["--trust-file-system"]), sandbox.socket());
    sandbox.set("JITCACHE_TRUST_FILE_SYSTEM", "1");
    let mut stats = on_9p(&sandbox, product::jitcache()).arg("stats").start();
    stats.wait_for("it answers", |stats| stats.stdout().contains("0 entries"));
}

#[test]
fn a_started_daemon_sheds_the_jobs_nice_value_and_limits() {
    need!(as_root());
    let sandbox = need!(personal::sandbox());
    let mut job = sandbox.command("nice");
    job.args(["-n", "19", "prlimit", "--as=4000000000:", "--cpu=600:", "--fsize=9000000:"]);
    let stats = job.arg(product::jitcache()).args(["stats", "--json"]).succeed().json();
    let read = |file| fs::read_to_string(format!("/proc/{}/{file}", stats["pid"])).unwrap();
    assert_eq!(read("stat").split(' ').nth(18), Some("0"));
    for limit in ["4000000000", " 600 ", "9000000"] {
        assert!(!read("limits").contains(limit), "{}", read("limits"));
    }
}

#[tokio::test]
async fn the_daemon_works_within_what_it_cannot_shed_or_says_why_not() {
    let sandbox = Sandbox::new();
    let limits = ["nice", "-n", "39", "prlimit", "--as=450000000", "--cpu=600"];
    let daemon = wrapped(&sandbox, &limits, &[]);
    let writers = (0..64).map(async |n| {
        let client = Client::new(&sandbox);
        client.put(&n.to_string(), noise(n, 1 << 20)).await;
        assert!(client.read(&n.to_string()).await == Some(noise(n, 1 << 20)));
    });
    join_all(writers).await;
    let report = sandbox.jitcache(&["stats"]).succeed().stdout;
    assert!(report.contains("nice value 19") && report.contains("ulimit -t"), "{report}");
    drop(daemon);

    let mut cramped = sandbox.command("prlimit");
    let output = cramped.arg("--as=200000000").arg(product::jitcached()).finish();
    assert!(output.status.code() == Some(1) && output.stderr.contains("ulimit -v"), "{output}");
}
