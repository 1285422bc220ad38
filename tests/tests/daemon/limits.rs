//! The size limit, and requests that are too large, malformed, abandoned or many.

use std::io::{Read, Write};
use std::os::unix::{fs::MetadataExt, net::UnixStream};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use jitcache_proto::v1::{get_response::Reply, put_request::Piece, *};
use jitcache_proto::{Digest, limits::*};
use jitcache_tests::{Sandbox, files_under};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tonic::Code;

use crate::client::*;

const MIB: u64 = 1 << 20;

fn disk_use(sandbox: &Sandbox, folder: &str) -> u64 {
    let files = files_under(&sandbox.store().join(folder));
    files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum()
}

fn allow_many_descriptors() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

#[tokio::test]
async fn ten_times_the_limit_leaves_the_disk_bounded_and_the_hot_entry_there() {
    // In files, and in the index.
    for size in [250_000, 30_000] {
        let sandbox = Sandbox::new();
        let _daemon = sandbox.daemon_with(&["--max-size", "4MiB"]);
        let client = Client::new(&sandbox);
        client.put("hot", noise(0, size)).await;
        let writers = (0..4).map(async |writer| {
            for n in 0..=10 * MIB / size as u64 {
                client.put(&format!("{writer} {n}"), noise(1 + writer + 4 * n, size)).await;
                assert!(client.read("hot").await.is_some());
                assert!(client.stats().await.bytes <= 4 * MIB);
            }
        });
        join_all(writers).await;
        assert!(disk_use(&sandbox, "blobs") + disk_use(&sandbox, "incoming") <= 4 * MIB);
        // RocksDB drops what was deleted in the background.
        eventually("the disk is bounded", async || disk_use(&sandbox, "") <= 8 * MIB).await;
        assert!(client.stats().await.bytes > 2 * MIB);
        assert_eq!(client.cause("0 0").await, "evicted");
    }
}

#[tokio::test]
async fn writes_that_do_not_fit_together_take_turns() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon_with(&["--max-size", "4MiB"]);
    let client = Client::new(&sandbox);
    let writers = (0..8).map(async |n| {
        client.put(&n.to_string(), noise(n, 3 << 20)).await;
        assert!(client.stats().await.entries <= 1);
    });
    join_all(writers).await;
    assert_eq!(client.counters().await.evictions, 7);
}

#[tokio::test]
async fn a_reader_finishes_an_entry_that_is_evicted_under_it() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon_with(&["--max-size", "20MiB"]);
    let client = Client::new(&sandbox);
    client.put("a", noise(1, 16 << 20)).await;
    let mut reading = Client::new(&sandbox).cache().get(request("a")).await.unwrap().into_inner();
    reading.message().await.unwrap();
    client.put("b", noise(2, 16 << 20)).await;
    assert_eq!(client.cause("a").await, "evicted");
    let mut payload = Vec::new();
    while let Some(GetResponse { reply: Some(Reply::Chunk(chunk)) }) =
        reading.message().await.unwrap()
    {
        payload.extend_from_slice(&chunk);
    }
    assert!(payload == noise(1, 16 << 20));
}

#[tokio::test]
async fn a_lowered_limit_is_applied_after_a_restart() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon();
    for n in 0..30 {
        Client::new(&sandbox).put(&n.to_string(), noise(n, LARGE)).await;
    }
    daemon.terminate();
    let _daemon = sandbox.daemon_with(&["--max-size", "1MiB"]);
    let client = Client::new(&sandbox);
    eventually("it fits", async || client.stats().await.bytes <= MIB).await;
    assert!(client.read("29").await.is_some());
}

#[tokio::test]
async fn a_gibibyte_passes_in_little_memory() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    let (chunk, count) = (noise(1, CHUNK), (1 << 30) / CHUNK);
    let digest = Digest::of_chunks(std::iter::repeat_n(&chunk[..], count));
    let payload = stream::repeat(chunk.clone()).take(count);
    client.send(sized_header("a", 1 << 30, digest), payload).await.unwrap();

    let mut replies = client.cache().get(request("a")).await.unwrap().into_inner();
    let mut received = 0;
    while let Some(response) = replies.message().await.unwrap() {
        received += usize::from(response.reply == Some(Reply::Chunk(chunk.clone())));
    }
    assert_eq!(received, count);
    println!("peak memory: {} MiB", daemon.peak_memory() / MIB);
    assert!(daemon.peak_memory() < 200 * MIB);
}

