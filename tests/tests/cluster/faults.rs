//! A store that is stopped, frozen, slow or failing.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::time::{Duration, Instant};

use jitcache_tests::minio::Fault;
use jitcache_tests::opencl::Runtime;
use jitcache_tests::{Run, Sandbox, Signal, need, personal, wait_until};
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::node::{Node, binary, entry, key, request};
use crate::sharing::personal_node;
use crate::site::Site;

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Stopped,
    Frozen,
    Relayed(Fault),
}

on_each_store!(
    applications_outlast_a_bad_store_and_their_uploads_arrive,
    pending_uploads_outlive_a_kill_and_hold_up_a_stop,
    #[ignore = "long suite"]
    a_bad_store_costs_at_most_two_seconds,
);

fn troubles(site: &Site, delays: &[u64]) -> Vec<Trouble> {
    let slow = delays.iter().map(|millis| Fault::Delay(Duration::from_millis(*millis)));
    let relayed = slow.chain([Fault::Refuse("", 503), Fault::Refuse("PUT", 403)]);
    let relayed = relayed.map(Trouble::Relayed).filter(|_| site.minio.is_some());
    [Trouble::Stopped, Trouble::Frozen].into_iter().chain(relayed).collect()
}

/// Runs `work` on a store in trouble. In a folder, opening any of `records` is what hangs.
fn during<T>(site: &mut Site, trouble: Trouble, records: &[String], work: impl FnOnce() -> T) -> T {
    let pipes: Vec<_> = records.iter().map(|name| site.folder().join(name)).collect();
    match (trouble, &site.minio) {
        (Trouble::Stopped, _) => site.stop(),
        (Trouble::Frozen, Some(minio)) => minio.process.signal(Signal::STOP),
        (Trouble::Frozen, None) => pipes.iter().for_each(|pipe| {
            fs::create_dir_all(pipe.parent().unwrap()).unwrap();
            mkfifoat(CWD, pipe, Mode::RWXU).unwrap();
        }),
        (Trouble::Relayed(fault), _) => site.relay().inject(fault),
    }
    let result = work();
    match (trouble, &site.minio) {
        (Trouble::Stopped, _) => site.start(),
        (Trouble::Frozen, Some(minio)) => minio.process.signal(Signal::CONT),
        (Trouble::Frozen, None) => pipes.iter().for_each(|pipe| {
            let _writer = OpenOptions::new().read(true).write(true).open(pipe).unwrap();
            fs::remove_file(pipe).unwrap();
        }),
        (Trouble::Relayed(_), _) => site.relay().inject(Fault::None),
    }
    result
}

fn empty(site: &Site) {
    site.names("").iter().for_each(|name| site.delete(name));
}

fn applications_outlast_a_bad_store_and_their_uploads_arrive(mut site: Site) {
    let runtime = need!(Runtime::intel());
    let run = |node: &Sandbox| {
        let output = node.cached(runtime.program("many")).args(["2", "1", "0"]).succeed();
        assert_eq!(output.stdout, "right\n");
    };
    run(&need!(personal_node(&site, &runtime)));
    let records = site.names(".records");
    for trouble in troubles(&site, &[3000]) {
        empty(&site);
        site.impatient = true;
        let node = need!(personal_node(&site, &runtime));
        let (stats, why) = during(&mut site, trouble, &records, || {
            run(&node);
            (personal::stats(&node), node.jitcache(&["why", "--json"]).succeed().json())
        });
        assert_ne!(stats["remote"]["last_error"], "", "{trouble:?}");
        // In the frozen folder a probe does not hang, and may have ended the pause.
        if site.minio.is_some() {
            assert_ne!(stats["problems"].as_array().unwrap().len(), 0, "{trouble:?}: {stats}");
        }
        if !matches!(trouble, Trouble::Relayed(Fault::Refuse("PUT", _))) {
            assert_eq!(why[0]["cause"], "remote", "{trouble:?}");
        }
        node.jitcache(&["run", "--", "true"]).succeed();
        wait_until("the uploads arrive", || {
            personal::stats(&node)["remote"]["pending_uploads"] == 0
        });
        assert_eq!(site.names(".records"), records, "{trouble:?}");
    }
    site.impatient = false;
    site.take_compiles();
    run(&need!(personal_node(&site, &runtime)));
    assert_eq!(site.take_compiles(), 0);
}

