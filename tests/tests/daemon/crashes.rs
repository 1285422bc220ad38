//! `kill -9` under a mixed load.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::{join, join_all};
use jitcache_proto::v1::Filter;
use jitcache_tests::{Sandbox, files_under};

use crate::client::*;
use crate::damage::file_of;

const WRITERS: u64 = 4;
const KEYS_EACH: u64 = 12;

/// There are few payloads, so that entries share files.
fn payload(version: u64) -> Bytes {
    noise(version, [200, 20_000, 40_000, 300_000][version as usize % 4])
}

/// What a key may hold: the version last reported as stored, or one whose write was cut off.
#[derive(Default)]
struct Expected {
    stored: Option<u64>,
    cut_off: Option<u64>,
}

async fn load(client: Client, writer: u64, seed: u64, model: &Mutex<HashMap<u64, Expected>>) {
    let mut random = fastrand::Rng::with_seed(seed);
    loop {
        let key = writer * KEYS_EACH + random.u64(..KEYS_EACH);
        let stored = model.lock().unwrap().entry(key).or_default().stored;
        let Ok(read) = client.try_read(&key.to_string()).await else { return };
        assert!(read.is_none() || read == stored.map(payload), "wrong bytes for {key}");
        let version = random.u64(..100);
        model.lock().unwrap().insert(key, Expected { stored, cut_off: Some(version) });
        if client.try_put(&key.to_string(), &payload(version)).await.is_err() {
            return;
        }
        model.lock().unwrap().insert(key, Expected { stored: Some(version), cut_off: None });
    }
}

/// What a process has used. Unlike the time of day, it does not grow with the load.
fn processor_time(pid: u32) -> Duration {
    let counts = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let user_and_system = counts.split(' ').skip(13).take(2);
    Duration::from_millis(user_and_system.map(|ticks| 10 * ticks.parse::<u64>().unwrap()).sum())
}

/// A small store evicts all the time, and so may lack what it once stored.
async fn kill_rounds(rounds: u64, evicting: bool) {
    let sandbox = Sandbox::new();
    let mut daemon = sandbox.daemon_with(&["--max-size", if evicting { "1MiB" } else { "1GiB" }]);
    let model = Mutex::default();
    let mut slowest = Duration::ZERO;
    for round in 0..rounds {
        let writers =
            (0..WRITERS).map(|n| load(Client::new(&sandbox), n, round * WRITERS + n, &model));
        let kill = async {
            let client = Client::new(&sandbox);
            let stores =
                client.counters().await.stores + fastrand::Rng::with_seed(round).u64(1..40);
            while client.counters().await.stores < stores {}
            daemon.kill();
        };
        join(join_all(writers), kill).await;
        let start = Instant::now();
        daemon.restart();
        slowest = slowest.max(start.elapsed());
        assert!(processor_time(daemon.pid()) < Duration::from_secs(1), "round {round}");

        let client = Client::new(&sandbox);
        let (mut files, mut entries) = (BTreeSet::new(), 0);
        let expectations = std::mem::take(&mut *model.lock().unwrap());
        for (key, Expected { stored, cut_off }) in expectations {
            let read = client.read(&key.to_string()).await;
            let found = [stored, cut_off].into_iter().flatten().find(|v| read == Some(payload(*v)));
            assert_eq!(found.is_some(), read.is_some(), "round {round}: wrong bytes for {key}");
            assert!(
                evicting || found.is_some() || stored.is_none(),
                "round {round}: {key} is lost"
            );
            entries += u64::from(found.is_some());
            files.extend(
                read.filter(|read| read.len() > 32 << 10).map(|read| file_of(&sandbox, &read)),
            );
            model.lock().unwrap().insert(key, Expected { stored: found, cut_off: None });
        }
        let on_disk =
            ["blobs", "incoming"].map(|folder| files_under(&sandbox.store().join(folder)));
        assert_eq!(BTreeSet::from_iter(on_disk.concat()), files, "round {round}");
        let stats = client.stats().await;
        assert_eq!([stats.entries, stats.counters.unwrap().damaged], [entries, 0], "round {round}");
        assert_eq!(client.list(Filter::default()).await.len() as u64, entries);
    }
    println!("the slowest of {rounds} restarts took {slowest:?}");
}

#[tokio::test]
async fn a_few_kills_lose_and_leak_nothing() {
    kill_rounds(5, false).await;
    kill_rounds(5, true).await;
}

#[tokio::test]
#[ignore = "long suite"]
async fn two_hundred_kills_lose_and_leak_nothing() {
    kill_rounds(200, false).await;
    kill_rounds(50, true).await;
}
