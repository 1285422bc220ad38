//! One build for the whole cluster.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use jitcache_client::{Lease, Reply};
use jitcache_tests::minio::Fault;
use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Rig, Run, Stall, need, product, toolchain, wait_until};

use crate::node::{Node, binary, entry, key, request};
use crate::sharing::personal_node;
use crate::site::Site;

const NODES: usize = 8;
const RANKS: usize = 4;
const KEYS: usize = 2;
const USER: u32 = 60001;
pub const LEASE_TIME: Duration = Duration::from_secs(10);

on_each_store!(
    personal_daemons_compile_each_key_once,
    shared_daemons_compile_each_key_once_for_an_ordinary_user,
    a_lease_outlasts_its_time_while_its_node_lives_and_no_longer,
    a_dead_nodes_leases_expire_together,
    a_failed_build_lets_all_nodes_build_together,
    a_builder_that_gives_up_hands_over_to_one_node,
    #[ignore = "long suite"]
    a_dead_node_is_replaced_within_the_lease_time,
);

/// Starts all ranks of `many` at once.
fn run_job<N>(site: &Site, nodes: &[N], command: impl Fn(&N) -> Command) {
    let start = |rank: usize| {
        command(&nodes[rank % NODES]).args([KEYS, 1, rank].map(|it| it.to_string())).start()
    };
    for mut rank in Vec::from_iter((0..NODES * RANKS).map(start)) {
        assert_eq!(rank.wait().success().stdout, "right\n");
    }
    assert_eq!(site.take_compiles(), KEYS);
}

fn personal_daemons_compile_each_key_once(site: Site) {
    let runtime = need!(Runtime::intel());
    let nodes: Option<Vec<_>> = (0..NODES).map(|_| personal_node(&site, &runtime)).collect();
    let many = runtime.program("many");
    run_job(&site, &need!(nodes), |node| node.cached(&many));
}

fn shared_daemons_compile_each_key_once_for_an_ordinary_user(site: Site) {
    if !rustix::process::geteuid().is_root() {
        need!(toolchain::missing::<()>("only root can act as another user"));
    }
    // The checkout and the toolchain may be closed to other users.
    let runtime = need!(Runtime::system_pocl());
    let files = [product::jitcache(), product::shim(), runtime.counter(), runtime.program("many")];
    let [jitcache, _, counter, many] = files.map(|file| {
        let copy = site.sandbox.path(file.file_name().unwrap());
        fs::copy(file, &copy).map(|_| copy).unwrap()
    });
    let [key, _] = site.keys(1);
    let flags = ["--shared", "--publishers", "60100", "--signing-key-file", &key];
    let nodes = [(); NODES].map(|()| Node::new(&site, &flags));
    let as_user = |node: &Node, user: u32| {
        let (home, mut command) = (node.path(user.to_string()), node.command(&jitcache));
        fs::create_dir_all(&home).and_then(|()| chown(&home, Some(user), None)).unwrap();
        command.envs(["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"].map(|it| (it, &home)));
        command.env("OCL_ICD_VENDORS", &counter).env("COUNTER_DRIVER", &runtime.driver);
        command.args(["run", "--"]).arg(&many).uid(user).gid(user);
        command
    };
    run_job(&site, &nodes, |node| as_user(node, USER));
    assert!(site.names("").iter().all(|name| name.starts_with("v1/uid-60001/")));
    as_user(&nodes[0], USER + 1).args(["1", "1", "0"]).succeed();
    assert_eq!(site.take_compiles(), 1, "another user's entry was served");
}

fn a_lease_outlasts_its_time_while_its_node_lives_and_no_longer(site: Site) {
    let runtime = need!(Runtime::intel());
    let [mut builder, waiters @ ..] = [(); 3].map(|()| {
        let sandbox = site.admit(runtime.sandbox());
        Rig {
            daemon: sandbox.daemon_with(&["--remote", &site.url, "--lease-renewal=250ms"]),
            sandbox,
        }
    });
    let compute = |node: &Rig| {
        let mut command = node.cached(runtime.program("compute"));
        command.arg(kernel("7"));
        command
    };
    let stalled = builder.stall(Stall::BeforeCompiling, &mut compute(&builder));
    let mut ranks = waiters.each_ref().map(|node| node.queue(&mut compute(node)));
    thread::sleep(LEASE_TIME / 4);
    assert_eq!(site.take_compiles(), 1);

    builder.daemon.kill();
    drop(stalled);
    for rank in &mut ranks {
        assert_eq!(rank.wait().success().stdout, "7\n");
    }
    assert_eq!(site.take_compiles(), 1);
    wait_until("no lease is left", || site.names(".lease").is_empty());
}

