//! Fetches what a job is likely to ask for next.
//!
//! A guess is an order of keys: that of an earlier job, from its packs, or else that of the uploads
//! after one that the job has used. Work goes only a little beyond the last key that was right.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use jitcache_proto::{Digest, Key};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    breaker::Waiter,
    cost::Presence,
    error::Result,
    guesses::{Guesses, Step},
    job::Jobs,
    layout::{self, Stem},
    link::Link,
    listing::Listings,
    packs::Packs,
    pool::FRESH,
    reader::Reader,
    trust::Held,
};
use crate::namespace::{Caller, Namespace};

/// How many keys ahead are fetched: at least, for each one used in the last `RATE_PERIOD`, and at most.
const WINDOW: [usize; 3] = [8, 4, 256];
const RATE_PERIOD: Duration = Duration::from_secs(2);
/// What a job's budget for unused content can grow to.
const MAX_BUDGET: u64 = 32 << 20;
/// Larger content takes longer to arrive than to ask for.
const MAX_CONTENT: u64 = 4 << 20;
/// Beside three round trips, how long a request waits for what is being fetched ahead.
const GRACE: Duration = Duration::from_millis(200);

pub struct Prefetcher {
    pub(super) link: Arc<Link>,
    pub(super) reader: Reader,
    pub(super) listings: Arc<Listings>,
    pub(super) packs: Arc<Packs>,
    pub(super) jobs: Arc<Jobs>,
}

impl Prefetcher {
    /// Goes on from `key`, and says whether that was expected.
    pub(super) fn read_ahead(
        self: &Arc<Self>,
        caller: &Caller,
        key: Key,
        presence: Presence,
    ) -> bool {
        let (is_expected, is_loading, is_warm) = self.jobs.of(caller, |job| {
            let is_loading = !job.ahead.loading.is_empty();
            (self.advance(caller, &mut job.ahead, key), is_loading, job.downloads >= 2)
        });
        if is_expected || (is_loading && presence != Presence::Absent) {
            return true;
        }
        for source in caller.sources() {
            let listing = self.listings.recent(&source);
            let seen = listing.as_ref().map(|it| it.keys.get(&key).cloned().unwrap_or_default());
            if seen.as_ref().is_none_or(|seen| seen.has_hint) {
                tokio::spawn(self.clone().follow_hint(caller.clone(), source, key));
            }
            if let (Some(listing), Some((uploaded, _))) = (listing, seen.and_then(|it| it.records))
                && is_warm
                && presence == Presence::Present
            {
                let times =
                    listing.keys.iter().flat_map(|(k, s)| Some((s.records.as_ref()?.0, *k)));
                // Uploads overtake each other.
                let start = uploaded - self.link.breaker.latency();
                let mut later = Vec::from_iter(times.filter(|it| it.0 >= start && it.1 != key));
                later.sort();
                let keys = [key].into_iter().chain(later.into_iter().map(|it| it.1)).collect();
                self.jobs.of(caller, |job| {
                    job.ahead.add(keys, None);
                    self.advance(caller, &mut job.ahead, key)
                });
            }
        }
        false
    }

    /// Waits a little for what is being fetched ahead, if that may include `key`.
    pub async fn wait_for(self: &Arc<Self>, caller: &Caller, key: Key) {
        let fetch = || {
            self.jobs.of(caller, |job| {
                self.advance(caller, &mut job.ahead, key).then(|| {
                    let guess = &mut job.ahead.guesses[0];
                    job.ahead.uses.push_back(Instant::now());
                    std::mem::replace(&mut guess.steps[guess.places[&key]].1, Step::Used)
                })
            })
        };
        let arrival = async {
            let mut step = fetch();
            if step.is_none() {
                self.jobs.of(caller, |job| job.ahead.loading.clone()).wait().await;
                step = fetch();
            }
            if let Some(Step::Fetched(_, ended)) = step {
                ended.cancelled().await;
            }
        };
        if !self.link.breaker.is_paused() {
            let _ = timeout(GRACE + 3 * self.link.breaker.latency(), arrival).await;
        }
    }

