//! A shared daemon, and clients with real, different user ids that have no passwd entries.

use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::{fs::PermissionsExt, net::UnixStream, process::CommandExt};
use std::time::Duration;

use jitcache_proto::v1::{put_header::Audience, *};
use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Daemon, Process, Run, Sandbox, files_under, need, product, toolchain};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::thread::{Gid, Uid, set_thread_gid, set_thread_groups, set_thread_uid};
use tokio_stream::StreamExt;
use tonic::Code;

use crate::client::*;

const PUBLISHERS: u32 = 60100;

#[derive(Clone, Copy)]
pub struct Ids {
    user: u32,
    group: u32,
    supplementary: u32,
}

pub const ALICE: Ids = Ids { user: 60001, group: 60001, supplementary: 60200 };
const BOB: Ids = Ids { user: 60002, group: 60002, supplementary: 60200 };
const PRIMARY: Ids = Ids { user: 60003, group: PUBLISHERS, supplementary: 60200 };
const SUPPLEMENTARY: Ids = Ids { user: 60004, group: 60004, supplementary: PUBLISHERS };

pub fn as_root() -> Option<()> {
    let root = rustix::process::geteuid().is_root();
    root.then_some(()).or_else(|| toolchain::missing("only root can act as other users"))
}

/// A connection that another process made, and that the test goes on to use.
pub struct User {
    pub process: Process,
    client: Client,
}

impl User {
    pub fn same(sandbox: &Sandbox) -> Self {
        Self::connect(sandbox, None)
    }

    pub fn connect(sandbox: &Sandbox, ids: Option<Ids>) -> Self {
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap();
        let (copy, address) =
            (socket.try_clone().unwrap(), SocketAddrUnix::new(sandbox.socket()).unwrap());
        let mut command = sandbox.command("sleep");
        // SAFETY: the closure makes system calls, and neither allocates nor locks.
        unsafe {
            command.arg("infinity").pre_exec(move || {
                if let Some(Ids { user, group, supplementary }) = ids {
                    set_thread_groups(&[Gid::from_raw(supplementary)])?;
                    set_thread_gid(Gid::from_raw(group))?;
                    set_thread_uid(Uid::from_raw(user))?;
                }
                Ok(rustix::net::connect(&copy, &address)?)
            });
        }
        Self { process: command.start(), client: Client::over(UnixStream::from(socket)) }
    }
}

