//! What a user of the release finds after upgrading.

use jitcache_tests::builder::{Builder, Compiler};
use jitcache_tests::{Run, need};

use super::site::Age::{New, Old};
use super::site::{KINDS, Kind, Site};

#[track_caller]
fn assert_outdated(site: &Site) {
    let why = site.json(New, "why");
    assert_eq!(why[0]["cause"], "outdated", "{why}");
}

#[test]
fn the_store_opens_whole_and_only_source_entries_miss() {
    let mut site = need!(Site::new());
    site.new_node(Old, &[]);
    for kind in KINDS {
        assert!(!site.hits(Old, kind) && site.hits(Old, kind));
    }
    let (listed, stats) = (site.json(Old, "ls"), site.json(Old, "stats"));
    let keys = site.keys(Old);

    site.switch_daemon(New, &[]);
    site.jitcache(New, &["verify"]).succeed();
    let now = site.json(New, "ls");
    assert_eq!(site.keys(New), keys);
    for old in listed.as_array().unwrap() {
        let new = now.as_array().unwrap().iter().find(|new| new["key"] == old["key"]).unwrap();
        for (field, value) in old.as_object().unwrap() {
            assert_eq!(&new[field], value, "{field}");
        }
        site.jitcache(New, &["show", old["key"].as_str().unwrap()]).succeed();
    }
    let now = site.json(New, "stats");
    for field in ["hits", "misses", "entries", "bytes"] {
        assert!(stats[field].as_u64() > Some(0) && now[field] == stats[field], "{field}: {now}");
    }

    assert!(site.hits(New, Kind::Spirv) && site.hits(New, Kind::CApi));
    assert!(!site.hits(New, Kind::Source));
    assert_outdated(&site);
    assert!(site.hits(New, Kind::Source));
    assert!(keys.iter().all(|key| site.keys(New).contains(key)));
}

#[test]
fn nvrtc_entries_are_outdated() {
    let (mut site, compiler) = (need!(Site::new()), need!(Compiler::pinned_nvrtc()));
    site.rig = compiler.rig();
    let compiles = |site: &Site, age| {
        let mut command = site.version(age).cached(&site.rig, compiler.program());
        Builder::start(&mut command).counted(&site.rig, &compiler.source("", "1"), "").1
    };
    site.new_node(Old, &[]);
    assert!(compiles(&site, Old) && !compiles(&site, Old));
    site.switch_daemon(New, &[]);
    assert!(compiles(&site, New));
    assert_outdated(&site);
    assert!(!compiles(&site, New));
    assert_eq!(site.keys(New).len(), 2);
}

/// The way to have the outdated entries again before the first job.
#[test]
fn recordings_are_replayed() {
    let mut site = need!(Site::new());
    site.new_node(Old, &[]);
    for kind in [Kind::Spirv, Kind::Source] {
        site.rig.miss(site.command(Old, kind).env("JITCACHE_RECORD", "1"));
    }
    site.switch_daemon(New, &[]);
    let report = site.jitcache(New, &["prewarm", "--recorded", "--json"]).succeed().json();
    assert_eq!((&report["built"], &report["cached"]), (&1.into(), &1.into()), "{report}");
    assert!(site.hits(New, Kind::Spirv) && site.hits(New, Kind::Source));
}

/// The release either refuses the store and leaves it alone, or serves nothing wrong from it.
#[test]
fn going_back_for_a_while_loses_nothing() {
    let mut site = need!(Site::new());
    for kind in KINDS {
        site.hits(New, kind);
    }
    site.rig.daemon.terminate();
    let mut old = site.rig.command(site.version(Old).0.join("jitcached"));
    let mut old = old.args(site.rig.daemon_command().get_args()).start();
    jitcache_tests::wait_until("it listens or gives up", || {
        !old.is_running() || std::os::unix::net::UnixStream::connect(site.rig.socket()).is_ok()
    });
    if old.is_running() {
        site.swap_link_and_copy();
        assert!(!site.hits(Old, Kind::Source) && !site.hits(New, Kind::Source));
        site.swap_link_and_copy();
        site.jitcache(Old, &["stop"]).succeed();
    }
    old.wait();
    site.rig.daemon.restart();
    assert_eq!(KINDS.map(|kind| site.hits(New, kind)), [true; 3]);
}
