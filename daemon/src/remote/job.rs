//! What a user's programs have lately asked this node for, and what is decided from that.
//!
//! A job ends with a flush, or when it has been idle. Jobs of one user that overlap count as one.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use jitcache_proto::Key;
use tokio::time::Instant;

use super::{cost::CostModel, guesses::Guesses};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    sync::lock,
};

const MAX_IDLE: Duration = Duration::from_secs(10);
/// A job with more keys is cut in two.
const MAX_KEYS: usize = 8192;

pub struct Job {
    pub caller: Caller,
    /// The keys that this node lacked, in order.
    pub trail: Vec<Key>,
    /// For each of those, whether the store was asked.
    pub asked: HashMap<Key, bool>,
    pub cost: CostModel,
    pub ahead: Guesses,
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
            cost: CostModel::new(self.patience),
            ahead: Guesses::default(),
            builds: 0,
            downloads: 0,
            waits: 0,
            active: Instant::now(),
        });
        job.active = Instant::now();
        change(job)
    }

    /// Changes the jobs that built `id` without asking the store.
    pub fn unasked(&self, id: &EntryId, change: impl FnMut(&mut Job)) {
        let mut all = lock(&self.all);
        let builders = all.values_mut().filter(|job| {
            job.asked.get(&id.key) == Some(&false)
                && job.caller.target().as_ref() == Some(&id.namespace)
        });
        builders.for_each(change);
    }

    /// Takes the jobs that have been idle or grown too long. A job's uploads must be done before it
    /// can be packed, and those of the `busy` namespaces are not.
    pub fn take_ended(&self, busy: &[Namespace]) -> Vec<Job> {
        let is_over = |job: &Job| job.active.elapsed() > MAX_IDLE || job.trail.len() >= MAX_KEYS;
        let is_busy = |job: &Job| job.caller.target().is_some_and(|name| busy.contains(&name));
        self.take(|job| is_over(job) && (!is_busy(job) || job.trail.len() >= 2 * MAX_KEYS))
    }

    pub fn take(&self, has_ended: impl Fn(&Job) -> bool) -> Vec<Job> {
        lock(&self.all).extract_if(|_, job| has_ended(job)).map(|(_, job)| job).collect()
    }
}
