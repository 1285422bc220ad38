//! Hints and packs, and asking only when it pays. Requests and builds are counted, never timed.

use std::time::Duration;

use jitcache_tests::minio::{Fault, job};
use jitcache_tests::released::{self, Version};
use jitcache_tests::{Run, Sandbox, need, personal};

use crate::node::{Node, binary, entry, key, request};
use crate::site::Site;

on_each_store!(
    a_pack_brings_back_nothing_that_was_replaced_pruned_or_altered,
    the_objects_and_packs_of_each_release_serve_a_new_node,
);

fn new_node(site: &Site) -> Sandbox {
    let mut node = site.admit(personal::sandbox().expect("no system daemon"));
    if site.impatient {
        // Enough for a busy machine, and too little to pay for a lookup of every key.
        node.set("JITCACHE_REMOTE_PATIENCE", "5s");
    }
    node
}

/// The real builds of a job on a new node, which is gone the moment that the job ends.
fn builds_of(version: &Version, site: &Site, builds: &str) -> Vec<String> {
    let output = job::cached(version, &new_node(site), builds).succeed();
    assert_eq!(output.stderr, "");
    output.stdout.lines().map(Into::into).collect()
}

fn count(requests: &[String], name: &str) -> usize {
    requests.iter().filter(|request| *request == name).count()
}

fn distant() -> Option<Site> {
    personal::sandbox()?;
    let mut site = Site::s3()?;
    site.impatient = true;
    site.relay().inject(Fault::Delay(Duration::from_millis(100)));
    Some(site)
}

#[test]
fn a_cold_job_hardly_asks_and_the_next_node_takes_a_handful_of_requests() {
    let (site, today) = (need!(distant()), Version::today());
    assert_eq!(builds_of(&today, &site, "a:0:200:1").len(), 200);
    let cold = site.relay().take_requests();
    assert!(count(&cold, "PUT lease") < 10 && count(&cold, "GET records") < 100, "{cold:?}");
    assert_eq!(site.names(".records").len(), 200);
    assert_eq!(builds_of(&today, &site, "a:0:200:1"), [""; 0]);
    let warm = site.relay().take_requests();
    assert!(warm.len() < 50 && count(&warm, "PUT pack") == 0, "{warm:?}");
}

#[test]
fn jobs_that_begin_alike_or_partly_change_find_their_own_packs() {
    let (site, today) = (need!(distant()), Version::today());
    builds_of(&today, &site, "common:0:1:1 a:0:100:1");
    builds_of(&today, &site, "common:0:1:1 b:0:100:1");
    for (builds, new) in [("common:0:1:1 a:0:100:1", 0), ("c:0:1:1 b:0:50:1 c:1:3:1 b:53:47:1", 4)]
    {
        site.relay().take_requests();
        assert_eq!(builds_of(&today, &site, builds).len(), new, "{builds}");
        assert!(count(&site.relay().take_requests(), "GET zst") < 15, "{builds}");
    }
}

#[test]
fn a_long_build_among_short_ones_takes_its_lease_late() {
    let (site, today) = (need!(distant()), Version::today());
    let node = new_node(&site);
    let mut first = job::cached(&today, &node, "a:0:50:1 long:0:1:600000").start();
    first.wait_for("only the long build is left", |first| {
        let is_uploaded = personal::stats(&node)["remote"]["pending_uploads"] == 0;
        first.stdout().contains("long") && is_uploaded && site.names(".lease").len() == 1
    });
    let other = new_node(&site);
    let mut second = job::cached(&today, &other, "b:0:20:50 long:0:1:1").start();
    second.wait_for("it waits", |second| {
        second.stdout().contains("b 19") && personal::stats(&other)["waiters"] == 1
    });
}

fn a_pack_brings_back_nothing_that_was_replaced_pruned_or_altered(site: Site) {
    let [ours, _] = site.keys(1);
    let node = || Node::new(&site, &["--signing-key-file", &ours]);
    let codes = Vec::from_iter((0..12).map(|number| number.to_string()));
    let first = node();
    codes.iter().for_each(|code| first.build(code));
    assert_eq!((first.flush(), site.names(".pack").len()), (0, 1));
    first.client().put(entry("7"), &binary("replaced")).unwrap();
    first.flush();
    site.names("").iter().filter(|name| name.contains(&key("9"))).for_each(|it| site.delete(it));
    // What only the pack still has shows that it is used.
    site.names(".zst").iter().filter(|it| it.contains(&key("11"))).for_each(|it| site.delete(it));

    let check = |node: Node, has_pack: bool| {
        for code in &codes {
            match code.as_str() {
                "7" => assert_eq!(node.hit(&request(code)), binary("replaced")),
                "9" => drop(node.lease(&request(code))),
                "11" if !has_pack => drop(node.lease(&request(code))),
                _ => assert_eq!(node.hit(&request(code)), binary(code)),
            }
        }
        jitcache_tests::wait_until("no lease is left", || site.names(".lease").is_empty());
    };
    check(node(), true);
    let pack = site.names(".pack").remove(0);
    let whole = site.read(&pack);
    site.write(&pack, [&whole[..], b"x"].concat());
    check(node(), false);
}

fn the_objects_and_packs_of_each_release_serve_a_new_node(site: Site) {
    need!(personal::sandbox());
    for (name, old) in
        ["first", "second"].into_iter().zip([released::FIRST, released::SECOND].map(Version::of))
    {
        let (old, builds) = (need!(old), format!("{name}:0:8:50"));
        assert_eq!(builds_of(&old, &site, &builds).len(), 8);
        assert_eq!(builds_of(&Version::today(), &site, &builds), [""; 0]);
    }
    // The first release wrote no pack, and a job that found its pack writes none.
    assert_eq!(site.names(".pack").len(), 2);
}