fn a_dead_node_is_replaced_within_the_lease_time(site: Site) {
    let (mut builder, waiter) = (Node::new(&site, &[]), Node::new(&site, &[]));
    let _held = builder.lease(&request("a"));
    thread::scope(|scope| {
        let taker = scope.spawn(|| waiter.build("a"));
        // By now the waiter polls at its slowest, and a renewal has just been written.
        thread::sleep(Duration::from_millis(6100));
        builder.daemon.kill();
        let killed = Instant::now();
        taker.join().unwrap();
        println!("another node finished {:?} after the kill", killed.elapsed());
        assert!(killed.elapsed() < LEASE_TIME);
    });
}

fn a_dead_nodes_leases_expire_together(site: Site) {
    let mut builder = Node::new(&site, &[]);
    let taker = Node::new(&site, &["--lease-renewal=200ms"]);
    let _held = ["a", "b", "c"].map(|code| builder.lease(&request(code)));
    builder.daemon.kill();
    let taken = taker.lease(&request("a"));
    wait_until("it says whom it replaced", || {
        let lease = site.names(&format!("{}.lease", key("a"))).remove(0);
        String::from_utf8_lossy(&site.read(&lease)).contains(" after ")
    });
    // This node would wait for half an hour, had it not learnt of the death from the other's lease.
    let patient = Node::new(&site, &["--lease-renewal=10min"]);
    let build = || taker.client().put(entry("a"), &binary("a")).unwrap();
    thread::scope(|scope| {
        let waiter = scope.spawn(|| patient.hit(&request("a")));
        wait_until("it waits", || patient.daemon.stats().waiters == 1);
        thread::sleep(Duration::from_millis(200));
        build();
        taker.flush();
        drop(taken);
        waiter.join().unwrap();
    });
    ["b", "c"].into_iter().for_each(|code| patient.share(code));
}

#[test]
fn a_lease_that_cannot_be_deleted_holds_nobody_up() {
    let site = need!(Site::s3());
    let [builder, waiter] = [(); 2].map(|()| Node::new(&site, &["--lease-renewal=10min"]));
    site.relay().inject(Fault::Refuse("DELETE", 403));
    let lease = builder.lease(&request("a"));
    let end = || lease.put(entry("a"), &binary("a")).unwrap();
    assert_eq!(after_waiting(&[waiter], end, |reply| matches!(reply, Reply::Hit(_))), [true]);
}

/// Calls `end` on a lease that all `waiters` wait for, and passes each one's answer to `then`.
pub fn after_waiting<T: Send>(
    waiters: &[Node],
    end: impl FnOnce(),
    then: impl Fn(Reply) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let asking = waiters.iter().map(|node| scope.spawn(|| then(node.ask(&request("a")))));
        let asking: Vec<_> = asking.collect();
        wait_until("all wait", || waiters.iter().all(|node| node.daemon.stats().waiters == 1));
        end();
        asking.into_iter().map(|asker| asker.join().unwrap()).collect()
    })
}

fn granted(reply: Reply) -> Option<Lease> {
    if let Reply::Lease(lease) = reply { Some(lease) } else { None }
}

fn a_failed_build_lets_all_nodes_build_together(site: Site) {
    let [builder, waiters @ ..] = [(); 4].map(|()| Node::new(&site, &[]));
    let failing = builder.lease(&request("a"));
    let mut leases = after_waiting(&waiters, || failing.release(None).unwrap(), granted);
    assert!(leases.iter().all(Option::is_some));
    leases.remove(0).unwrap().put(entry("a"), &binary("a")).unwrap();
    assert_eq!(waiters[0].flush(), 0);
    assert!(site.names(".lease").is_empty());
}

fn a_builder_that_gives_up_hands_over_to_one_node(site: Site) {
    let [builder, waiters @ ..] = [(); 4].map(|()| Node::new(&site, &[]));
    let abandoned = builder.lease(&request("a"));
    let build = |reply| granted(reply).map(|lease| lease.put(entry("a"), &binary("a")).unwrap());
    let builds = after_waiting(&waiters, || drop(abandoned), build);
    assert_eq!(builds.iter().flatten().count(), 1);
    let waits = waiters.iter().map(|node| node.daemon.stats().counters.unwrap().waits);
    assert_eq!(waits.sum::<u64>(), 2);
}
