use std::{collections::HashMap, fs, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use jitcache_proto::{
    Digest,
    v1::{
        Description, Entry, Explanation, Field, Filter, GetRequest, Part, PutHeader,
        get_request::Mode,
    },
};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::{
    lease::{Ending, Leases, Turn},
    ledger::Ledger,
    *,
};
use crate::{
    namespace::{Caller, Namespace, Rights},
    store::{self, Payload, Store},
};

const LIMIT: u64 = 400_000;
const RENEWAL: Duration = Duration::from_secs(1);
const LIMITS: Limits =
    Limits { max_bytes: LIMIT, max_lease: Duration::MAX, renewal: RENEWAL, leases_per_user: 1 };

async fn open(folder: &TempDir) -> Arc<Cache> {
    let connect = Arc::new(|_: &_| unreachable!("no job names a remote store"));
    Cache::new(Store::open(folder.path(), LIMIT, "", false).unwrap().into(), None, connect, LIMITS)
        .await
}

fn user(uid: u32) -> Caller {
    let rights = Rights { read: true, write: true, ..Rights::default() };
    Caller { namespace: Namespace::user(uid), rights }
}

fn description(key: u8) -> Option<Description> {
    let field = Field { name: "n".into(), digest: vec![key; 32].into(), summary: String::new() };
    Some(Description { key_format: 1, fields: vec![field] })
}

async fn put(cache: &Arc<Cache>, uid: u32, key: u8, size: usize, build_micros: u64) -> Result<()> {
    let payload = Bytes::from(vec![size as u8; size]);
    let entry = Entry {
        description: description(key),
        parts: vec![Part { name: String::new(), size: size as u64 }],
        digest: Digest::of(&payload).to_bytes(),
        build_micros,
        ..Entry::default()
    };
    let header = PutHeader { entry: Some(entry), ..PutHeader::default() };
    cache.put(&user(uid), &Session::default(), header, None, stream::iter([Ok(payload)])).await
}

/// The size of the payload that a lookup finds.
async fn read(cache: &Arc<Cache>, uid: u32, key: u8) -> Option<usize> {
    let request = GetRequest {
        description: description(key),
        mode: Mode::ReadOnly.into(),
        ..Default::default()
    };
    let (caller, session) = (user(uid), Session::default());
    match cache
        .get(&caller, &session, cache.query(&caller, &session, request).unwrap())
        .await
        .unwrap()
    {
        Answer::Hit { payload: Payload::Inline(bytes), .. } => Some(bytes.len()),
        Answer::Hit { payload: Payload::File(file), .. } => {
            Some(file.metadata().unwrap().len() as usize)
        }
        _ => None,
    }
}

#[tokio::test]
async fn a_dear_entry_outlasts_cheap_ones_but_not_for_ever() {
    let folder = TempDir::new().unwrap();
    let cache = open(&folder).await;
    put(&cache, 0, 0, 40_000, 60_000_000).await.unwrap();
    let present = |key| {
        !cache
            .store
            .variants(&Namespace::user(0), description(key).unwrap().key())
            .unwrap()
            .is_empty()
    };
    for key in 1..=100 {
        put(&cache, 0, key, 40_000, 1000).await.unwrap();
        if key == 40 {
            assert!(present(0) && !present(30));
        }
    }
    assert!(!present(0));
}

#[tokio::test]
async fn a_cheap_entry_in_use_outlasts_dear_ones() {
    let folder = TempDir::new().unwrap();
    let cache = open(&folder).await;
    put(&cache, 0, 0, 100_000, 1).await.unwrap();
    for key in 1..30 {
        put(&cache, 0, key, 100_000, 60_000_000).await.unwrap();
        assert!(read(&cache, 0, 0).await.is_some());
    }
}

#[tokio::test]
async fn damage_among_the_bans_loses_only_its_own_block() {
    let (folder, reader) = (TempDir::new().unwrap(), Namespace::user(0));
    let key = |number| description(number).unwrap().key();
    let entry = |number| Entry {
        description: description(number),
        digest: Digest::of(&[number]).to_bytes(),
        program: Vec::from_iter((0..4).map(|it| Digest::of(&[number, it]).to_string())).concat(),
        ..Entry::default()
    };
    let cache = open(&folder).await;
    for number in 0..200 {
        cache.bans.add(&reader, key(number), entry(number), None, Bytes::new()).unwrap();
    }
    cache.upkeep.close();
    // A start moves the rows from the log into a table.
    open(&folder).await.upkeep.close();
    let files = fs::read_dir(folder.path().join("index")).unwrap().map(|it| it.unwrap().path());
    let tables = files.filter(|it| it.extension().is_some_and(|it| it == "sst"));
    let table = tables.max_by_key(|it| it.metadata().unwrap().len()).unwrap();
    let mut bytes = fs::read(&table).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(table, bytes).unwrap();

    let cache = open(&folder).await;
    let held = (0..200).filter(|&it| cache.bans.forbid(&reader, key(it), &entry(it))).count();
    assert!((150..200).contains(&held), "{held}");
}

#[derive(Clone, Debug)]
enum Step {
    Put { uid: u32, key: u8, size: usize, build_micros: u64 },
    Read { uid: u32, key: u8 },
    Reopen,
}

fn step() -> impl Strategy<Value = Step> {
    let size = prop::sample::select(vec![1, 9000, 32_768, 32_769, 70_000, 250_000]);
    prop_oneof![
        10 => (0..3u32, 0..8u8, size, 0..9u32).prop_map(|(uid, key, size, power)| {
            Step::Put { uid, key, size, build_micros: 10u64.pow(power) }
        }),
        6 => (0..3u32, 0..8u8).prop_map(|(uid, key)| Step::Read { uid, key }),
        1 => Just(Step::Reopen),
    ]
}

/// The totals and the files must be just those of the entries, and within the limit.
fn check_totals(cache: &Cache) {
    let mut cursor = cache.catalog.cursor(Filter::default(), |_| true).unwrap();
    let entries = Vec::from_iter(
        std::iter::from_fn(|| cache.catalog.advance(&mut cursor).unwrap()).flatten(),
    );
    let stats = cache.stats(&user(0), &Session::default());
    assert_eq!(stats.entries, entries.len() as u64);
    assert_eq!(stats.bytes, entries.iter().map(|one| one.slot.charge).sum::<u64>());
    assert!(stats.bytes <= LIMIT);
    let blobs = entries.iter().map(|one| &one.slot.blob).filter(|blob| !blob.is_empty());
    let shelves = std::fs::read_dir(cache.store.path().join("blobs")).unwrap();
    let files: usize = shelves.map(|shelf| shelf.unwrap().path().read_dir().unwrap().count()).sum();
    assert_eq!(files, std::collections::HashSet::<_>::from_iter(blobs).len());
}

#[tokio::main(flavor = "current_thread")]
async fn walk(steps: Vec<Step>) {
    let folder = TempDir::new().unwrap();
    let (mut cache, mut latest) = (open(&folder).await, HashMap::new());
    for step in steps {
        match step {
            Step::Put { uid, key, size, build_micros } => {
                let before = cache.store.totals();
                match put(&cache, uid, key, size, build_micros).await {
                    Ok(()) => drop(latest.insert((uid, key), size)),
                    Err(Error::Share { .. }) => assert!(cache.store.totals() == before),
                    Err(error) => panic!("{error}"),
                }
            }
            Step::Read { uid, key } => {
                let found = read(&cache, uid, key).await;
                assert!(found.is_none() || found == latest.get(&(uid, key)).copied());
            }
            Step::Reopen => {
                cache.close().await;
                cache = open(&folder).await;
            }
        }
        check_totals(&cache);
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_totals_match_the_entries_after_any_steps(steps in vec(step(), 1..60)) {
        walk(steps);
    }
}

/// How long a lease lasts that is renewed `renewals` times.
async fn lease_time(max_seconds: u64, renewals: u32) -> u64 {
    let leases = Leases::new(Limits { max_lease: Duration::from_secs(max_seconds), ..LIMITS });
    let holder = Namespace::user(0);
    let join = || leases.join((holder.clone(), description(0).unwrap().key()), &holder);
    let (Turn::Build(lease), Turn::Wait(mut wait)) = (join(), join()) else { panic!() };
    let (id, start) = (lease.id(), Instant::now());
    let ended = tokio::spawn(async move {
        lease.watch().await;
        start.elapsed()
    });
    sleep(RENEWAL / 2).await;
    for _ in 0..renewals {
        sleep(RENEWAL).await;
        leases.renew(id, &holder);
    }
    assert_eq!(wait.ending().await, Ending::Lost);
    ended.await.unwrap().as_secs()
}

#[tokio::test(start_paused = true)]
async fn a_lease_ends_after_five_missed_renewals_or_at_the_limit() {
    assert_eq!(lease_time(3600, 0).await, 6);
    assert_eq!(lease_time(3600, 1000).await, 1006);
    assert_eq!(lease_time(3600, 4000).await, 3600);
}

#[test]
fn one_users_flood_of_misses_keeps_the_others_notes_also_across_a_restart() {
    let (quiet, loud) = (Namespace::user(1), Namespace::user(2));
    let note = |time| Explanation { time, ..Explanation::default() };
    let mut ledger = Ledger::default();
    ledger.count_miss(&quiet, note(0));
    for round in 0..2 {
        (1..=3000).for_each(|time| ledger.count_miss(&loud, note(round * 3000 + time)));
        ledger.mark_unsaved();
        ledger = Ledger::new(ledger.take_unsaved().unwrap());
    }
    let times = |notes: Vec<store::Note>| Vec::from_iter(notes.iter().map(|n| n.explanation.time));
    assert_eq!(times(ledger.recent(|namespace| *namespace == quiet, 9)), [0]);
    assert_eq!(times(ledger.recent(|_| true, 2)), [6000, 5999]);
    assert_eq!(ledger.recent(|_| true, usize::MAX).len(), 2048);
}
