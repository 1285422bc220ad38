//! `jitcache export` and `jitcache import`

use std::fs::{self, File};

use jitcache_proto::v1::{Entry, Kind};
use jitcache_tests::opencl::{Runtime, kernel};
use jitcache_tests::{Output, Run, Sandbox, need};

use crate::node::{Node, binary, entry, key, noise, request};
use crate::site::Site;

fn lone(flags: &[&str]) -> Node {
    Node::within(Sandbox::new(), flags)
}

fn export(node: &Node, flags: &[&str]) -> Vec<u8> {
    node.jitcache(&["export", "out.bundle"]).args(flags).succeed();
    fs::read(node.path("work/out.bundle")).unwrap()
}

fn import(node: &Node, bundle: &[u8], flags: &[&str]) -> Output {
    let file = File::open(node.write("in.bundle", bundle)).unwrap();
    node.jitcache(&["import", "--json", "-"]).args(flags).stdin(file).finish()
}

#[track_caller]
fn assert_fails(output: Output, expected: &str) {
    assert!(!output.status.success() && output.stderr.contains(expected), "{output}");
}

#[test]
fn after_an_import_the_next_run_compiles_nothing() {
    let runtime = need!(Runtime::pocl());
    let (first, second) = (runtime.rig(), runtime.rig());
    first.write("include/value.h", "#define VALUE 5\n");
    let options = format!("-I {}", first.path("include").display());
    let sources = [kernel("5"), format!("#include \"value.h\"\n{}", kernel("VALUE"))];
    let (compute, bundle) = (runtime.program("compute"), first.path("all.bundle"));
    for source in &sources {
        first.miss(first.cached(&compute).args(["-o", &options, source]));
    }
    first.jitcache(&["export"]).arg(&bundle).succeed();
    let imported = second.jitcache(&["import"]).arg(&bundle).succeed();
    assert!(imported.stdout.starts_with("Imported 2 entries"), "{imported}");
    for source in &sources {
        assert_eq!(second.hit(second.cached(&compute).args(["-o", &options, source])), "5");
    }
}

#[test]
fn a_cut_or_altered_bundle_imports_only_what_is_sound() {
    let source = lone(&[]);
    let codes = ["a", "b", "c"];
    for code in codes {
        source.client().put(entry(code), &noise(3 << 20)).unwrap();
    }
    let bundle = export(&source, &[]);
    let middle = bundle.len() / 2;
    let flipped = |at: usize| [&bundle[..at], &[!bundle[at]], &bundle[at + 1..]].concat();
    for (broken, sound, expected) in [
        (bundle[..middle].to_vec(), 1, "after 1 sound entry: it is cut short"),
        (bundle[..bundle.len() - 12].to_vec(), 3, "it is cut short"),
        (flipped(middle), 1, "the content of entry 2 is altered"),
        (flipped(60), 0, "the record of entry 1 is altered"),
        (b"jitcache bundle 2\n".to_vec(), 0, "unknown bundle format \"2\""),
        (b"\x1f\x8b".to_vec(), 0, "not a jitcache bundle"),
    ] {
        let node = lone(&[]);
        assert_fails(import(&node, &broken, &[]), expected);
        assert_eq!(node.daemon.stats().entries, sound, "{expected}");
    }
}

#[test]
fn an_entry_without_room_does_not_hold_up_the_others() {
    let (source, small) = (lone(&[]), lone(&["--max-size", "1MiB"]));
    for number in 0..4 {
        source.client().put(entry(&format!("large {number}")), &noise(5 << 20)).unwrap();
        source.build(&number.to_string());
    }
    assert_fails(import(&small, &export(&source, &[]), &[]), "raise --max-size");
    for code in ["0", "1", "2", "3"] {
        assert_eq!(small.hit(&request(code)), binary(code));
    }
}

#[test]
fn with_trusted_keys_only_their_bundles_are_taken() {
    let (site, source, node) = (Site::file().unwrap(), lone(&[]), lone(&[]));
    let [[ours, trusted], [theirs, _]] = [1, 2].map(|seed| site.keys(seed));
    source.build("a");
    let strict =
        |flags: &[&str]| import(&node, &export(&source, flags), &["--trusted-keys-file", &trusted]);
    assert_fails(strict(&[]), "is not signed");
    assert_fails(strict(&["--signing-key-file", &theirs]), "a key that is not trusted");
    assert_eq!(node.daemon.stats().entries, 0);
    strict(&["--signing-key-file", &ours]).success();
    assert_eq!(node.hit(&request("a")), binary("a"));
}

#[test]
fn filters_choose_on_both_sides_and_recordings_stay() {
    let (source, node) = (lone(&[]), lone(&[]));
    for (code, program) in [("a", "solver"), ("b", "solver"), ("c", "viewer")] {
        let named = Entry { program: program.into(), ..entry(code) };
        source.client().put(named, &binary(code)).unwrap();
    }
    source.client().put(Entry { kind: Kind::Recording.into(), ..entry("a") }, &noise(9)).unwrap();
    let all = export(&source, &["--used-within", "1h"]);
    for (flags, count) in [
        (&["--backend", "test"][..], 3),
        (&["--program", "solve"], 2),
        (&["--key", &key("a")[..8], "--key", &key("c"), "--program", "view"], 1),
        (&["--device", "H100"], 0),
    ] {
        assert_eq!(import(&node, &export(&source, flags), &[]).json()["entries"], count);
        assert_eq!(import(&node, &all, flags).json()["skipped"], 3 - count);
    }
}

#[test]
fn an_import_is_the_importers_own_unless_a_publisher_publishes_it() {
    let (site, source) = (Site::file().unwrap(), lone(&[]));
    source.build("a");
    let bundle = export(&source, &[]);
    assert_fails(import(&lone(&["--shared"]), &bundle, &["--publish"]), "right to publish");
    let group = rustix::process::getegid().as_raw().to_string();
    let node = Node::new(&site, &["--shared", "--publishers", &group]);
    let own = node.daemon.stats().namespace;
    for (flags, namespace) in [(&[][..], &own[..]), (&["--publish"], "published")] {
        import(&node, &bundle, flags).success();
        assert_eq!(node.jitcache(&["ls", "--json"]).succeed().json()[0]["namespace"], namespace);
    }
    assert_eq!(site.names(".records").len(), 2);
}
