//! What a namespace holds, by a listing. It shows which keys the store lacks, which are being
//! built, and whether a copy of a key's records is current, whichever release wrote them.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use futures_util::TryStreamExt;
use jitcache_proto::Key;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    bucket::Tag,
    error::Result,
    layout::{self, Role, Stem},
    link::Link,
};
use crate::{namespace::Namespace, sync::lock};

/// A listing's page, on all three clouds.
const PAGE: usize = 1000;
/// A larger namespace is not listed, which its first page of keys tells.
const MAX_OBJECTS: usize = 10 * PAGE;
const MAX_TIME: Duration = Duration::from_secs(20);
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
/// How long a namespace that is too large, or cannot be listed, is left alone.
const RETRY_LARGE: Duration = Duration::from_secs(600);
const RETRY_FAILED: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Seen {
    pub records: Option<(SystemTime, Tag)>,
    pub has_hint: bool,
    pub is_leased: bool,
}

pub struct Listing {
    pub keys: HashMap<Key, Seen>,
    /// Whether it differs from the one before, and is quick to take again.
    pub is_busy: bool,
    pub ended: Instant,
    took: Duration,
}

impl Listing {
    /// Listing takes an eighth of the time at most.
    fn period(&self) -> Duration {
        SHORTEST_PERIOD.max(8 * self.took)
    }
}

#[derive(Default)]
struct State {
    last: Option<Arc<Listing>>,
    /// Cancelled when the listing that is under way has ended.
    running: Option<CancellationToken>,
    not_before: Option<Instant>,
}

pub struct Listings {
    link: Arc<Link>,
    all: Mutex<HashMap<Namespace, State>>,
}

impl Listings {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, all: Mutex::default() }
    }

    /// The last one, if it is recent enough to say what the store lacks.
    pub fn recent(&self, namespace: &Namespace) -> Option<Arc<Listing>> {
        let last = lock(&self.all).get(namespace)?.last.clone();
        last.filter(|last| last.ended.elapsed() < 2 * last.period())
    }

    /// Drops those that are too old to be of use, or `all`.
    pub fn forget(&self, all: bool) {
        for state in lock(&self.all).values_mut() {
            state.last.take_if(|last| all || last.ended.elapsed() > 10 * last.period());
        }
    }

    /// Starts a listing if the last one is older than `max_age` or its own period.
    pub fn renew(self: &Arc<Self>, namespace: &Namespace, max_age: Duration) {
        let mut all = lock(&self.all);
        let state = all.entry(namespace.clone()).or_default();
        let is_young = |last: &Arc<Listing>| last.ended.elapsed() < last.period().min(max_age);
        if state.running.is_some()
            || state.last.as_ref().is_some_and(is_young)
            || state.not_before > Some(Instant::now())
        {
            return;
        }
        let ended = state.running.insert(CancellationToken::new()).clone().drop_guard();
        let (listings, namespace) = (self.clone(), namespace.clone());
        tokio::spawn(async move {
            let (last, pause) = match timeout(MAX_TIME, listings.take(&namespace)).await {
                Ok(Ok(Some(listing))) => (Some(Arc::new(listing)), Duration::ZERO),
                Ok(Ok(None)) => (None, RETRY_LARGE),
                _ => (None, RETRY_FAILED),
            };
            let state = State { last, running: None, not_before: Some(Instant::now() + pause) };
            lock(&listings.all).insert(namespace, state);
            drop(ended);
        });
    }

    /// A listing that is at most `max_age` old, if the namespace can have one.
    pub async fn fresh(
        self: &Arc<Self>,
        namespace: &Namespace,
        max_age: Duration,
    ) -> Option<Arc<Listing>> {
        self.renew(namespace, max_age);
        let look = || {
            let all = lock(&self.all);
            let state = all.get(namespace)?;
            let last = state.last.clone().filter(|last| last.ended.elapsed() < max_age);
            Some((last, state.running.clone()))
        };
        match look()? {
            (None, Some(running)) => running.cancelled().await,
            (last, _) => return last,
        }
        look()?.0
    }

    async fn take(&self, namespace: &Namespace) -> Result<Option<Listing>> {
        let start = Instant::now();
        let mut objects = pin!(self.link.bucket.list(&layout::folder(namespace)));
        let (mut keys, mut shards, mut count, mut of_keys) = (HashMap::new(), HashSet::new(), 0, 0);
        while let Some(object) = objects.try_next().await? {
            count += 1;
            if count > MAX_OBJECTS {
                return Ok(None);
            }
            let Some((stem, role)) = Stem::parse(&object.name) else { continue };
            let Some(key) = stem.key() else { continue };
            shards.insert(key.0.0[0]);
            of_keys += 1;
            // Keys are spread evenly over the shards, so in any order this underestimates them all.
            if of_keys % PAGE == 0 && of_keys * 256 > MAX_OBJECTS * shards.len() {
                return Ok(None);
            }
            let seen: &mut Seen = keys.entry(key).or_default();
            match role {
                Role::Records => seen.records = Some((object.modified, object.tag)),
                Role::Hint => seen.has_hint = true,
                Role::Lease => seen.is_leased = true,
                _ => {}
            }
        }
        let before = self.recent(namespace);
        let is_busy = count < PAGE && before.is_some_and(|before| before.keys.len() != keys.len());
        Ok(Some(Listing { keys, is_busy, ended: Instant::now(), took: start.elapsed() }))
    }
}

#[cfg(test)]
mod tests {
    use jitcache_proto::{Digest, seal::TrustedKeys};
    use object_store::memory::InMemory;

    use super::*;
    use crate::remote::{Bucket, DEFAULT_PATIENCE, Trust, breaker::CircuitBreaker};

    #[tokio::test]
    async fn only_a_large_namespace_is_given_up_whatever_is_listed_first() {
        for (others, keys, expected) in [(PAGE, 3, Some(3)), (0, PAGE, None)] {
            let (namespace, bucket) = (Namespace::user(0), Bucket::over(Arc::new(InMemory::new())));
            let others = (0..others).map(|n| format!("{}/-first/{n}", layout::folder(&namespace)));
            let in_one_shard = (0..keys).map(|n| {
                let mut digest = Digest::of(&n.to_be_bytes());
                digest.0[0] = 0;
                Stem::new(&namespace, Key(digest)).records()
            });
            for name in others.chain(in_one_shard) {
                bucket.put(&name, Default::default()).await.unwrap();
            }
            let trust = Trust::new(None, TrustedKeys::default(), true);
            let link = Link::new(bucket, CircuitBreaker::new(DEFAULT_PATIENCE), trust);
            let listing = Listings::new(link.into()).take(&namespace).await.unwrap();
            assert_eq!(listing.map(|it| it.keys.len()), expected);
        }
    }
}