#[tokio::test]
async fn an_entry_past_a_limit_is_refused_on_its_header_and_evicts_nothing() {
    for (max_size, size) in [("10GiB", MAX_PAYLOAD + 1), ("1MiB", MIB + 1)] {
        let sandbox = Sandbox::new();
        let _daemon = sandbox.daemon_with(&["--max-size", max_size]);
        let client = Client::new(&sandbox);
        client.put("kept", "x").await;
        let refused =
            client.send(sized_header("a", size, Digest::of(b"")), stream::pending()).await;
        assert_eq!(code(refused), Code::ResourceExhausted);
        assert_eq!(client.cause("a").await, "too-large");
        assert_eq!(client.stats().await.entries, 1);
    }
}

#[tokio::test]
async fn oversized_and_malformed_requests_are_refused() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    let changed = |change: fn(&mut GetRequest)| {
        let mut request = request("a");
        change(&mut request);
        request
    };
    for (request, expected) in [
        (changed(|r| r.description = None), Code::InvalidArgument),
        (changed(|r| r.mode = 9), Code::InvalidArgument),
        (changed(|r| r.variant = "short".into()), Code::InvalidArgument),
        (changed(|r| r.stale = vec![Stale::default(); 100_000]), Code::InvalidArgument),
        (changed(|r| r.program = "x".repeat(300)), Code::ResourceExhausted),
        (changed(|r| r.program = "x".repeat(64 << 20)), Code::ResourceExhausted),
    ] {
        assert_eq!(code(client.ask(request).await), expected);
    }
    let whole = noise(1, MAX_MESSAGE + 1);
    let refused = client.send(header("a", &whole), stream::iter([whole])).await;
    assert_eq!(code(refused), Code::ResourceExhausted);
    let headless = stream::iter([PutRequest { piece: Some(Piece::Chunk("x".into())) }]);
    let mut replies = client.cache().put(headless).await.unwrap().into_inner();
    assert_eq!(code(replies.message().await), Code::InvalidArgument);

    for start in [&b""[..], b"GET / HTTP/1.1\r\n\r\n", b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        let mut raw = UnixStream::connect(sandbox.socket()).unwrap();
        // The daemon hangs up at some point of this.
        let _ = raw.write_all(&[start, &[0xff; 1 << 20]].concat());
        let _ = raw.read_to_end(&mut Vec::new());
    }
    client.put("a", "x").await;
    assert!(daemon.peak_memory() < 100 * MIB);
}

#[tokio::test]
#[ignore = "long suite"]
async fn abandoned_writes_give_back_their_space_in_bounded_memory() {
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    let incoming = sandbox.store().join("incoming");
    let chunk = Bytes::from(vec![7; MAX_MESSAGE - 16]);
    let abandon = |n: u32| {
        let (client, chunks) =
            (client.clone(), stream::iter([chunk.clone()]).chain(stream::pending()));
        let header = sized_header(&n.to_string(), 8 * MIB, Digest::of(b""));
        tokio::spawn(async move { client.send(header, chunks).await })
    };
    let mut writers = Vec::from_iter((0..64).map(abandon));
    eventually("all have begun", async || files_under(&incoming).len() == 64).await;
    client.put("small", "x").await;
    let (first, ..) = futures_util::future::select_all(&mut writers).await;
    assert_eq!(code(first.unwrap()), Code::DeadlineExceeded);
    println!("peak memory: {} MiB", daemon.peak_memory() / MIB);
    assert!(daemon.peak_memory() < 200 * MIB);
}

#[tokio::test]
async fn a_thousand_clients_are_served_at_once() {
    allow_many_descriptors();
    let sandbox = Sandbox::new();
    let daemon = sandbox.daemon_with(&["--shared"]);
    let first = Client::new(&sandbox);
    let lease = first.get("common").await.lease();
    first.keep(lease.id);
    let clients = Vec::from_iter((0..1000).map(|n| {
        let client = Client::new(&sandbox);
        tokio::spawn(async move {
            assert!(client.get("common").await.hit().1 == noise(0, 40_000));
            let payload = noise(n, 100 + n as usize * 50);
            client.put(&n.to_string(), payload.clone()).await;
            assert!(client.read(&n.to_string()).await == Some(payload));
        })
    }));
    eventually("all wait", async || first.stats().await.waiters == 1000).await;
    first.finish(lease.id, "common", &noise(0, 40_000)).await.unwrap();
    join_all(clients).await.into_iter().for_each(Result::unwrap);
    println!("peak memory: {} MiB", daemon.peak_memory() / MIB);
    assert!(daemon.peak_memory() < 256 * MIB);
}
