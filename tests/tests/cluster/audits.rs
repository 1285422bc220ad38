//! What an audit's verdict does, and entries of another key format.

use jitcache_client::{Artifact, Reply};
use jitcache_proto::v1::report_audit_request::Verdict;
use jitcache_proto::v1::{Dependency, Entry, GetRequest, ReportAuditRequest, get_request::Mode};
use jitcache_tests::{Run, Sandbox};

use crate::node::{Node, binary, entry, key, request};
use crate::site::Site;

fn audit(node: &Node, code: &str, verdict: Verdict) {
    let Reply::Hit(hit) = node.ask(&request(code)) else { panic!("{}", node.why()) };
    let report = ReportAuditRequest {
        description: request(code).description,
        digest: hit.digest.to_bytes(),
        verdict: verdict.into(),
        detail: "byte 7 differs".into(),
        program: "solver".into(),
    };
    let mut daemon = node.daemon.connect();
    daemon.call(daemon.cache().report_audit(report)).unwrap();
}

fn misses(node: &Node, code: &str) -> bool {
    matches!(node.ask(&GetRequest { mode: Mode::ReadOnly.into(), ..request(code) }), Reply::Miss)
}

#[test]
fn an_audit_is_no_hit_and_a_mismatch_outlasts_floods_restarts_and_imports() {
    let mut node = Node::within(Sandbox::new(), &[]);
    ["a", "b"].into_iter().for_each(|code| node.build(code));
    node.jitcache(&["export", "old.bundle"]).succeed();
    audit(&node, "b", Verdict::Same);
    audit(&node, "b", Verdict::Unjudged);
    audit(&node, "a", Verdict::Mismatch);
    let stats = node.jitcache(&["stats", "--json"]).succeed().json();
    let counts = ["hits", "saved_micros", "audits", "mismatches", "unjudged"].map(|it| &stats[it]);
    assert_eq!(counts, [0, 0, 2, 1, 1]);

    let client = node.client();
    for code in 0..2100 {
        let look = GetRequest { mode: Mode::ReadOnly.into(), ..request(&code.to_string()) };
        client.get(&look).unwrap();
    }
    node.daemon.restart();
    let why = node.jitcache(&["why", "--json"]).succeed().json();
    let named = ["cause", "key", "backend", "program", "detail"].map(|it| &why[20][it]);
    assert_eq!(named, ["mismatch", &key("a"), "test/build", "solver", "byte 7 differs"]);

    assert!(misses(&node, "a") && node.why().contains("distrusted"), "{}", node.why());
    node.client().put(entry("a"), &binary("fresh")).unwrap();
    assert_eq!(node.jitcache(&["import", "--json", "old.bundle"]).succeed().json()["skipped"], 1);
    assert_eq!(node.hit(&request("a")), binary("fresh"));
}

#[test]
fn a_mismatch_reaches_the_users_other_nodes_and_leaves_a_published_entry() {
    let site = Site::file().unwrap();
    let group = rustix::process::getegid().as_raw().to_string();
    let publisher = Node::new(&site, &["--shared", "--publishers", &group]);
    let built = entry("published");
    publisher.client().put(built.clone(), &binary("published")).unwrap();
    publisher.flush();
    let auditor = Node::new(&site, &[]);
    auditor.share("own");
    for code in ["own", "published"] {
        audit(&auditor, code, Verdict::Mismatch);
        assert!(misses(&auditor, code));
    }
    assert_eq!(auditor.flush(), 0);
    publisher.client().put(built, &binary("published").with("launch", "more")).unwrap();
    publisher.flush();
    let other = Node::new(&site, &[]);
    assert!(misses(&other, "own") && misses(&other, "published"));
    assert!(other.why().contains("distrusted"), "{}", other.why());

    auditor.client().put(entry("own"), &binary("fresh")).unwrap();
    auditor.flush();
    assert_eq!(Node::new(&site, &[]).hit(&request("own")), binary("fresh"));
    // Without this user's objects, the store is as any other user sees it.
    site.names("").iter().filter(|name| name.contains("/uid-")).for_each(|name| site.delete(name));
    assert!(!misses(&Node::new(&site, &[]), "published"));
}

#[test]
fn an_older_format_is_outdated_and_a_newer_one_travels_whole() {
    let site = Site::file().unwrap();
    let in_format = |key_format| {
        let mut request = request("a");
        request.description.as_mut().unwrap().key_format = key_format;
        request
    };
    let builder = Node::new(&site, &[]);
    let old = Entry { description: in_format(1).description, ..entry("a") };
    builder.client().put(old, &binary("old")).unwrap();
    let lease = builder.lease(&in_format(2));
    assert!(builder.why().contains(": outdated "), "{}", builder.why());
    let unknown = vec![Dependency { path: "x".into(), state: 99, ..Dependency::default() }];
    let description = in_format(2).description;
    let new = Entry { description, dependencies: unknown.clone(), ..entry("a") };
    lease.put(new, &Artifact::new("new")).unwrap();
    builder.flush();
    builder.jitcache(&["show", &in_format(2).description.unwrap().key().to_string()]).succeed();

    let (bundle, importer) = (builder.path("all.bundle"), Node::within(Sandbox::new(), &[]));
    builder.jitcache(&["export"]).arg(&bundle).succeed();
    importer.jitcache(&["import"]).arg(&bundle).succeed();
    assert_eq!(importer.daemon.stats().entries, 2);
    for node in [importer, Node::new(&site, &[])] {
        let Reply::Candidates(offer) = node.ask(&in_format(2)) else { panic!() };
        assert_eq!(offer.candidates[0].dependencies, unknown);
    }
}
