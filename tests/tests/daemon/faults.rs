//! A full disk, a read-only store and a shortage of descriptors.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use jitcache_tests::{Daemon, Run, Sandbox, need, toolchain, wait_until};
use tonic::Code;

use crate::client::*;

/// A daemon behind `wrapper`, which ends by running its arguments.
pub fn wrapped(sandbox: &Sandbox, wrapper: &[&str], flags: &[&str]) -> Daemon {
    let (inner, mut command) = (sandbox.daemon_command(), sandbox.command(wrapper[0]));
    command.args(&wrapper[1..]).arg(inner.get_program()).args(inner.get_args()).args(flags);
    Daemon::start(command, sandbox.socket())
}

/// A daemon that alone sees what `mount ARGUMENTS… STORE` does.
fn on_mount(sandbox: &Sandbox, arguments: &str) -> Option<Daemon> {
    if !sandbox.command("unshare").args(["--mount", "true"]).finish().status.success() {
        return toolchain::missing("this user cannot make a mount namespace");
    }
    fs::create_dir_all(sandbox.store()).unwrap();
    let script = format!("mount {arguments} ../store && exec \"$@\"");
    Some(wrapped(sandbox, &["unshare", "--mount", "sh", "-c", &script, "sh"], &[]))
}

async fn reports(sandbox: &Sandbox, daemon: &Daemon, client: &Client, cause: &str) {
    let problems = async || client.stats().await.problems;
    eventually(cause, async || problems().await.iter().any(|p| p.cause.contains(cause))).await;
    assert!(daemon.log().contains(cause));
    let doctor = sandbox.jitcache(&["doctor"]).finish();
    assert!(doctor.stdout.contains(cause) && !doctor.status.success(), "{doctor}");
}

async fn recovers(client: &Client) {
    eventually("no problem is left", async || client.stats().await.problems.is_empty()).await;
    eventually("it stores", async || client.try_put("new", &noise(9, LARGE)).await.is_ok()).await;
    assert!(client.read("new").await.is_some());
}

async fn fill(client: &Client) {
    client.put("small", "x").await;
    for n in 0..4 {
        client.put(&n.to_string(), noise(n, 500_000)).await;
    }
}

async fn still_serves(client: &Client) {
    assert_eq!(client.read("small").await.unwrap(), "x");
    assert!(client.read("3").await == Some(noise(3, 500_000)));
}

/// Takes the rest of the daemon's disk, until its index cannot be written either.
async fn exhaust(sandbox: &Sandbox, daemon: &Daemon, client: &Client) -> PathBuf {
    let filler = format!("/proc/{}/root{}/filler", daemon.pid(), sandbox.store().display());
    fs::write(&filler, vec![1; 9 << 20]).unwrap_err();
    for size in [LARGE, 20_000] {
        assert_eq!(code(client.try_put("new", &noise(9, size)).await), Code::ResourceExhausted);
    }
    filler.into()
}

#[tokio::test]
async fn a_full_disk_is_reported_and_outlived() {
    let sandbox = Sandbox::new();
    let daemon = need!(on_mount(&sandbox, "-t tmpfs -o size=8m none"));
    let client = Client::new(&sandbox);
    fill(&client).await;
    let filler = exhaust(&sandbox, &daemon, &client).await;
    reports(&sandbox, &daemon, &client, "the disk is full").await;
    still_serves(&client).await;
    assert!(matches!(client.get("new").await, Got::Miss));
    fs::remove_file(filler).unwrap();
    recovers(&client).await;
    still_serves(&client).await;
}

#[tokio::test]
async fn clearing_the_cache_cures_a_full_disk() {
    let sandbox = Sandbox::new();
    let daemon = need!(on_mount(&sandbox, "-t tmpfs -o size=8m none"));
    let client = Client::new(&sandbox);
    fill(&client).await;
    exhaust(&sandbox, &daemon, &client).await;
    assert_eq!(client.clear().await.unwrap(), 5);
    recovers(&client).await;
}

#[tokio::test]
async fn a_read_only_store_is_served_and_reported_until_it_is_writable() {
    let sandbox = Sandbox::new();
    let mut first = sandbox.daemon();
    fill(&Client::new(&sandbox)).await;
    first.kill();
    let daemon = need!(on_mount(&sandbox, "--bind -o ro ../store"));
    let client = Client::new(&sandbox);
    still_serves(&client).await;
    assert_eq!(code(client.try_put("new", &"x".into()).await), Code::Unavailable);
    reports(&sandbox, &daemon, &client, "Read-only file system").await;

    let mut remount = sandbox.command("nsenter");
    remount.args(["--mount", "--target", &daemon.pid().to_string()]);
    remount.args(["mount", "-o", "remount,bind,rw"]).arg(sandbox.store()).succeed();
    recovers(&client).await;
    still_serves(&client).await;
}

#[tokio::test]
async fn a_shortage_of_descriptors_is_reported_and_outlived() {
    let sandbox = Sandbox::new();
    let daemon = wrapped(&sandbox, &["prlimit", "--nofile=64"], &[]);
    fill(&Client::new(&sandbox)).await;
    // Each try is accepted once idle connections have made way, and may have to make way itself.
    let crowd = || [(); 80].map(|()| UnixStream::connect(sandbox.socket()).unwrap());
    let cause = "out of file descriptors";
    eventually("it serves", async || {
        let _idle = crowd();
        Client::new(&sandbox).try_read("3").await.is_ok_and(|read| read.is_some())
    })
    .await;
    assert!(daemon.log().contains(cause));
    wait_until("doctor tells", || {
        let (mut doctor, _idle) = (sandbox.jitcache(&["doctor"]), crowd());
        doctor.finish().stdout.contains(cause)
    });
    let client = Client::new(&sandbox);
    recovers(&client).await;
    still_serves(&client).await;
}
