//! Starting and stopping, and the folders and sockets that a daemon accepts.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::time::Duration;

use jitcache_proto::v1::StopRequest;
use jitcache_tests::{Daemon, Run, Sandbox, Signal, files_under, need, product};
use tonic::Code;

use crate::client::*;
use crate::users::as_root;

/// Starts a daemon that must refuse to run, and returns its exit code and its last line.
pub fn refusal(sandbox: &Sandbox, dir: &str, flags: &[&str]) -> (i32, String) {
    let mut command = sandbox.command(product::jitcached());
    let output = command.arg("--dir").arg(sandbox.path(dir)).args(flags).finish();
    (output.status.code().unwrap(), output.stderr.lines().last().unwrap_or_default().to_owned())
}

#[tokio::test]
async fn a_second_daemon_is_refused_by_name_and_harms_nothing() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon();
    Client::new(&sandbox).put("a", "x").await;
    daemon.freeze();
    for (dir, endpoint, named) in [
        ("store", "unix:other".to_owned(), sandbox.store()),
        ("other", sandbox.endpoint(), sandbox.socket()),
    ] {
        let (code, message) = refusal(&sandbox, dir, &["--listen", &endpoint]);
        assert!(code == 3 && message.contains(named.to_str().unwrap()), "{code} {message}");
    }
    daemon.thaw();
    let lock = fs::read_to_string(sandbox.store().join("lock")).unwrap();
    assert_eq!(lock, sandbox.endpoint() + "\n");
    assert!(Client::new(&sandbox).read("a").await.is_some());
}

#[test]
fn an_unknown_format_or_a_foreign_folder_is_left_untouched() {
    let sandbox = Sandbox::new();
    sandbox.daemon().terminate();
    sandbox.write("store/format", "jitcache store 2\n");
    sandbox.write("mine/incoming/letter", "Dear all");
    let contents = || files_under(sandbox.root()).into_iter().map(|f| (fs::read(&f).unwrap(), f));
    let before = Vec::from_iter(contents());
    for (dir, cause) in [("store", "format \"jitcache store 2\""), ("mine", "not a jitcache store")]
    {
        let (code, message) = refusal(&sandbox, dir, &["--listen", &sandbox.endpoint()]);
        assert!(code == 1 && message.contains(cause), "{code} {message}");
    }
    assert!(contents().eq(before));
}

#[test]
fn the_store_and_the_socket_are_private() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.store()).unwrap();
    fs::set_permissions(sandbox.store(), Permissions::from_mode(0o777)).unwrap();
    let mut daemon = sandbox.daemon();
    let mode = |path| sandbox.path(path).metadata().unwrap().mode() & 0o777;
    assert_eq!(
        ["store", "store/blobs", "store/index", "socket"].map(mode),
        [0o700, 0o700, 0o700, 0o600]
    );
    daemon.terminate();

    need!(as_root());
    for folder in ["store/blobs", "store"] {
        chown(sandbox.path(folder), Some(60001), None).unwrap();
        let (_, message) = refusal(&sandbox, "store", &["--listen", &sandbox.endpoint()]);
        assert!(message.contains(&format!("{folder}\" belongs to user 60001")), "{message}");
    }
}

#[test]
fn a_socket_may_have_the_longest_path_and_never_replaces_a_file() {
    let sandbox = Sandbox::new();
    let folder = "x".repeat(107 - sandbox.root().as_os_str().len() - "//s".len());
    let socket = sandbox.path(folder).join("s");
    let mut command = sandbox.command(product::jitcached());
    command.args(["--dir", "store", "--listen", &format!("unix:{}", socket.display())]);
    Daemon::start(command, socket.clone()).terminate().success();

    let file = sandbox.write("notes", "mine");
    for (path, cause) in [(socket.with_file_name("ss"), "too long"), (file, "not a socket")] {
        let (_, message) =
            refusal(&sandbox, "store", &["--listen", &format!("unix:{}", path.display())]);
        assert!(message.contains(cause), "{message}");
    }
}

#[tokio::test]
async fn sigterm_lets_a_build_finish_and_starts_no_other() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    let lease = client.get("a").await.lease();
    let waiter = client.queue("a").await;
    daemon.process.signal(Signal::TERM);
    eventually("it drains", async || code(client.try_read("b").await) == Code::Unavailable).await;
    client.finish(lease.id, "a", &noise(1, LARGE)).await.unwrap();
    assert!(waiter.await.unwrap().hit().1 == noise(1, LARGE));
    daemon.process.wait().success();
    assert!(!sandbox.socket().exists());
}

#[tokio::test]
async fn once_a_stopped_daemons_socket_is_gone_another_can_start() {
    let sandbox = Sandbox::new();
    let mut first = sandbox.daemon();
    Client::new(&sandbox).admin().stop(StopRequest {}).await.unwrap();
    eventually("the socket is gone", async || !sandbox.socket().exists()).await;
    fs::File::open(sandbox.store().join("lock")).unwrap().try_lock().unwrap();
    first.process.wait().success();
}

#[tokio::test]
async fn a_lease_keeps_the_daemon_from_idling_and_an_open_connection_does_not() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon_with(&["--idle-exit", "1s"]);
    let client = Client::new(&sandbox);
    let lease = client.get("a").await.lease();
    tokio::time::sleep(Duration::from_millis(1500)).await;
    assert!(!daemon.log().contains("stopping"));
    drop(lease);
    eventually("it exits", async || !daemon.process.is_running()).await;
    assert!(daemon.process.wait().success().stderr.contains("idleness"));
}

#[test]
fn a_personal_daemon_exits_when_its_socket_is_deleted() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon_with(&["--idle-exit", "1h"]);
    fs::remove_file(sandbox.socket()).unwrap();
    let _successor = std::os::unix::net::UnixListener::bind(sandbox.socket()).unwrap();
    daemon.process.wait().success();
    assert!(sandbox.socket().exists());
}