fn pending_uploads_outlive_a_kill_and_hold_up_a_stop(mut site: Site) {
    let mut node = Node::new(&site, &["--metrics", "127.0.0.1:0"]);
    during(&mut site, Trouble::Stopped, &[], || {
        ["a", "b", "c"].into_iter().for_each(|code| node.build(code));
        assert_eq!(node.flush(), 3);
        let metrics = scrape(&node);
        assert!(metrics.contains("jitcache_remote_pending_uploads 3"), "{metrics}");
        assert!(metrics.contains("jitcache_remote_paused 1"), "{metrics}");
        let report = node.jitcache(&["stats"]).succeed().stdout;
        assert!(report.contains("paused after failures") && report.contains("3 pending"));
        node.daemon.kill();
    });
    site.minio.iter().for_each(|it| it.relay.inject(Fault::Delay(Duration::from_millis(200))));
    node.daemon.restart();
    node.daemon.terminate().success();
    assert_eq!(site.names(".records").len(), 3);
    node.daemon.restart();
    assert_eq!(node.remote().pending_uploads, 0);

    Node::new(&site, &[]).share("d");
    during(&mut site, Trouble::Stopped, &[], || {
        wait_until("it pauses", || (drop(node.lease(&request("e"))), node.remote().paused).1);
        let doctor = node.jitcache(&["doctor"]).env("OCL_ICD_VENDORS", node.path("work")).finish();
        assert!(doctor.stdout.contains("the remote store is paused"), "{doctor}");
    });
    wait_until("the pause ends", || !node.remote().paused);
    assert_eq!(node.hit(&request("d")), binary("d"));
}

#[test]
fn a_node_that_may_not_write_stops_asking_for_leases_until_it_may() {
    let site = need!(Site::s3());
    let node = Node::new(&site, &[]);
    site.relay().inject(Fault::Refuse("PUT", 403));
    (0..10).for_each(|code| node.build(&code.to_string()));
    assert_eq!(site.relay().take_requests().iter().filter(|it| *it == "PUT lease").count(), 3);
    assert!(!node.remote().paused);
    site.relay().inject(Fault::None);
    node.flush();
    wait_until("the uploads arrive", || node.remote().pending_uploads == 0);
    let _held = node.lease(&request("a"));
    assert_eq!(site.names(".lease").len(), 1);
}

fn scrape(node: &Node) -> String {
    let log = node.daemon.log();
    let address = log.split("metrics at http://").nth(1).unwrap().split('/').next().unwrap();
    let mut stream = std::net::TcpStream::connect(address).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}

/// Times all that an application with many kernels waits for, the last flush included.
fn a_bad_store_costs_at_most_two_seconds(mut site: Site) {
    site.impatient = true;
    let codes: Vec<_> = (0..20).map(|number| format!("kernel {number}")).collect();
    let uid = rustix::process::geteuid().as_raw();
    let name = |key: String| format!("v1/uid-{uid}/{}/{key}.records", &key[..2]);
    let records: Vec<_> = codes.iter().map(|code| name(key(code))).collect();
    // In a frozen folder only the records hang. A flush rightly waits on while other writes succeed,
    // so those get time to end first.
    let rest = Duration::from_millis(if site.minio.is_none() { 500 } else { 0 });
    let job = |node: &Node, codes: &[String]| {
        let start = Instant::now();
        codes.iter().for_each(|code| node.build(code));
        std::thread::sleep(rest);
        node.flush();
        start.elapsed() - rest
    };
    let alone = (0..5).map(|_| job(&Node::within(Sandbox::new(), &[]), &codes)).min().unwrap();
    for trouble in troubles(&site, &[5000]) {
        for in_flush in [false, true] {
            // The best of three, since a busy machine adds time of its own.
            let costs = (0..3).map(|_| {
                empty(&site);
                let node = Node::new(&site, &[]);
                let lease = in_flush.then(|| node.lease(&request(&codes[0])));
                during(&mut site, trouble, &records, || match lease {
                    Some(lease) => {
                        lease.put(entry(&codes[0]), &binary("a")).unwrap();
                        job(&node, &[])
                    }
                    None => job(&node, &codes).saturating_sub(alone),
                })
            });
            let from = if in_flush { "flush" } else { "start" };
            let mut costs =
                costs.inspect(|cost| println!("{trouble:?}, from the {from}: {cost:?}"));
            assert!(costs.any(|cost| cost <= Duration::from_secs(2)));
        }
    }
}

#[test]
fn a_job_waits_for_uploads_that_get_on_even_during_a_pause() {
    let mut site = need!(Site::s3());
    site.impatient = true;
    let node = Node::new(&site, &[]);
    site.relay().inject(Fault::Refuse("", 503));
    (0..20).for_each(|code| node.build(&code.to_string()));
    assert!(node.remote().paused);
    site.relay().inject(Fault::None);
    assert_eq!((node.flush(), site.names(".records").len()), (0, 20));
}

#[test]
fn a_rank_is_not_warned_of_an_upload_that_another_began_after_its_own() {
    let site = need!(Site::s3());
    let node = Node::new(&site, &[]);
    (0..20).for_each(|code| node.build(&code.to_string()));
    wait_until("the uploads arrive", || node.remote().pending_uploads == 0);
    site.relay().inject(Fault::Delay(Duration::from_millis(300)));
    std::thread::scope(|scope| {
        let flush = scope.spawn(|| node.flush());
        wait_until("the job's hint is written", || {
            site.relay().take_requests().iter().any(|it| it == "PUT hint")
        });
        node.client().put(entry("late"), &binary("late")).unwrap();
        assert_eq!(flush.join().unwrap(), 0);
    });
}