impl Deref for User {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

fn shared<const N: usize>(config: &str, ids: [Ids; N]) -> Option<(Sandbox, Daemon, [User; N])> {
    as_root()?;
    let sandbox = Sandbox::new();
    let config = sandbox.write("config.toml", config);
    let flags = ["--shared", "--publishers", "60100", "--config", config.to_str().unwrap()];
    let daemon = sandbox.daemon_with(&flags);
    let users = ids.map(|ids| User::connect(&sandbox, Some(ids)));
    Some((sandbox, daemon, users))
}

#[tokio::test]
async fn a_personal_daemon_serves_only_its_owner_whatever_its_sockets_mode() {
    need!(as_root());
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    fs::set_permissions(sandbox.socket(), Permissions::from_mode(0o666)).unwrap();
    let alice = User::connect(&sandbox, Some(ALICE));
    assert_eq!(code(alice.try_read("a").await), Code::PermissionDenied);
    assert_eq!(code(alice.try_stats().await), Code::PermissionDenied);
}

#[tokio::test]
async fn nobody_reads_overwrites_lists_or_removes_what_is_anothers() {
    let (sandbox, _daemon, [alice, bob]) = need!(shared("", [ALICE, BOB]));
    let root = Client::new(&sandbox);
    alice.put("a", "alice's").await;
    alice.read("secret").await;
    assert_eq!(bob.cause("a").await, "new-code");
    assert_eq!((bob.explanations().await.len(), bob.counters().await.stores), (1, 0));
    assert_eq!(root.read("a").await, None);
    bob.put("a", "bob's").await;

    let [hers] = &alice.list(Filter::default()).await[..] else { panic!("not one entry") };
    assert_eq!(hers.namespace, "uid:60001");
    assert_eq!(code(bob.fetch(hers).await), Code::NotFound);
    assert_eq!(bob.verify().await.checked_entries, 1);
    assert_eq!(root.list(Filter::default()).await.len(), 2);
    assert_eq!(bob.clear().await.unwrap(), 1);
    assert_eq!(code(bob.admin().stop(StopRequest {}).await), Code::PermissionDenied);
    assert_eq!(alice.read("a").await.unwrap(), "alice's");
    assert_eq!(root.clear().await.unwrap(), 1);
}

#[tokio::test]
async fn nobody_waits_on_or_ends_anothers_lease() {
    let (_sandbox, _daemon, [alice, bob, publisher]) = need!(shared("", [ALICE, BOB, PRIMARY]));
    let hers = alice.get("a").await.lease();
    let lease = hers.id;
    alice.keep(lease);
    let _others = (publisher.get("a").await.lease(), bob.get("a").await.lease());
    assert_eq!(code(bob.cache().renew(RenewRequest { lease }).await), Code::NotFound);
    let release = bob.cache().release(ReleaseRequest { lease, bypass: None }).await;
    assert_eq!(code(release), Code::NotFound);
    bob.finish(lease, "a", &"bob's".into()).await.unwrap();
    alice.cache().renew(RenewRequest { lease }).await.unwrap();
}

#[tokio::test]
async fn publishers_by_either_kind_of_group_serve_everybody() {
    let users = [ALICE, BOB, PRIMARY, SUPPLEMENTARY];
    let (_sandbox, _daemon, [alice, bob, primary, supplementary]) = need!(shared("", users));
    primary.put("a", "first").await;
    supplementary.put("b", "second").await;
    assert_eq!(
        [alice.read("a").await.unwrap(), alice.read("b").await.unwrap()],
        ["first", "second"]
    );

    let to = |audience: Audience| PutHeader { audience: audience.into(), ..header("c", b"x") };
    let payload = || chunks(&"x".into());
    assert_eq!(code(alice.send(to(Audience::Published), payload()).await), Code::PermissionDenied);
    primary.send(to(Audience::Own), payload()).await.unwrap();
    assert_eq!(supplementary.read("c").await, None);

    alice.put("a", "alice's").await;
    assert_eq!(
        [alice.read("a").await.unwrap(), bob.read("a").await.unwrap()],
        ["alice's", "first"]
    );
    assert_eq!(alice.clear().await.unwrap(), 1);
    assert_eq!(bob.list(Filter::default()).await.len(), 2);
    assert_eq!(supplementary.clear().await.unwrap(), 2);
}

#[tokio::test]
async fn one_user_cannot_evict_the_others() {
    let (_sandbox, _daemon, [alice, bob, publisher]) =
        need!(shared("max-size = '2MiB'", [ALICE, BOB, PRIMARY]));
    publisher.put("published", noise(0, 700_000)).await;
    alice.put("hers", noise(1, 400_000)).await;
    for n in 2..100 {
        bob.put(&n.to_string(), noise(n, LARGE)).await;
    }
    assert_eq!(code(bob.try_put("huge", &noise(2, 1_900_000)).await), Code::ResourceExhausted);
    assert!(alice.read("hers").await.is_some() && alice.read("published").await.is_some());
    assert!(bob.read("99").await.is_some());
}

#[tokio::test]
async fn nobody_waits_for_space_that_anothers_write_holds() {
    let (sandbox, _daemon, [alice, bob]) = need!(shared("max-size = '1MiB'", [ALICE, BOB]));
    let trickle = futures_util::stream::repeat("x".into()).throttle(Duration::from_millis(100));
    tokio::spawn(async move { bob.send(header("a", &[0; 1_000_000]), trickle).await });
    let incoming = sandbox.store().join("incoming");
    eventually("it has begun", async || !files_under(&incoming).is_empty()).await;
    let refused = alice.try_put("a", &noise(1, LARGE)).await.unwrap_err();
    assert!(refused.message().contains("under way"), "{refused}");
}

#[tokio::test]
async fn one_user_cannot_take_all_leases_requests_or_connections() {
    let config = "leases-per-user = 2\nconnections-per-user = 4";
    let (sandbox, _daemon, [alice, bob]) = need!(shared(config, [ALICE, BOB]));
    let leases = [bob.get("a").await.lease(), bob.get("b").await.lease()];
    leases.iter().for_each(|lease| drop(bob.keep(lease.id)));
    assert!(matches!(bob.get("c").await, Got::Miss));
    alice.get("c").await.lease();

    let more = [(); 8].map(|()| User::connect(&sandbox, Some(BOB)));
    let mut replies = Vec::new();
    for user in &more {
        replies.push(user.cache().get(request("a")).await);
    }
    // Beside the two leases, there is room for two requests. A refused connection has no status.
    let codes = Vec::from_iter(replies.into_iter().map(code));
    let count = |code| codes.iter().filter(|one| **one == code).count();
    assert!(
        count(Code::Ok) <= 2 && count(Code::Ok) + count(Code::ResourceExhausted) <= 3,
        "{codes:?}"
    );
    User::connect(&sandbox, Some(ALICE)).put("c", "x").await;
}

#[test]
fn real_programs_of_different_users_share_only_what_is_published() {
    need!(as_root());
    let runtime = need!(Runtime::system_pocl());
    let mut rig = runtime.rig();
    rig.daemon.terminate();
    rig.daemon = rig.daemon_with(&["--shared", "--publishers", "60100"]);
    // The checkout may be closed to other users.
    let [jitcache, _, counter, compute] =
        [product::jitcache(), product::shim(), runtime.counter(), runtime.program("compute")].map(
            |file| {
                let copy = rig.path(file.file_name().unwrap());
                fs::copy(file, &copy).unwrap();
                copy
            },
        );
    fs::set_permissions(rig.write("calls", ""), Permissions::from_mode(0o666)).unwrap();
    let run = |ids: Ids, expression| {
        let home = rig.path(ids.user.to_string());
        fs::create_dir_all(&home).unwrap();
        std::os::unix::fs::chown(&home, Some(ids.user), None).unwrap();
        let mut command = rig.command(&jitcache);
        command
            .args(["run", "--"])
            .arg(&compute)
            .arg(kernel(expression))
            .uid(ids.user)
            .gid(ids.group);
        command.envs(
            ["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"].map(|name| (name, &home)),
        );
        command.env("OCL_ICD_VENDORS", &counter);
        command
    };
    assert_eq!(rig.miss(&mut run(ALICE, "1")), "1");
    assert_eq!(rig.hit(&mut run(ALICE, "1")), "1");
    assert_eq!(rig.miss(&mut run(BOB, "1")), "1");
    assert_eq!(rig.miss(&mut run(PRIMARY, "2")), "2");
    assert_eq!(rig.hit(&mut run(BOB, "2")), "2");
}

#[test]
fn root_in_a_container_is_no_administrator() {
    need!(as_root());
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon_with(&["--shared"]);
    let mut inside = sandbox.command("unshare");
    let refused = inside.args(["--pid", "--fork"]).arg(product::jitcache()).arg("stop").finish();
    assert!(!refused.status.success(), "{refused}");
    assert_eq!(daemon.stats().pid, daemon.pid());
    sandbox.jitcache(&["stop"]).succeed();
}
