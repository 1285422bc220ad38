//! What a user's programs have lately asked this node for, and what is decided from that.
//!
//! A job ends with a flush, or when it has been idle. Jobs of one user that overlap count as one.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use jitcache_proto::{Key, v1::Entry};
use tokio::time::Instant;

use super::{
    Remote,
    ahead::Ahead,
    layout::Stem,
    pace::{Outlook, Pace},
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    sync::lock,
};

const MAX_IDLE: Duration = Duration::from_secs(10);
const FOLLOWING: Duration = Duration::from_millis(300);
/// A job with more keys is cut in two.
const MAX_KEYS: usize = 8192;

pub struct Job {
    pub caller: Caller,
    /// The keys that this node lacked, in order.
    pub trail: Vec<Key>,
    /// For each of those, whether the store was asked.
    asked: HashMap<Key, bool>,
    pub pace: Pace,
    pub ahead: Ahead,
    pub builds: u32,
    pub downloads: u32,
    pub waits: u32,
    active: Instant,
}

pub struct Jobs {
    all: Mutex<HashMap<Namespace, Job>>,
    patience: Duration,
}

impl Jobs {
    pub fn new(patience: Duration) -> Self {
        Self { all: Mutex::default(), patience }
    }

    pub fn of<T>(&self, caller: &Caller, change: impl FnOnce(&mut Job) -> T) -> T {
        let mut all = lock(&self.all);
        let job = all.entry(caller.namespace.clone()).or_insert_with(|| Job {
            caller: caller.clone(),
            trail: Vec::new(),
            asked: HashMap::new(),
            pace: Pace::new(self.patience),
            ahead: Ahead::default(),
            builds: 0,
            downloads: 0,
            waits: 0,
            active: Instant::now(),
        });
        job.active = Instant::now();
        change(job)
    }

    /// Changes the jobs that built `id` without asking the store, and says whether there are any.
    pub fn unasked(&self, id: &EntryId, change: impl FnMut(&mut Job)) -> bool {
        let mut all = lock(&self.all);
        let builders = all.values_mut().filter(|job| {
            job.asked.get(&id.key) == Some(&false)
                && job.caller.target().as_ref() == Some(&id.namespace)
        });
        builders.map(change).count() > 0
    }

    fn take(&self, has_ended: impl Fn(&Job) -> bool) -> Vec<Job> {
        lock(&self.all).extract_if(|_, job| has_ended(job)).map(|(_, job)| job).collect()
    }
}

/// How to go about a key that this node lacks.
pub struct Plan {
    pub outlook: Outlook,
    pub looks: bool,
}

impl Remote {
    /// Also starts whatever makes the job's next requests cheaper.
    pub fn plan(self: &Arc<Self>, caller: &Caller, key: Key, must_look: bool) -> Plan {
        let is_usable = !self.health.is_paused() && !self.trusts_nobody;
        let mut outlook = Outlook::Unknown;
        if is_usable {
            let sources = caller.sources();
            // A node that has caught up with another must learn of its leases soon.
            let follows = self.jobs.of(caller, |job| job.downloads > 0);
            for source in &sources {
                let is_busy = follows && self.censuses.recent(source).is_some_and(|it| it.is_busy);
                self.renew_census(source, if is_busy { FOLLOWING } else { Duration::MAX });
            }
            let [own, published] = sources.map(|source| self.outlook(&source, key));
            outlook = if own < published { published } else { own };
            if self.read_ahead(caller, key, outlook) && outlook != Outlook::Leased {
                outlook = Outlook::Expected;
            }
        }
        let latency = self.health.latency();
        self.jobs.of(caller, |job| {
            // An unusable store says why at once.
            let looks = must_look || !is_usable || job.pace.looks(outlook, latency);
            tracing::debug!(%key, ?outlook, ?latency, looks, "a key that this node lacks");
            if job.asked.insert(key, looks).is_none() {
                job.trail.push(key);
            }
            Plan { outlook, looks }
        })
    }

    /// Makes the next entry of `key` replace the store's.
    pub fn insist(&self, caller: &Caller, key: Key) {
        self.jobs.of(caller, |job| job.asked.get_mut(&key).map(|asked| *asked = true));
    }

    /// Whether the cluster's lease is worth waiting for.
    pub fn leases(&self, caller: &Caller, plan: &Plan) -> bool {
        let latency = self.health.latency();
        self.jobs.of(caller, |job| job.pace.leases(plan.outlook, latency))
    }

    fn outlook(&self, namespace: &Namespace, key: Key) -> Outlook {
        let Some(census) = self.censuses.recent(namespace) else { return Outlook::Unknown };
        match census.keys.get(&key) {
            Some(seen) if seen.is_leased => Outlook::Leased,
            Some(seen) if seen.records.is_some() => Outlook::Present,
            _ => Outlook::Absent,
        }
    }

    pub fn count_build(&self, caller: &Caller, build_micros: u64) {
        self.jobs.of(caller, |job| {
            job.pace.built(Duration::from_micros(build_micros));
            job.builds += 1;
        });
    }

    pub fn count_download(&self, caller: &Caller, id: &EntryId, entry: &Entry) {
        self.downloads.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        self.marks.add(&id.namespace, &Stem::new(&id.namespace, id.key));
        self.jobs.of(caller, |job| {
            job.pace.fetched(Duration::from_micros(entry.build_micros));
            job.downloads += 1;
        });
    }

    /// Notes what a lookup cost, and whether it found the key or waited for another node.
    pub fn count_lookup(&self, caller: &Caller, time: Duration, found: bool, waited: bool) {
        self.jobs.of(caller, |job| {
            job.waits += u32::from(waited);
            job.pace.spent(if waited { Duration::ZERO } else { time });
            if !found {
                job.pace.learn(false);
            }
        });
    }

    /// Ends the jobs of the namespaces that `ends` picks, so that the next ones look at the store
    /// afresh. Returns when the store has what they leave for other nodes.
    pub async fn end_jobs(self: &Arc<Self>, ends: impl Fn(&Namespace) -> bool) {
        self.leave(self.jobs.take(|job| ends(&job.caller.namespace)), true);
        self.censuses.forget(true);
        self.pool.doubt();
        self.scribes.wait().await;
    }

    /// Call it now and then. A job's uploads must be done before it can be packed, and those of the
    /// `busy` namespaces are not.
    pub fn upkeep(self: &Arc<Self>, busy: &[Namespace]) {
        let is_over = |job: &Job| job.active.elapsed() > MAX_IDLE || job.trail.len() >= MAX_KEYS;
        let is_busy = |job: &Job| job.caller.target().is_some_and(|name| busy.contains(&name));
        let jobs = self
            .jobs
            .take(|job| is_over(job) && (!is_busy(job) || job.trail.len() >= 2 * MAX_KEYS));
        self.leave(jobs, false);
        self.censuses.forget(false);
        self.pool.forget_old();
        self.forget_the_dead();
    }
}
