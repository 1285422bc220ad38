//! The queue of entries that the remote store has not got yet. The index keeps a copy of it.

use std::{
    collections::{HashMap, VecDeque},
    sync::Mutex,
    time::Duration,
};

use jitcache_proto::Variant;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use super::lease::Subject;
use crate::{
    namespace::{EntryId, Namespace},
    remote::{Claim, jittered},
    sync::lock,
};

/// After this many failures in a row, over this long, nobody waits for uploads.
const MAX_FAILURES: u32 = 3;
const MAX_FAILING: Duration = Duration::from_millis(700);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
struct State {
    order: VecDeque<EntryId>,
    /// All of `order`, with the cluster's leases that end with their uploads.
    claims: HashMap<EntryId, Vec<Claim>>,
    /// A key's variants share an object, so they go one after another.
    busy: HashMap<Subject, Variant>,
    /// What is queued or under way.
    pending: HashMap<Namespace, u64>,
    failures: u32,
    failing_since: Option<Instant>,
}

impl State {
    fn push(&mut self, id: EntryId, claim: Option<Claim>) {
        let is_new = !self.claims.contains_key(&id);
        *self.pending.entry(id.namespace.clone()).or_default() += u64::from(is_new);
        // Other nodes wait for an entry that has a claim.
        if claim.is_some() {
            self.order.retain(|queued| is_new || *queued != id);
            self.order.push_front(id.clone());
        } else if is_new {
            self.order.push_back(id.clone());
        }
        self.claims.entry(id).or_default().extend(claim);
    }

    fn take(&mut self) -> Option<(EntryId, Vec<Claim>)> {
        let index = self.order.iter().position(|id| !self.busy.contains_key(&subject(id)))?;
        let id = self.order.remove(index)?;
        self.busy.insert(subject(&id), id.variant);
        self.claims.remove_entry(&id)
    }

    fn finish(&mut self, id: EntryId, succeeded: bool) {
        self.busy.remove(&subject(&id));
        self.pending.entry(id.namespace.clone()).and_modify(|count| *count -= 1);
        self.failures = if succeeded { 0 } else { self.failures.saturating_add(1) };
        if succeeded {
            self.failing_since = None;
        } else {
            self.failing_since.get_or_insert_with(Instant::now);
            self.push(id, None);
        }
    }
}

fn subject(id: &EntryId) -> Subject {
    (id.namespace.clone(), id.key)
}

#[derive(Default)]
pub(super) struct Queue {
    state: Mutex<State>,
    work: Notify,
    /// Ends the wait after a failure.
    retry: Notify,
    progress: watch::Sender<()>,
}

impl Queue {
    pub fn push(&self, id: EntryId, claim: Option<Claim>) {
        lock(&self.state).push(id, claim);
        self.work.notify_one();
    }

    /// Queues an entry that the index lists as pending, unless it is queued or under way.
    pub fn offer(&self, id: EntryId) {
        if lock(&self.state).busy.get(&subject(&id)) != Some(&id.variant) {
            self.push(id, None);
        }
    }

    /// Waits for an entry to upload. Call `finish` afterwards.
    pub async fn next(&self) -> (EntryId, Vec<Claim>) {
        loop {
            if let Some(next) = lock(&self.state).take() {
                // One wake-up may stand for several entries.
                self.work.notify_one();
                return next;
            }
            self.work.notified().await;
        }
    }

    /// After a failure, this queues the entry again and backs off.
    pub async fn finish(&self, id: EntryId, succeeded: bool) {
        lock(&self.state).finish(id, succeeded);
        self.progress.send_replace(());
        if succeeded {
            return self.retry.notify_waiters();
        }
        let pause = LONGEST_RETRY.min(FIRST_RETRY * (1 << lock(&self.state).failures.min(10)));
        let _ = timeout(jittered(pause), self.retry.notified()).await;
    }

    /// Lets other nodes build what is still queued.
    pub fn drop_claims(&self) {
        lock(&self.state).claims.values_mut().for_each(Vec::clear);
    }

    /// Cuts the waits after failures short.
    fn try_again(&self) {
        let mut state = lock(&self.state);
        (state.failures, state.failing_since) = (state.failures.min(1), None);
        self.retry.notify_waiters();
    }

    /// For the namespaces that `counts` picks.
    pub fn pending(&self, counts: impl Fn(&Namespace) -> bool) -> u64 {
        lock(&self.state).pending.iter().filter(|(name, _)| counts(name)).map(|(_, n)| n).sum()
    }

    /// Those that have any.
    pub fn namespaces(&self) -> Vec<Namespace> {
        let state = lock(&self.state);
        state
            .pending
            .iter()
            .filter(|(_, count)| **count > 0)
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn are_failing(&self) -> bool {
        lock(&self.state).failures >= MAX_FAILURES
    }

    /// Returns when those uploads are done, or keep failing.
    pub async fn settled(&self, counts: impl Fn(&Namespace) -> bool) {
        self.try_again();
        let is_hopeless = || {
            let since = lock(&self.state).failing_since;
            self.are_failing() && since.is_some_and(|since| since.elapsed() > MAX_FAILING)
        };
        let mut progress = self.progress.subscribe();
        while self.pending(&counts) > 0 && !is_hopeless() {
            let _ = timeout(FIRST_RETRY, progress.changed()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use jitcache_proto::{Digest, Key};

    use super::*;

    fn id(key: u8, variant: u8) -> EntryId {
        let (key, variant) = (Key(Digest([key; 32])), Variant(Digest([variant; 32])));
        EntryId { namespace: Namespace::user(0), key, variant }
    }

    #[tokio::test(start_paused = true)]
    async fn a_keys_variants_go_one_after_another_and_none_twice() {
        let queue = Queue::default();
        [id(1, 1), id(1, 2), id(2, 1), id(1, 1)].into_iter().for_each(|id| queue.push(id, None));
        assert_eq!([queue.next().await.0, queue.next().await.0], [id(1, 1), id(2, 1)]);
        assert!(timeout(LONGEST_RETRY, queue.next()).await.is_err());
        queue.finish(id(1, 1), true).await;
        assert_eq!((queue.next().await.0, queue.pending(|_| true)), (id(1, 2), 2));
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_and_keep_the_entry() {
        let queue = Queue::default();
        queue.push(id(1, 1), None);
        let mut pauses = Vec::new();
        for _ in 0..12 {
            let (next, start) = (queue.next().await.0, Instant::now());
            queue.finish(next, false).await;
            pauses.push(start.elapsed());
        }
        assert!(pauses[0] <= 2 * FIRST_RETRY, "{pauses:?}");
        assert!((LONGEST_RETRY / 2..=LONGEST_RETRY).contains(&pauses[11]), "{pauses:?}");
        assert!(queue.are_failing() && queue.pending(|_| true) == 1);
    }
}
