//! `jitcache prune`

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, SystemTime};

use jitcache_client::Reply;
use jitcache_tests::{Run, Sandbox, files_under, wait_until};
use serde_json::Value;

use crate::node::{Node, binary, entry, key, noise, request};
use crate::site::Site;

on_each_store!(the_oldest_go_first_and_foreign_objects_stay, nodes_work_on_while_all_is_pruned);

fn prune(site: &Site, flags: &[&str]) -> Value {
    site.admit(Sandbox::new()).jitcache(&["prune", "--json"]).args(flags).succeed().json()
}

fn the_oldest_go_first_and_foreign_objects_stay(site: Site) {
    let node = Node::new(&site, &[]);
    for code in ["old", "newer", "newest"] {
        node.lease(&request(code)).put(entry(code), &noise(100_000)).unwrap();
        node.flush();
        thread::sleep(Duration::from_millis(20));
    }
    let _building = node.lease(&request("under way"));
    ["notes.txt", "v1/notes.txt"].into_iter().for_each(|name| site.write(name, "keep"));

    assert_eq!(prune(&site, &["--older-than", "1h"])["removed_objects"], 0);
    assert_eq!(prune(&site, &["--max-size", "250 kB", "--dry-run"])["removed_keys"], 1);
    assert_eq!(site.names("").len(), 9);
    assert_eq!(prune(&site, &["--max-size", "250 kB"])["removed_objects"], 2);
    assert!(site.names("").iter().all(|name| !name.contains(&key("old"))));
    assert!(Node::new(&site, &[]).hit(&request("newer")) == noise(100_000));
    assert_eq!(prune(&site, &[&site.url, "--older-than", "0s"])["removed_keys"], 2);
    assert_eq!((site.names("").len(), site.names(".lease").len()), (3, 1));
}

#[test]
fn what_dead_nodes_and_replacements_left_goes_after_an_hour() {
    let site = Site::file().unwrap();
    let mut node = Node::new(&site, &[]);
    ["a", "b"].into_iter().for_each(|code| node.share(code));
    node.client().put(entry("a"), &binary("better")).unwrap();
    node.flush();
    let _held = node.lease(&request("c"));
    node.daemon.kill();
    assert_eq!(prune(&site, &["--older-than", "1d"])["removed_objects"], 0);
    for file in files_under(&site.folder()) {
        let hours = if file.to_string_lossy().contains(&key("b")) { 25 } else { 2 };
        let then = SystemTime::now() - Duration::from_secs(hours * 3600);
        File::open(file).unwrap().set_modified(then).unwrap();
    }
    assert_eq!(prune(&site, &["--older-than", "1d"])["removed_objects"], 4);
    assert_eq!(Node::new(&site, &[]).hit(&request("a")), binary("better"));
}

fn age(site: &Site, days: u64) {
    for file in files_under(&site.folder()) {
        let then =
            file.metadata().unwrap().modified().unwrap() - Duration::from_secs(days * 86_400);
        File::open(file).unwrap().set_modified(then).unwrap();
    }
}

#[test]
fn what_is_in_use_stays_and_cut_writes_go() {
    let site = Site::file().unwrap();
    let builder = Node::new(&site, &[]);
    ["downloaded", "hit at home", "idle"].into_iter().for_each(|code| builder.share(code));
    let staged = site.folder().join(site.names(".zst").remove(0) + "#1");
    std::fs::write(&staged, "half").unwrap();
    age(&site, 30);
    let reader = Node::new(&site, &[]);
    reader.hit(&request("downloaded"));
    reader.flush();
    builder.hit(&request("hit at home"));
    builder.flush();
    wait_until("both have told", || site.names(".used").len() == 2);
    assert_eq!(prune(&site, &["--older-than", "7d"])["removed_keys"], 1);
    assert!(!staged.exists() && site.names("").iter().all(|name| !name.contains(&key("idle"))));
    age(&site, 8);
    prune(&site, &["--older-than", "7d"]);
    assert_eq!(site.names(""), [""; 0]);
}

#[test]
fn the_largest_namespace_pays_first() {
    let site = Site::file().unwrap();
    let group = rustix::process::getegid().as_raw().to_string();
    let (small, large) =
        (Node::new(&site, &["--shared", "--publishers", &group]), Node::new(&site, &[]));
    for (node, codes) in [(small, &["oldest"][..]), (large, &["a", "b", "c"])] {
        codes.iter().for_each(|code| node.client().put(entry(code), &noise(100_000)).unwrap());
        node.flush();
        age(&site, 1);
    }
    assert_eq!(prune(&site, &["--max-size", "250 kB"])["removed_keys"], 2);
    Node::new(&site, &[]).hit(&request("oldest"));
}

fn nodes_work_on_while_all_is_pruned(site: Site) {
    let (builder, reader) = (Node::new(&site, &[]), Node::new(&site, &[]));
    let enough = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut removed = 0;
            while removed < 20 {
                removed += prune(&site, &["--max-size", "0"])["removed_keys"].as_u64().unwrap();
            }
            enough.store(true, Relaxed);
        });
        for code in (0..2000).map(|it| it.to_string()).take_while(|_| !enough.load(Relaxed)) {
            builder.build(&code);
            if let Reply::Hit(hit) = reader.ask(&request(&code)) {
                assert_eq!(hit.artifact, binary(&code));
            }
        }
    });
    assert_eq!([builder, reader].map(|node| node.remote().errors), [0, 0]);
}

#[test]
fn without_a_limit_or_a_store_it_says_so() {
    let sandbox = Sandbox::new();
    for (words, expected) in [
        (&["prune", "file:///absent"][..], "--older-than"),
        (&["prune", "--max-size", "1G"], "JITCACHE_REMOTE"),
        (&["prune", "--max-size", "1G", "/absent"], "cannot prune: a remote is"),
    ] {
        let output = sandbox.jitcache(words).finish();
        assert!(!output.status.success() && output.stderr.contains(expected), "{output}");
    }
}
