//! What the `.proto` files promise to a single user.

use std::fs;

use bytes::Bytes;
use futures_util::stream;
use jitcache_client::{Endpoint, Reply};
use jitcache_proto::v1::{get_request::Mode, *};
use jitcache_proto::{Digest, Variant, limits::MAX_VARIANTS};
use jitcache_tests::{Run, Sandbox, files_under, need, source, toolchain};
use tonic::Code;
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest, server_reflection_response::MessageResponse,
};

use crate::client::*;

#[tokio::test]
async fn entries_of_every_size_and_their_counters_outlive_a_restart() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon();
    let sizes = [1, 32 << 10, (32 << 10) + 1, 256 << 10, 1_000_001];
    let client = Client::new(&sandbox);
    for size in sizes {
        assert_eq!(client.cause(&size.to_string()).await, "new-code");
        client.put(&size.to_string(), noise(1, size)).await;
    }
    daemon.restart();
    let client = Client::new(&sandbox);
    for size in sizes {
        assert!(client.read(&size.to_string()).await == Some(noise(1, size)), "{size}");
    }
    let Counters { hits, misses, stores, saved_micros, .. } = client.counters().await;
    assert_eq!([hits, misses, stores, saved_micros], [5, 5, 5, 5000]);
    assert_eq!(client.explanations().await.len(), 5);
    assert!(client.list(Filter::default()).await.iter().all(|listing| listing.hits == 1));
}

#[tokio::test]
async fn a_passed_file_stays_whole_when_its_entry_is_replaced_and_removed() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    client.put("a", noise(1, LARGE)).await;
    let reader = jitcache_client::Client::new(Endpoint::Unix(sandbox.socket()));
    let hits = Vec::from_iter((0..200).map(|_| match reader.get(&request("a")).unwrap() {
        Reply::Hit(hit) => hit,
        _ => panic!("no hit"),
    }));
    let blobs = sandbox.store().join("blobs");
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    assert_eq!(maps.matches(blobs.to_str().unwrap()).count(), 200);

    client.put("a", noise(2, LARGE)).await;
    assert_eq!(files_under(&blobs).len(), 1);
    assert_eq!(client.clear().await.unwrap(), 1);
    assert!(files_under(&blobs).is_empty());
    assert!(hits.iter().all(|hit| *hit.artifact.binary() == noise(1, LARGE)));
}

#[tokio::test]
async fn a_file_lives_as_long_as_any_entry_that_has_its_content() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    for code in ["a", "b", "a"] {
        client.put(code, noise(1, LARGE)).await;
    }
    assert_eq!(files_under(&sandbox.store().join("blobs")).len(), 1);
    client.put("a", "other").await;
    assert!(client.read("b").await == Some(noise(1, LARGE)));
}

#[tokio::test]
async fn variants_are_offered_by_recency_until_each_is_stale() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    let files = |n: usize| {
        vec![Dependency { path: format!("{n}.h").into(), state: 2, ..Default::default() }]
    };
    let variant = |n| Variant::of(&files(n)).0.to_bytes();
    let chosen = |n| GetRequest { variant: variant(n), ..request("a") };
    for n in 0..=MAX_VARIANTS {
        let payload = Bytes::from(n.to_string());
        let mut header = header("a", &payload);
        entry(&mut header).dependencies = files(n);
        client.send(header, chunks(&payload)).await.unwrap();
        assert_eq!(client.ask(chosen(0)).await.unwrap().hit().1, "0");
    }
    let Got::Candidates(offered) = client.ask(chosen(1)).await.unwrap() else { panic!() };
    let order = [0].into_iter().chain((2..=MAX_VARIANTS).rev());
    let expected = order.map(|n| Candidate { variant: variant(n), dependencies: files(n) });
    assert_eq!(offered, Vec::from_iter(expected));

    let stale = |one: Candidate| Stale { variant: one.variant, reason: "0.h has appeared".into() };
    let stale = offered.into_iter().map(stale).collect();
    client.ask(GetRequest { stale, ..request("a") }).await.unwrap().lease();
    let why = client.explanations().await.remove(0);
    assert_eq!([why.cause, why.field, why.detail], ["changed", "files", "0.h has appeared"]);
}