    /// Starts the fetches in the window at `key`, if a guess has it.
    fn advance(self: &Arc<Self>, caller: &Caller, ahead: &mut Guesses, key: Key) -> bool {
        let Some(place) = ahead.find(key) else { return false };
        let now = Instant::now();
        while ahead.uses.front().is_some_and(|time| now - *time > RATE_PERIOD) {
            ahead.uses.pop_front();
        }
        let window = (WINDOW[0] + WINDOW[1] * ahead.uses.len()).min(WINDOW[2]);
        let guess = &mut ahead.guesses[0];
        for (key, step) in guess.steps[place..].iter_mut().take(window) {
            match step {
                Step::Used => continue,
                Step::Fetched(time, ended) if now - *time < FRESH / 2 || !ended.is_cancelled() => {
                    continue;
                }
                _ => {}
            }
            let ended = CancellationToken::new();
            *step = Step::Fetched(now, ended.clone());
            let (prefetcher, caller, key) = (self.clone(), caller.clone(), *key);
            tokio::spawn(async move {
                let _ended = ended.drop_guard();
                let sources = caller.sources();
                join_all(sources.iter().map(|source| prefetcher.fetch(&caller, source, key))).await;
            });
        }
        if place > 0
            && place + WINDOW[2] >= guess.steps.len()
            && let Some((namespace, packs)) = guess.sequel.take()
        {
            self.load(caller, ahead, namespace, packs);
        }
        true
    }

    async fn follow_hint(self: Arc<Self>, caller: Caller, namespace: Namespace, key: Key) {
        if let Some(packs) = self.packs.hint(&namespace, key).await {
            self.jobs.of(&caller, |job| self.load(&caller, &mut job.ahead, namespace, packs));
        }
    }

    /// Makes a guess of the first of `packs`.
    fn load(
        self: &Arc<Self>,
        caller: &Caller,
        ahead: &mut Guesses,
        namespace: Namespace,
        mut packs: Vec<Digest>,
    ) {
        if packs.is_empty() || !ahead.packs.insert(packs[0]) {
            return;
        }
        let (prefetcher, caller) = (self.clone(), caller.clone());
        ahead.loading.spawn(async move {
            if let Some(keys) = prefetcher.packs.unpack(&namespace, packs.remove(0)).await {
                prefetcher.jobs.of(&caller, |job| job.ahead.add(keys, Some((namespace, packs))));
            }
        });
    }

    /// Brings a key's current records into the pool, and their newest entry's content.
    async fn fetch(self: &Arc<Self>, caller: &Caller, source: &Namespace, key: Key) -> Result<()> {
        let listing = self.listings.fresh(source, FRESH / 2).await;
        let is_confirmed = listing.is_some_and(|listing| {
            let listed = listing.keys.get(&key).and_then(|seen| seen.records.as_ref());
            self.link.pool.change(source, key, |ours| {
                match (listed, &ours.records) {
                    (None, _) => ours.set_records(None),
                    (Some((_, theirs)), Some((_, tag))) if theirs.matches(tag) => {}
                    _ => return false,
                }
                ours.confirmed = Some(listing.ended);
                true
            })
        });
        let _turn = self.link.fetches.acquire().await;
        if !is_confirmed && !self.link.breaker.is_paused() {
            self.reader.read_records(source, key, Waiter::Nobody).await?;
            self.link.pool.change(source, key, |ours| ours.confirmed = Some(Instant::now()));
        }
        let ours = self.link.pool.get(source, key);
        if is_confirmed && ours.content.is_some() {
            return Ok(());
        }
        let Some((object, _)) = ours.records else { return Ok(()) };
        let mut accepted = layout::decode(&object)?.into_iter();
        let Some(Held::Entry(entry, _)) = accepted.find_map(|one| {
            self.link
                .trust
                .accept(&one, source, key)
                .ok()
                .filter(|held| matches!(held, Held::Entry(..)))
        }) else {
            return Ok(());
        };
        let Ok(digest) = Digest::try_from(&entry.digest[..]) else { return Ok(()) };
        let size = entry.size();
        let is_wanted = size <= MAX_CONTENT && ours.content.is_none_or(|it| it.0 != digest);
        let pay = |ahead: &mut Guesses| ahead.budget.checked_sub(size).map(|it| ahead.budget = it);
        if is_wanted && self.jobs.of(caller, |job| pay(&mut job.ahead)).is_some() {
            let name = Stem::new(source, key).content(digest);
            let read = self.link.bucket.read(&name, layout::max_packed(size) as usize);
            let content = self.link.breaker.watch(Waiter::Nobody, size as usize, read).await?;
            self.link
                .pool
                .change(source, key, |ours| ours.content = content.map(|it| (digest, it.0)));
        }
        Ok(())
    }

    /// Content that was used earns more to be fetched ahead.
    pub(super) fn earn(&self, caller: &Caller, size: u64) {
        self.jobs.of(caller, |job| job.ahead.budget = MAX_BUDGET.min(job.ahead.budget + 2 * size));
    }
}
