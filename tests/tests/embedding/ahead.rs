//! Hits that follow each other closely, in an order that was seen before.

use std::path::Path;

use jitcache_flow::{Artifact, Cache, Description, Lookup, Observations, Request, Settings};
use jitcache_tests::{Rig, Run, Sandbox};

const COUNT: u64 = 100;

fn process(rig: &Rig) -> Cache {
    Cache::new(Settings::new(rig.endpoint().parse().unwrap()))
}

/// The code is the number and the header's text. Also says whether it was a hit.
fn build(cache: &Cache, number: u64, header: &Path) -> (String, bool) {
    let mut key = Description::default();
    key.inputs.text("number", number.to_string());
    match cache.look_up(Request::new("test/build"), || Ok(key)) {
        Lookup::Hit(hit) => {
            let code = String::from_utf8(hit.artifact().binary().to_vec()).unwrap();
            hit.accept();
            (code, true)
        }
        Lookup::Ticket(ticket) => {
            let mut seen = Observations::new();
            seen.file(header);
            let code = format!("{number} {}", std::fs::read_to_string(header).unwrap());
            ticket.store(Artifact::new(code.clone()), seen).unwrap();
            (code, false)
        }
    }
}

fn hits(rig: &Rig) -> u64 {
    rig.daemon.stats().counters.unwrap().hits
}

/// A process in the middle of its hits, with some that the daemon does not know of yet. Returns the
/// number of the next one.
fn running_ahead(rig: &Rig, header: &Path) -> (Cache, u64) {
    // A busy machine may leave too long a pause between two hits.
    for stop in (0..200).map(|attempt| 30 + attempt % 20) {
        let (cache, before) = (process(rig), hits(rig));
        (0..stop).for_each(|it| assert_eq!(build(&cache, it, header), (format!("{it} one"), true)));
        if hits(rig) < before + stop {
            return (cache, stop);
        }
    }
    panic!("no entry was ever foreseen")
}

fn filled() -> (Rig, std::path::PathBuf) {
    let rig = Rig::new(Sandbox::new());
    let (header, cache) = (rig.write("work/value.h", "one"), process(&rig));
    for is_hit in [false, true] {
        (0..COUNT).for_each(|number| assert_eq!(build(&cache, number, &header).1, is_hit));
    }
    (rig, header)
}

#[test]
fn each_is_counted_once_and_another_order_gets_its_own_code() {
    let (rig, header) = filled();
    drop(running_ahead(&rig, &header));
    let (cache, before) = (process(&rig), hits(&rig));
    for number in (0..60).chain((0..COUNT).rev()) {
        assert_eq!(build(&cache, number, &header), (format!("{number} one"), true));
    }
    drop(cache);
    assert_eq!(hits(&rig), before + 60 + COUNT);
}

#[test]
fn a_changed_header_is_noticed() {
    let (rig, header) = filled();
    let (cache, next) = running_ahead(&rig, &header);
    rig.write("work/value.h", "two");
    assert_eq!(build(&cache, next, &header), (format!("{next} two"), false));
}

#[test]
fn what_was_removed_is_not_foreseen() {
    let (rig, header) = filled();
    let (cache, next) = running_ahead(&rig, &header);
    rig.jitcache(&["clear"]).succeed();
    std::thread::sleep(std::time::Duration::from_millis(50));
    assert!(!build(&cache, next, &header).1);
}