#[tokio::test]
async fn a_rejected_or_rebuilt_entry_is_replaced() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    client.put("a", "bad").await;
    let rejected = client.get("a").await.hit().0.digest;
    let rebuild = Mode::Rebuild.into();
    for (request, cause, payload) in [
        (GetRequest { rejected, ..request("a") }, "rejected", "good"),
        (GetRequest { mode: rebuild, ..request("a") }, "rebuild", "better"),
    ] {
        let lease = client.ask(request).await.unwrap().lease();
        assert_eq!(client.explanations().await[0].cause, cause);
        client.finish(lease.id, "a", &payload.into()).await.unwrap();
        assert_eq!(client.get("a").await.hit().1, payload);
    }
    let Counters { hits, rejected, saved_micros, .. } = client.counters().await;
    assert_eq!([hits, rejected, saved_micros, client.stats().await.entries], [2, 1, 2000, 1]);
}

#[tokio::test]
async fn a_recording_is_listed_and_fetched_but_is_no_hit() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    let mut header = header("a", &noise(1, LARGE));
    entry(&mut header).kind = Kind::Recording.into();
    client.send(header, chunks(&noise(1, LARGE))).await.unwrap();
    assert_eq!(client.cause("a").await, "new-code");
    client.put("a", "binary").await;
    let found =
        client.list(Filter { kind: Some(Kind::Recording.into()), ..Default::default() }).await;
    assert_eq!(found.len(), 1);
    assert!(client.fetch(&found[0]).await.unwrap() == noise(1, LARGE));
    assert!(client.stats().await.bytes > LARGE as u64);
}

#[tokio::test]
async fn listing_covers_many_pages_and_any_key_prefix() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    let mut keys = Vec::new();
    for n in 0..300 {
        client.put(&n.to_string(), "x").await;
        keys.push(description(&n.to_string()).key().to_string());
    }
    for digits in [0, 1, 2, 3, 64] {
        let key_prefix = keys[0][..digits].to_owned();
        let expected = keys.iter().filter(|key| key.starts_with(&key_prefix)).count();
        assert_eq!(client.list(Filter { key_prefix, kind: None }).await.len(), expected);
    }
    let filter = Some(Filter { key_prefix: "é".into(), kind: None });
    assert_eq!(
        code(client.admin().remove_from(RemoveFromRequest { filter, ..Default::default() }).await),
        Code::InvalidArgument
    );
    assert_eq!(client.clear().await.unwrap(), 300);
    assert_eq!(client.stats().await.bytes, 0);
    assert_eq!(client.cause("7").await, "removed");
}

#[tokio::test]
async fn a_payload_that_is_empty_or_not_as_announced_is_not_stored() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    for size in [100, LARGE] {
        for sent in [noise(2, size), noise(1, size - 1), noise(1, size + 1)] {
            let refused = client.send(header("a", &noise(1, size)), chunks(&sent)).await;
            assert_eq!(code(refused), Code::InvalidArgument);
        }
    }
    assert_eq!(client.cause("a").await, "not-stored");
    let empty = client.send(sized_header("b", 0, Digest::of(b"")), stream::empty()).await;
    assert_eq!(code(empty), Code::InvalidArgument);
    assert_eq!(client.stats().await.entries, 0);
    for folder in ["incoming", "blobs"] {
        assert!(files_under(&sandbox.store().join(folder)).is_empty());
    }
}

#[tokio::test]
async fn reflection_lists_the_services() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let message_request = Some(MessageRequest::ListServices(String::new()));
    let asked = stream::iter([ServerReflectionRequest { host: String::new(), message_request }]);
    let mut reflection = ServerReflectionClient::new(Client::new(&sandbox).channel);
    let mut replies = reflection.server_reflection_info(asked).await.unwrap().into_inner();
    let reply = replies.message().await.unwrap().unwrap().message_response;
    let Some(MessageResponse::ListServicesResponse(list)) = reply else { panic!("{reply:?}") };
    for name in ["jitcache.v1.Cache", "jitcache.v1.Admin", "grpc.health.v1.Health"] {
        assert!(list.service.iter().any(|service| service.name == name), "{list:?}");
    }
}

#[test]
fn pythons_grpc_works_with_its_default_settings() {
    let python = need!(toolchain::part("service")).join("bin/python");
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let output = sandbox.command(python).arg(source("daemon/health.py")).succeed();
    assert_eq!(output.stdout, "300 of 300 serving\n");
}
