//! One builder for each key, and the requests that wait for it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use jitcache_proto::Key;
use tokio::{sync::watch, time::sleep};

use super::limits::Limits;
use crate::{
    namespace::Namespace,
    remote::{Claim, Mode, Verdict},
    sync::lock,
};

const MAX_MISSED: u32 = 5;

/// How a lease ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Stored,
    /// The build had no result. Every waiter builds for itself.
    Failed,
    /// The holder has gone. One waiter takes over.
    Lost,
}

/// What a lease is for: a key, in the namespace that its result goes to.
pub type Subject = (Namespace, Key);

struct Held {
    subject: Subject,
    holder: Namespace,
    missed: u32,
    ending: watch::Sender<Option<Ending>>,
    /// The cluster's lease on the same subject.
    claim: Option<Claim>,
    /// Whether the holder itself waits, for another node.
    waiting: bool,
    upload: Mode,
}

#[derive(Default)]
struct Table {
    by_id: HashMap<u64, Held>,
    by_subject: HashMap<Subject, u64>,
    per_holder: HashMap<Namespace, usize>,
}

impl Table {
    fn end(&mut self, id: u64, ending: Ending) {
        let Some(held) = self.by_id.remove(&id) else { return };
        self.by_subject.remove(&held.subject);
        self.per_holder.entry(held.holder).and_modify(|count| *count -= 1);
        held.ending.send_replace(Some(ending));
        if let (Some(claim), Ending::Failed) = (held.claim, ending) {
            claim.end(Verdict::Failed);
        }
    }

    fn held_by(&mut self, id: u64, holder: &Namespace) -> Option<&mut Held> {
        self.by_id.get_mut(&id).filter(|held| held.holder == *holder)
    }
}

pub struct Leases {
    table: Arc<Mutex<Table>>,
    limits: Limits,
}

pub enum Turn {
    Build(Lease),
    Wait(Wait),
    /// The asker holds too many leases already.
    Refused,
}

impl Leases {
    pub fn new(limits: Limits) -> Self {
        Self { table: Arc::default(), limits }
    }

    pub fn join(&self, subject: Subject, asker: &Namespace) -> Turn {
        let mut table = lock(&self.table);
        if let Some(held) = table.by_subject.get(&subject).and_then(|id| table.by_id.get(id)) {
            return Turn::Wait(Wait(held.ending.subscribe()));
        }
        let count = table.per_holder.entry(asker.clone()).or_default();
        if *count >= self.limits.leases_per_user {
            return Turn::Refused;
        }
        *count += 1;
        // Random, so that a lease from before a restart is not taken for a new one.
        let id = fastrand::u64(1..);
        let (ending, ended) = watch::channel(None);
        table.by_subject.insert(subject.clone(), id);
        let holder = asker.clone();
        table.by_id.insert(
            id,
            Held {
                subject,
                holder,
                missed: 0,
                ending,
                claim: None,
                waiting: false,
                upload: Mode::Add,
            },
        );
        Turn::Build(Lease {
            id,
            table: self.table.clone(),
            ended: Wait(ended),
            time_left: self.limits.max_lease,
            renewal: self.limits.renewal,
        })
    }

    /// Whether `holder` still has the lease.
    pub fn renew(&self, id: u64, holder: &Namespace) -> bool {
        lock(&self.table).held_by(id, holder).map(|held| held.missed = 0).is_some()
    }

    pub fn subject(&self, id: u64, holder: &Namespace) -> Option<Subject> {
        lock(&self.table).held_by(id, holder).map(|held| held.subject.clone())
    }

    pub fn upload_mode(&self, id: u64, holder: &Namespace) -> Option<Mode> {
        lock(&self.table).held_by(id, holder).map(|held| held.upload)
    }

    pub fn take_claim(&self, id: u64, holder: &Namespace) -> Option<Claim> {
        lock(&self.table).held_by(id, holder)?.claim.take().filter(Claim::has_begun)
    }

    /// Lets other nodes take over all builds that are under way.
    pub fn drop_claims(&self) {
        lock(&self.table).by_id.values_mut().for_each(|held| held.claim = None);
    }

    /// Ends a lease if `holder` still has it.
    pub fn end(&self, id: u64, holder: &Namespace, ending: Ending) {
        let mut table = lock(&self.table);
        if table.held_by(id, holder).is_some() {
            table.end(id, ending);
        }
    }

    /// The number of leases and of waiters, for the holders that `counts` picks.
    pub fn count(&self, counts: impl Fn(&Namespace) -> bool) -> (u64, u64) {
        let table = lock(&self.table);
        let leases = table.by_id.values().filter(|held| counts(&held.holder));
        // The holder has a receiver too.
        let waiters = |held: &Held| held.ending.receiver_count().saturating_sub(1) as u64;
        leases.fold((0, 0), |sum, held| {
            (sum.0 + u64::from(!held.waiting), sum.1 + u64::from(held.waiting) + waiters(held))
        })
    }
}

pub struct Wait(watch::Receiver<Option<Ending>>);

impl Wait {
    pub async fn ending(&mut self) -> Ending {
        let ending = self.0.wait_for(Option::is_some).await;
        ending.ok().and_then(|ending| *ending).unwrap_or(Ending::Lost)
    }
}

/// The right to build a key. Dropping it hands the key to a waiter.
pub struct Lease {
    id: u64,
    table: Arc<Mutex<Table>>,
    ended: Wait,
    time_left: Duration,
    /// How often the holder renews.
    pub renewal: Duration,
}

impl Lease {
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Makes the cluster's lease last as long as this one, and then until the upload.
    pub fn attach(&self, claim: Claim) {
        self.change(|held| held.claim = Some(claim));
    }

    /// Says how the build's result is to be uploaded.
    pub fn set_upload_mode(&self, mode: Mode) {
        self.change(|held| held.upload = mode);
    }

    /// Whether the holder counts as a waiter.
    pub fn set_waiting(&self, waiting: bool) {
        self.change(|held| held.waiting = waiting);
    }

    fn change(&self, change: impl FnOnce(&mut Held)) {
        lock(&self.table).by_id.get_mut(&self.id).map(change);
    }

    /// Returns when the lease has ended or run out.
    ///
    /// Time is counted in this task's own wake-ups. A daemon that was frozen or starved has had
    /// only one, however long it slept, so it does not blame its holders for the silence.
    pub async fn watch(mut self) {
        while !self.time_left.is_zero() {
            let step = self.renewal.min(self.time_left);
            tokio::select! {
                _ = self.ended.ending() => return,
                () = sleep(step) => self.time_left -= step,
            }
            let mut table = lock(&self.table);
            let Some(held) = table.by_id.get_mut(&self.id) else { return };
            held.missed += 1;
            if held.missed > MAX_MISSED {
                return tracing::info!(key = %held.subject.1, "a silent builder lost its lease");
            }
        }
        tracing::warn!("a build outlasted --max-lease, and lost its lease");
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        lock(&self.table).end(self.id, Ending::Lost);
    }
}
