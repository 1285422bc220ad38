//! What the jobs have done, and what must follow from that. It uses none of the cache's own rules.

use std::time::Duration;

use bytes::Bytes;
use jitcache_proto::{
    Digest,
    seal::SigningKey,
    v1::{Entry, Record, SealedRecords},
};
use prost::Message;
use tokio::time::Instant;

use super::store::Write;

pub const REFRESH: Duration = Duration::from_secs(30);
/// After a failure, a store can be left alone for this long.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Keys {
    None,
    Signs(u8),
    Trusts(u8),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Job {
    pub node: usize,
    pub store: Option<usize>,
    pub is_read_only: bool,
    pub keys: Keys,
}

pub fn signing_key(number: u8) -> SigningKey {
    SigningKey::from_bytes(&[number; 32]).unwrap()
}

impl Job {
    pub fn writes_to(&self) -> Option<usize> {
        self.store.filter(|_| !self.is_read_only && !matches!(self.keys, Keys::Trusts(_)))
    }

    /// Whether it accepts what `writer` has put into a store.
    fn trusts(&self, writer: &Job) -> bool {
        let has_key = match self.keys {
            Keys::None => true,
            Keys::Signs(key) | Keys::Trusts(key) => writer.keys == Keys::Signs(key),
        };
        has_key && self.store.is_some() && self.store == writer.writes_to()
    }
}

pub struct Build {
    pub key: usize,
    pub payload: Bytes,
    pub job: Job,
    pub is_rebuild: bool,
    /// As a bundle would have it, once it has been stored.
    pub entry: Option<Entry>,
    /// The jobs that built, hit or imported it.
    pub users: Vec<Job>,
    pub imported_on: Vec<usize>,
    pub banned_on: Vec<usize>,
    /// The jobs that took it back, and when their store had that.
    pub revoked: Vec<(Job, Instant)>,
}

#[derive(Default)]
pub struct Model {
    pub builds: Vec<Build>,
    /// Since when no store fails, if none does.
    pub calm: Option<Instant>,
    pub tally: Tally,
    /// For the message of a failure, which a seed does not always repeat.
    pub steps: Vec<String>,
}

/// How often each check had something to decide.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub hits_from_other_nodes: u64,
    pub lookups_of_revoked_keys: u64,
    pub uploads: u64,
    pub kills: u64,
}

impl Model {
    /// The builds of `key` that were stored before now.
    pub fn stored(&self, key: usize) -> Vec<usize> {
        (0..self.builds.len())
            .filter(|it| self.builds[*it].key == key && self.builds[*it].entry.is_some())
            .collect()
    }

    /// Checks a lookup that began at `start`, and returns the build that it got.
    pub fn check_lookup(
        &mut self,
        job: Job,
        key: usize,
        start: Instant,
        hit: Option<&[u8]>,
        was_banned: &[usize],
    ) -> Option<usize> {
        let is_calm = self.calm.is_some_and(|since| since + LONGEST_PAUSE + REFRESH < start);
        let is_gone = |build: &Build| {
            is_calm
                && build.revoked.iter().any(|(by, time)| job.trusts(by) && *time + REFRESH < start)
        };
        self.tally.lookups_of_revoked_keys +=
            u64::from(self.builds.iter().any(|it| it.key == key && is_gone(it)));
        let hit = hit?;
        let number = self
            .builds
            .iter()
            .position(|it| it.payload == hit && it.key == key)
            .expect("a build of this key");
        let build = &mut self.builds[number];
        let is_imported =
            build.imported_on.contains(&job.node) && !matches!(job.keys, Keys::Trusts(_));
        let is_local = build.job.node == job.node || is_imported;
        assert!(
            is_local || build.users.iter().any(|it| job.trusts(it)),
            "{job:?} got what it would refuse, from {:?}",
            build.users
        );
        assert!(!was_banned.contains(&number), "{job:?} got what its own node has banned");
        assert!(
            !is_gone(build),
            "{job:?} got build {number}, which was taken back: {:?}",
            build.revoked
        );
        build.users.push(job);
        self.steps.push(format!("{job:?} hits build {number}"));
        self.tally.hits_from_other_nodes += u64::from(!is_local);
        Some(number)
    }

    /// Nothing of a build is in a store unless a job that writes there has used it.
    pub fn check_writes(&self, store: usize, writes: &[Write]) {
        assert!(writes.iter().all(|it| !it.by_read_only_job), "a read-only job wrote");
        for build in self
            .builds
            .iter()
            .filter(|it| it.users.iter().all(|job| job.writes_to() != Some(store)))
        {
            let content = format!("{}.zst", Digest::of(&build.payload));
            assert!(
                writes.iter().all(|it| !it.name.ends_with(&content)),
                "store {store} got a build of {:?}",
                build.users
            );
        }
    }

    /// The store has had this build, or another that its job accepts and that may stay in its place.
    pub fn check_arrival(&mut self, number: usize, key: &str, writes: &[Write]) {
        let Build { job, is_rebuild, entry, .. } = &self.builds[number];
        let built_at = entry.as_ref().unwrap().built_at_micros;
        let objects = writes.iter().filter(|it| it.name.ends_with(&format!("{key}.records")));
        let mut records = objects.flat_map(|it| {
            SealedRecords::decode(it.content.strip_prefix(b"jitcache records 1\n").unwrap())
                .unwrap()
                .records
        });
        let has_arrived = records.any(|sealed| {
            let Record { entry, place } = Record::decode(sealed.record).unwrap();
            let is_trusted = match job.keys {
                Keys::Signs(key) => sealed.signer == signing_key(key).public(),
                _ => true,
            };
            is_trusted
                && !place.starts_with("banned")
                && (!is_rebuild || entry.unwrap().built_at_micros >= built_at)
        });
        assert!(has_arrived, "build {number} of {job:?} never arrived");
        self.tally.uploads += 1;
    }
}
