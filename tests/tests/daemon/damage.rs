//! Damaged entries and a damaged index are misses, and then heal.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use jitcache_client::{Endpoint, Reply};
use jitcache_proto::Digest;
use jitcache_tests::{Run, Sandbox, files_under, wait_until};

use crate::client::*;

pub fn file_of(sandbox: &Sandbox, payload: &[u8]) -> PathBuf {
    let name = Digest::of(payload).to_string();
    sandbox.store().join("blobs").join(&name[..2]).join(name)
}

fn open(path: &Path) -> (File, u64) {
    fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
    (File::options().read(true).write(true).open(path).unwrap(), path.metadata().unwrap().len())
}

fn flip(path: &Path) {
    let ((file, size), mut byte) = (open(path), [0]);
    let modified = file.metadata().unwrap().modified().unwrap();
    file.read_at(&mut byte, size / 2).unwrap();
    file.write_at(&[byte[0] ^ 1], size / 2).unwrap();
    file.set_modified(modified).unwrap();
}

fn truncate(path: &Path) {
    let (file, size) = open(path);
    file.set_len(size / 2).unwrap();
}

fn extend(path: &Path) {
    let (file, size) = open(path);
    file.write_at(&noise(0, 100), size).unwrap();
}

fn delete(path: &Path) {
    fs::remove_file(path).unwrap();
}

const HARMS: [fn(&Path); 4] = [flip, truncate, extend, delete];

#[tokio::test]
async fn a_harmed_file_is_a_miss_and_is_rebuilt() {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon();
    let payload = noise(1, LARGE);
    Client::new(&sandbox).put("a", payload.clone()).await;
    for restart in [false, true] {
        for harm in HARMS {
            harm(&file_of(&sandbox, &payload));
            if restart {
                daemon.restart();
            }
            let client = Client::new(&sandbox);
            let lease = client.get("a").await.lease();
            assert_eq!(client.explanations().await[0].cause, "damaged");
            client.finish(lease.id, "a", &payload).await.unwrap();
            assert!(client.get("a").await.hit().1 == payload);
        }
    }
    assert_eq!(Client::new(&sandbox).counters().await.damaged, 8);
}

#[tokio::test]
async fn verify_removes_what_is_damaged_or_stray_and_nothing_else() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let client = Client::new(&sandbox);
    client.put("small", "x").await;
    for seed in 0..6 {
        client.put(&seed.to_string(), noise(seed, LARGE)).await;
    }
    for (seed, harm) in (0..).zip(HARMS) {
        harm(&file_of(&sandbox, &noise(seed, LARGE)));
    }
    sandbox.write(file_of(&sandbox, b"stray"), "stray");
    let report = client.verify().await;
    assert_eq!([report.checked_entries, report.removed_entries], [7, 4]);
    assert_eq!(report.checked_bytes, report.total_bytes);
    assert_eq!(files_under(&sandbox.store().join("blobs")).len(), 2);
    assert_eq!(client.cause("0").await, "damaged");
    assert_eq!(client.verify().await.removed_entries, 0);
}

#[tokio::test]
async fn the_scrub_finds_damage_that_nobody_reads() {
    let sandbox = Sandbox::new();
    let config = sandbox.write("config.toml", "scrub-period = '1s'");
    let daemon = sandbox.daemon_with(&["--config", config.to_str().unwrap()]);
    let client = Client::new(&sandbox);
    for seed in 0..3 {
        client.put(&seed.to_string(), noise(seed, LARGE)).await;
    }
    flip(&file_of(&sandbox, &noise(1, LARGE)));
    wait_until("it is removed", || daemon.log().contains("removed a damaged entry"));
    assert_eq!(client.stats().await.entries, 2);
}

#[tokio::test]
async fn the_daemon_serves_whichever_index_file_is_harmed() {
    let payload = |n: u64| noise(n, if n.is_multiple_of(2) { 5000 } else { LARGE });
    for (name, harm) in
        ["CURRENT", "MANIFEST", ".sst", ".log"].map(|n| HARMS.map(|h| (n, h))).concat()
    {
        let sandbox = Sandbox::new();
        let mut daemon = sandbox.daemon();
        // The restart moves the first entries from the log into a table.
        for n in 0..8 {
            Client::new(&sandbox).put(&n.to_string(), payload(n)).await;
            if n == 3 {
                daemon.restart();
            }
        }
        daemon.kill();
        let mut files = files_under(&sandbox.store().join("index"));
        files.retain(|file| file.file_name().unwrap().to_str().unwrap().contains(name));
        harm(files.last().expect(name));

        daemon.restart();
        let client = Client::new(&sandbox);
        for n in 0..8 {
            assert!(client.read(&n.to_string()).await.is_none_or(|read| read == payload(n)));
        }
        for n in 0..8 {
            client.put(&n.to_string(), payload(n)).await;
            assert!(client.read(&n.to_string()).await == Some(payload(n)), "{name}");
        }
        let stats = client.stats().await;
        assert_eq!((stats.entries, stats.problems), (8, vec![]), "{name}");
        wait_until("the trash is empty", || files_under(&sandbox.store().join("trash")).is_empty());
    }
}

#[tokio::test]
async fn a_flipped_bit_in_the_index_loses_little_and_is_told() {
    let payload = |n: u64| noise(n, if n.is_multiple_of(10) { LARGE } else { 5000 });
    for name in [".sst", ".log", "MANIFEST"] {
        let sandbox = Sandbox::new();
        let mut daemon = sandbox.daemon();
        let client = Client::new(&sandbox);
        for n in 0..200 {
            client.put(&n.to_string(), payload(n)).await;
        }
        if name != ".log" {
            daemon.restart();
        }
        daemon.kill();
        let mut files = files_under(&sandbox.store().join("index"));
        files.retain(|file| file.file_name().unwrap().to_str().unwrap().contains(name));
        flip(files.last().expect(name));

        daemon.restart();
        let (client, mut kept) = (Client::new(&sandbox), 0);
        for n in 0..200 {
            let read = client.read(&n.to_string()).await;
            kept += u64::from(read.inspect(|read| assert!(*read == payload(n))).is_some());
        }
        assert!(kept >= 190, "{name}: {kept}");
        assert_eq!(client.stats().await.entries, kept);
        daemon.restart();
        for command in ["stats", "why", "doctor"] {
            let said = sandbox.jitcache(&[command]).env("JITCACHE_SKIP", "opencl").finish();
            assert!(said.stdout.contains("the index was damaged"), "{name}: {said}");
        }
        sandbox.jitcache(&["verify"]).succeed();
        assert_eq!(daemon.stats().warnings, []);
    }
}

#[tokio::test]
async fn a_reader_keeps_its_binary_when_the_file_is_truncated() {
    let sandbox = Sandbox::new();
    let _daemon = sandbox.daemon();
    let payload = noise(1, 4 << 20);
    Client::new(&sandbox).put("a", payload.clone()).await;
    let reader = jitcache_client::Client::new(Endpoint::Unix(sandbox.socket()));
    let reply = std::thread::spawn(move || reader.get(&request("a"))).join().unwrap();
    let Ok(Reply::Hit(hit)) = reply else { panic!("there was no hit") };
    truncate(&file_of(&sandbox, &payload));
    assert!(*hit.artifact.binary() == payload);
}
