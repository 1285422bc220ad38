//! Runs the real cache on several nodes and remote stores, with a paused clock.
//!
//! A seed decides the jobs and their settings, and the delays, errors and kills. A kill loses a
//! node's memory and cuts its requests off, and leaves its index as it is.

mod model;
mod store;

use std::{
    fmt,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use jitcache_proto::{
    Digest,
    v1::{
        Description, Entry, Field, GetRequest, JobSettings, Part, PutHeader, RemoteSettings,
        ReportAuditRequest, get_request::Mode, report_audit_request::Verdict,
    },
};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use self::{
    model::{Build, Job, Keys, LONGEST_PAUSE, Model, REFRESH, Tally, signing_key},
    store::{Server, View},
};
use super::{Answer, Cache, Connector, Limits, Session};
use crate::{
    namespace::{Caller, Namespace, Rights},
    remote::Bucket,
    store::{Payload, Store},
    sync::lock,
};

const NODES: usize = 3;
const KEYS: usize = 2;
const STEPS: usize = 12;
/// Opening an index takes longer than a schedule, and each schedule has keys of its own.
const SCHEDULES_PER_INDEX: usize = 20;
const LIMITS: Limits = Limits {
    max_bytes: 1 << 30,
    max_lease: Duration::from_secs(60),
    renewal: Duration::from_secs(1),
    leases_per_user: 64,
};

#[derive(Clone, Copy, Debug)]
enum Action {
    Run,
    Rebuild,
    Audit,
    Revoke,
    Import,
}

struct World {
    seed: u64,
    servers: [Arc<Server>; 2],
    model: Mutex<Model>,
}

struct Node {
    cache: Arc<Cache>,
    is_killed: Arc<AtomicBool>,
}

fn caller() -> Caller {
    Caller {
        namespace: Namespace::user(0),
        rights: Rights { read: true, write: true, ..Rights::default() },
    }
}

impl World {
    fn url(&self, store: usize) -> String {
        format!("file:///{}/{store}", self.seed)
    }

    fn description(&self, key: usize) -> Description {
        let digest = Digest::of(format!("{} {key}", self.seed).as_bytes()).to_bytes();
        Description {
            key_format: 1,
            fields: vec![Field { name: "inputs".into(), digest, summary: String::new() }],
        }
    }

    async fn start(self: &Arc<Self>, store: &Arc<Store>) -> Node {
        let (world, is_killed) = (self.clone(), Arc::<AtomicBool>::default());
        let flag = is_killed.clone();
        let connect: Connector = Arc::new(move |options| {
            let server = world.servers
                [usize::from(options.target.location.to_string() == world.url(1))]
            .clone();
            let is_read_only = options.read_only
                || (options.trust.signing.is_none() && !options.trust.keys.is_empty());
            Ok(Bucket::over(Arc::new(View { server, is_killed: flag.clone(), is_read_only })))
        });
        Node { cache: Cache::new(store.clone(), None, connect, LIMITS).await, is_killed }
    }

    async fn hello(&self, cache: &Cache, job: Job) -> Session {
        let mut remote = job.store.map(|store| RemoteSettings::new(&self.url(store), []));
        let mut settings = JobSettings {
            remote_address: remote.as_ref().map(|it| it.address().to_bytes()).unwrap_or_default(),
            remote_read_only: job.is_read_only,
            refresh_millis: REFRESH.as_millis() as u64,
            ..JobSettings::default()
        };
        match job.keys {
            Keys::None => {}
            Keys::Trusts(key) => settings.trusted_keys.push(signing_key(key).public()),
            Keys::Signs(key) => {
                settings.signer = signing_key(key).public();
                remote.iter_mut().for_each(|it| it.signing_key = signing_key(key).to_bytes());
            }
        }
        let (session, welcome) = cache.hello(&caller(), settings, remote, true).await;
        assert_eq!(welcome.problems, []);
        session
    }

    async fn act(&self, cache: &Cache, job: Job, action: Action, key: usize) {
        let session = &self.hello(cache, job).await;
        let mut taken_back = lock(&self.model).stored(key);
        self.note(format_args!(
            "{action:?} of key {key} by {job:?}, after the builds {taken_back:?}"
        ));
        let mut rebuilt = None;
        match action {
            Action::Run => {
                self.run(cache, session, job, key, Mode::Normal).await;
                return;
            }
            Action::Import => {
                return self.import(cache, session, job, fastrand::choice(taken_back)).await;
            }
            Action::Rebuild => {
                let Some((number, false)) = self.run(cache, session, job, key, Mode::Rebuild).await
                else {
                    return;
                };
                rebuilt = Some(number);
            }
            Action::Revoke => {
                let keys = vec![self.description(key).key()];
                if cache.revoke(&caller(), session, &caller().namespace, keys).await.is_err() {
                    return;
                }
            }
            Action::Audit => {
                let Some((number, true)) = self.run(cache, session, job, key, Mode::Normal).await
                else {
                    return;
                };
                let report = ReportAuditRequest {
                    description: Some(self.description(key)),
                    digest: Digest::of(&lock(&self.model).builds[number].payload).to_bytes(),
                    verdict: Verdict::Mismatch.into(),
                    ..ReportAuditRequest::default()
                };
                cache.report_audit(&caller(), session, report).await.unwrap();
                lock(&self.model).builds[number].banned_on.push(job.node);
                taken_back = vec![number];
            }
        }
        let left = cache.flush(&caller(), session, Duration::from_secs(5)).await.pending_uploads;
        // Another job on this node may have replaced or banned a rebuild before its upload.
        if left == 0 && rebuilt.is_none_or(|number| self.is_held(cache, number)) {
            let mut model = lock(&self.model);
            taken_back
                .into_iter()
                .for_each(|it| model.builds[it].revoked.push((job, Instant::now())));
        }
    }

    /// Returns the build that the job ends up with, and whether that was a hit.
    async fn run(
        &self,
        cache: &Cache,
        session: &Session,
        job: Job,
        key: usize,
        mode: Mode,
    ) -> Option<(usize, bool)> {
        let (caller, description) = (caller(), Some(self.description(key)));
        let is_banned = |(_, it): &(usize, &Build)| it.banned_on.contains(&job.node);
        let banned = Vec::from_iter(
            lock(&self.model).builds.iter().enumerate().filter(is_banned).map(|it| it.0),
        );
        let request = GetRequest {
            description: description.clone(),
            mode: mode.into(),
            ..GetRequest::default()
        };
        let (start, query) = (Instant::now(), cache.query(&caller, session, request).unwrap());
        let answer = cache.get(&caller, session, query).await.unwrap();
        let hit = if let Answer::Hit { payload: Payload::Inline(bytes), .. } = &answer {
            Some(&bytes[..])
        } else {
            None
        };
        if let Some(number) = lock(&self.model).check_lookup(job, key, start, hit, &banned) {
            return Some((number, true));
        }
        let Answer::Lease(lease) = answer else { return None };
        self.note(format_args!("{job:?} builds key {key}"));
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
        let (number, payload) = {
            let builds = &mut lock(&self.model).builds;
            let payload = Bytes::from(format!("build {} of {}", builds.len(), self.seed));
            let (imported_on, banned_on, revoked) = Default::default();
            let (users, is_rebuild) = (vec![job], mode == Mode::Rebuild);
            builds.push(Build {
                key,
                payload: payload.clone(),
                job,
                is_rebuild,
                entry: None,
                users,
                imported_on,
                banned_on,
                revoked,
            });
            (builds.len() - 1, payload)
        };
        let entry = Entry {
            description,
            parts: vec![Part { name: "binary".into(), size: payload.len() as u64 }],
            digest: Digest::of(&payload).to_bytes(),
            build_micros: 500_000 + number as u64,
            ..Entry::default()
        };
        let header = PutHeader { entry: Some(entry), lease: lease.id(), ..PutHeader::default() };
        cache
            .put(&caller, session, header, None, stream::iter([Ok(payload.clone())]))
            .await
            .unwrap();
        lock(&self.model).builds[number].entry = self.held(cache, key, &payload);
        Some((number, false))
    }

    /// An unsigned bundle, however old.
    async fn import(&self, cache: &Cache, session: &Session, job: Job, number: Option<usize>) {
        let Some(number) = number.filter(|_| !matches!(job.keys, Keys::Trusts(_))) else { return };
        let (entry, payload) = {
            let build = &mut lock(&self.model).builds[number];
            build.imported_on.push(job.node);
            build.users.push(job);
            (build.entry.clone(), build.payload.clone())
        };
        let header = PutHeader { entry, ..PutHeader::default() };
        let _refused =
            cache.put(&caller(), session, header, Some(0), stream::iter([Ok(payload)])).await;
    }

    fn held(&self, cache: &Cache, key: usize, payload: &[u8]) -> Option<Entry> {
        let held =
            cache.catalog.binaries(&caller().namespace, self.description(key).key()).unwrap();
        held.into_iter().map(|it| it.1).find(|entry| entry.digest == Digest::of(payload).0[..])
    }

    /// Whether the node has had this build's own entry ever since it was stored.
    fn is_held(&self, cache: &Cache, number: usize) -> bool {
        let Build { key, payload, imported_on, job, .. } = &lock(&self.model).builds[number];
        let held = cache
            .catalog
            .store
            .variants(&caller().namespace, self.description(*key).key())
            .unwrap();
        let record = held.first().and_then(|it| cache.catalog.store.record(&it.id).unwrap());
        !imported_on.contains(&job.node)
            && record.is_some_and(|it| it.inline == payload && it.origin.store.is_empty())
    }

    fn note(&self, step: fmt::Arguments<'_>) {
        lock(&self.model).steps.push(format!("{:?}: {step}", Instant::now()));
    }

    fn set_failing(&self, is_failing: bool) {
        self.servers.iter().for_each(|server| server.is_failing.store(is_failing, Relaxed));
        let calm = &mut lock(&self.model).calm;
        *calm = calm.or(Some(Instant::now())).filter(|_| !is_failing);
    }
}

fn any_job(random: &mut fastrand::Rng) -> Job {
    Job {
        node: random.usize(..NODES),
        store: random.choice([None, Some(0), Some(0), Some(0), Some(0), Some(1)]).unwrap(),
        is_read_only: random.u8(..8) == 0,
        keys: random
            .choice([
                Keys::None,
                Keys::None,
                Keys::None,
                Keys::Signs(1),
                Keys::Signs(1),
                Keys::Signs(2),
                Keys::Trusts(1),
            ])
            .unwrap(),
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn schedule(seed: u64, stores: &[Arc<Store>], tally: Tally) -> Tally {
    use Action::*;

    fastrand::seed(seed);
    let mut random = fastrand::Rng::with_seed(seed);
    let world = Arc::new(World {
        seed,
        servers: Default::default(),
        model: Model { tally, ..Model::default() }.into(),
    });
    let mut nodes = Vec::new();
    for store in stores {
        nodes.push(world.start(store).await);
    }
    for _ in 0..STEPS {
        let is_failing = random.u8(..6) == 0;
        world.set_failing(is_failing);
        world.note(format_args!("the stores {}", if is_failing { "fail" } else { "work" }));
        let tasks = Vec::from_iter((0..random.u8(1..=3)).map(|_| {
            let action = random
                .choice([Run, Run, Run, Run, Run, Run, Rebuild, Audit, Revoke, Import])
                .unwrap();
            let (job, key) = (any_job(&mut random), random.usize(..KEYS));
            let (world, cache) = (world.clone(), nodes[job.node].cache.clone());
            (job.node, tokio::spawn(async move { world.act(&cache, job, action, key).await }))
        }));
        if random.u8(..6) == 0 {
            sleep(Duration::from_millis(random.u64(..800))).await;
            let victim = tasks[0].0;
            world.note(format_args!("node {victim} is killed"));
            nodes[victim].is_killed.store(true, Relaxed);
            nodes[victim].cache.sessions.clusters.all().iter().for_each(|it| it.remote.stop());
            tasks.iter().filter(|it| it.0 == victim).for_each(|it| it.1.abort());
            // The clock stands still until the work on other threads has ended.
            sleep(Duration::from_millis(1)).await;
            nodes[victim] = world.start(&stores[victim]).await;
            lock(&world.model).tally.kills += 1;
        }
        for (_, task) in tasks {
            let has_failed = task.await.is_err_and(|error| error.is_panic());
            assert!(!has_failed, "in schedule {seed}:\n{}", lock(&world.model).steps.join("\n"));
        }
        for node in &nodes {
            node.cache.sessions.clusters.keep_up().await;
        }
        if random.u8(..3) == 0 {
            world.set_failing(false);
            sleep(REFRESH + LONGEST_PAUSE + Duration::from_secs(1)).await;
        }
    }

    world.set_failing(false);
    sleep(LONGEST_PAUSE).await;
    let builds = Vec::from_iter(
        lock(&world.model).builds.iter().map(|it| (it.job, it.key, it.entry.is_some())),
    );
    for (number, (job, key, is_accepted)) in builds.into_iter().enumerate() {
        let (cache, Some(store)) = (&nodes[job.node].cache, job.writes_to()) else { continue };
        if is_accepted && world.is_held(cache, number) {
            let session = world.hello(cache, job).await;
            let left =
                cache.flush(&caller(), &session, Duration::from_secs(60)).await.pending_uploads;
            assert_eq!(left, 0, "in schedule {seed}");
            // A ban that another node has sent keeps it out.
            if world.is_held(cache, number)
                && lock(&world.model).builds[number].banned_on.is_empty()
            {
                let (key, writes) =
                    (world.description(key).key().to_string(), lock(&world.servers[store].writes));
                lock(&world.model).check_arrival(number, &key, &writes);
            }
        }
    }
    let model = lock(&world.model);
    world
        .servers
        .iter()
        .enumerate()
        .for_each(|(store, it)| model.check_writes(store, &lock(&it.writes)));
    model.tally
}

fn open(folder: &TempDir) -> Arc<Store> {
    Arc::new(Store::open(folder.path(), LIMITS.max_bytes, "", true).unwrap())
}

fn simulate(seeds: Range<u64>) {
    let first = std::env::var("JITCACHE_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut tally = Tally::default();
    for seeds in Vec::from_iter(seeds.map(|seed| first + seed)).chunks(SCHEDULES_PER_INDEX) {
        let folders = [(); NODES].map(|()| TempDir::new().unwrap());
        let stores = folders.each_ref().map(open);
        for seed in seeds {
            tally = schedule(*seed, &stores, tally);
        }
    }
    println!("{tally:?}");
    let Tally { hits_from_other_nodes, lookups_of_revoked_keys, uploads, kills } = tally;
    assert!(
        [hits_from_other_nodes, lookups_of_revoked_keys, uploads, kills].iter().all(|it| *it > 10),
        "{tally:?}"
    );
}

/// The ban has the lookup search twice, and only the second search finds the entry.
#[tokio::test(start_paused = true)]
async fn a_ban_of_another_build_does_not_hide_a_newer_revocation() {
    let world = Arc::new(World { seed: 0, servers: Default::default(), model: Mutex::default() });
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    let nodes = [world.start(&open(&folders[0])).await, world.start(&open(&folders[1])).await];
    let act = async |node: usize, store, action, key| {
        let job = Job { node, store, is_read_only: false, keys: Keys::None };
        world.act(&nodes[node].cache, job, action, key).await;
        sleep(Duration::from_secs(1)).await;
    };
    world.set_failing(false);
    act(1, Some(0), Action::Run, 0).await;
    act(1, Some(0), Action::Audit, 0).await;
    act(0, None, Action::Run, 0).await;
    // This lists the ban, and does not read it.
    act(0, Some(0), Action::Run, 1).await;
    act(1, Some(0), Action::Revoke, 0).await;
    sleep(REFRESH + LONGEST_PAUSE).await;
    act(0, Some(0), Action::Run, 0).await;
    assert_eq!(lock(&world.model).stored(0).len(), 3);
}

#[test]
fn a_few_schedules() {
    simulate(0..40);
}

#[test]
#[ignore = "long suite"]
fn ten_thousand_schedules() {
    simulate(0..10_000);
}
