//! What a user of the release finds after upgrading.

use jitcache_tests::builder::{Builder, Compiler};
use jitcache_tests::released::{FIRST, SECOND};
use jitcache_tests::{Run, need};

use super::site::Age::{New, Old};
use super::site::{KINDS, Kind, Site};

#[track_caller]
fn assert_outdated(site: &Site) {
    let why = site.json(New, "why");
    assert_eq!(why[0]["cause"], "outdated", "{why}");
}

/// Whether a release's entries of this kind are still served. Others are outdated.
fn still_hits(release: &str, kind: Kind) -> bool {
    kind != Kind::Source || release == SECOND
}

#[track_caller]
fn assert_served(site: &Site, release: &str) {
    for kind in KINDS {
        let why = || site.rig.daemon.explanations();
        assert_eq!(site.hits(New, kind), still_hits(release, kind), "{kind:?}: {}", why());
    }
}

macro_rules! of_each_release {
    ($($test:ident),*) => {
        mod first {$(#[test] fn $test() { super::$test(super::FIRST) })*}
        mod second {$(#[test] fn $test() { super::$test(super::SECOND) })*}
    };
}

of_each_release!(
    the_store_opens_whole,
    remote_objects_and_bundles_open_whole,
    recordings_are_replayed
);

fn remote_objects_and_bundles_open_whole(release: &str) {
    let mut site = need!(Site::new(release));
    let url = format!("file://{}", site.rig.path("remote").display());
    let remote = ["--remote", &url, "--remote-patience", "2min"];
    site.new_node(Old, &remote);
    assert_eq!(KINDS.map(|kind| site.hits(Old, kind)), [false; 3]);
    let keys = site.keys(Old);
    site.jitcache(Old, &["export", "all.bundle"]).succeed();

    site.new_node(New, &remote);
    assert_served(&site, release);
    site.new_node(New, &[]);
    site.jitcache(New, &["import", "all.bundle"]).succeed();
    assert_eq!(site.keys(New), keys);
    assert_served(&site, release);
}

fn the_store_opens_whole(release: &str) {
    let mut site = need!(Site::new(release));
    site.new_node(Old, &[]);
    for kind in KINDS {
        assert!(!site.hits(Old, kind) && site.hits(Old, kind));
    }
    let (listed, stats) = (site.json(Old, "ls"), site.json(Old, "stats"));
    let (keys, usage) = (site.keys(Old), (release == SECOND).then(|| site.json(Old, "usage")));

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

    if let Some(usage) = usage {
        assert_eq!(site.json(New, "usage"), usage);
    }

    assert_served(&site, release);
    if !still_hits(release, Kind::Source) {
        assert_outdated(&site);
    }
    assert!(site.hits(New, Kind::Source));
    assert!(keys.iter().all(|key| site.keys(New).contains(key)));
}

#[test]
fn nvrtc_entries_are_outdated() {
    let (mut site, compiler) = (need!(Site::new(FIRST)), need!(Compiler::pinned_nvrtc()));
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
fn recordings_are_replayed(release: &str) {
    let mut site = need!(Site::new(release));
    site.new_node(Old, &[]);
    for kind in [Kind::Spirv, Kind::Source] {
        site.rig.miss(site.command(Old, kind).env("JITCACHE_RECORD", "1"));
    }
    site.switch_daemon(New, &[]);
    let report = site.jitcache(New, &["prewarm", "--recorded", "--json"]).succeed().json();
    let built = u8::from(!still_hits(release, Kind::Source));
    assert_eq!([&report["built"], &report["cached"]], [built, 2 - built], "{report}");
    assert!(site.hits(New, Kind::Spirv) && site.hits(New, Kind::Source));
}

#[test]
fn going_back_for_a_while_loses_nothing() {
    let mut site = need!(Site::new(SECOND));
    assert_eq!(KINDS.map(|kind| site.hits(New, kind)), [false; 3]);
    site.switch_daemon(Old, &[]);
    assert!(site.hits(Old, Kind::Spirv));
    site.switch_daemon(New, &[]);
    assert_eq!(KINDS.map(|kind| site.hits(New, kind)), [true; 3]);
}
