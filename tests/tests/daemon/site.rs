//! What an administrator does with a shared daemon: reports, and removals without accidents.

use jitcache_proto::v1::{put_header::Audience, *};
use jitcache_tests::{Run, Sandbox, need};
use serde_json::{Value, json};

use crate::client::*;
use crate::users::{ALICE, User, as_root};

fn json(sandbox: &Sandbox, words: &[&str]) -> Value {
    sandbox.jitcache(words).arg("--json").succeed().json()
}

#[tokio::test]
async fn usage_outlives_entries_and_restarts_and_shows_users_their_own() {
    need!(as_root());
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon_with(&["--shared"]);
    let (root, alice) = (Client::new(&sandbox), User::connect(&sandbox, Some(ALICE)));
    for (client, program, hits) in [(&root, "=cmd(\"x\")\x1b", 1), (&*alice, "solver", 3)] {
        let ask = || client.ask(GetRequest { program: program.into(), ..request("a") });
        let lease = ask().await.unwrap().lease();
        client.finish(lease.id, "a", &"x".into()).await.unwrap();
        for _ in 0..hits {
            ask().await.unwrap().hit();
        }
    }
    let lease = alice.get("b").await.lease();
    let bypass = Some(Bypass { reason: "time-macro".into(), detail: String::new(), micros: 0 });
    alice.cache().release(ReleaseRequest { lease: lease.id, bypass }).await.unwrap();
    let own = alice.admin().usage(UsageRequest::default()).await.unwrap().into_inner().rows;
    assert_eq!(Vec::from_iter(own.iter().map(|row| &row.name)), ["uid:60001"]);
    root.clear().await.unwrap();
    daemon.restart();

    let row = |name, hits: u64, bypasses: u64| json!({ "namespace": name, "hits": hits, "misses": 1, "bypasses": bypasses, "saved_micros": hits * 1000 });
    let by = |what| json(&sandbox, &["usage", "--since", "7d", "--by", what]);
    assert_eq!(by("user"), json!([row("uid:60001", 3, 1), row("uid:0", 1, 0)]));
    assert_eq!(by("program")[0]["program"], "solver");
    assert_eq!(by("backend")[0]["hits"], 4);
    assert_eq!(by("day")[0]["day"].as_str().unwrap().len(), "2026-01-31".len());
    let csv = sandbox.jitcache(&["usage", "--by", "program", "--csv"]).succeed().stdout;
    assert!(csv.contains("\n\"'=cmd(\"\"x\"\") \",1,1,0,1000\n"), "{csv}");
    let table = sandbox.jitcache(&["usage", "--by", "program"]).succeed().stdout;
    assert!(table.contains('█') && !table.contains('\x1b'), "{table}");
}

/// Root and Alice each have an entry by the program "solver", and one by "viewer".
async fn fill(sandbox: &Sandbox) {
    let alice = User::connect(sandbox, Some(ALICE));
    for client in [&Client::new(sandbox), &*alice] {
        for program in ["solver", "viewer"] {
            let mut header = header(program, b"x");
            entry(&mut header).program = program.into();
            client.send(header, chunks(&"x".into())).await.unwrap();
        }
    }
}

#[tokio::test]
async fn clear_takes_only_ones_own_entries_unless_told_otherwise() {
    need!(as_root());
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon_with(&["--shared"]);
    fill(&sandbox).await;
    assert_eq!(
        json(&sandbox, &["ls", "--owner", "uid:60001", "--program", "solv"])
            .as_array()
            .unwrap()
            .len(),
        1
    );
    for (words, said, left) in [
        (&["clear", "--all", "--dry-run"][..], 4, 4),
        (&["clear", "--all", "--unused-for", "1d"], 0, 4),
        (&["rm", "--owner", "uid:60001", "--program", "viewer"], 1, 3),
        (&["clear"], 2, 1),
        (&["clear", "--all"], 1, 0),
    ] {
        assert_eq!(json(&sandbox, words)["entries"], said, "{words:?}");
        assert_eq!(daemon.stats().entries, left, "{words:?}");
    }
    assert!(!sandbox.jitcache(&["rm"]).finish().status.success());
}

#[tokio::test]
async fn a_publisher_builds_afresh_rather_than_hit_a_private_entry() {
    let sandbox = Sandbox::new();
    let group = rustix::process::getegid().as_raw().to_string();
    let _daemon = sandbox.daemon_with(&["--shared", "--publishers", &group]);
    let client = Client::new(&sandbox);
    let private = PutHeader { audience: Audience::Own.into(), ..header("a", b"x") };
    client.send(private, chunks(&"x".into())).await.unwrap();
    assert!(client.read("a").await.is_some());
    let lease = client.get("a").await.lease();
    client.finish(lease.id, "a", &"y".into()).await.unwrap();
    assert_eq!(client.list(Filter::default()).await[0].namespace, "published");
}
