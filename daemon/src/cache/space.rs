//! Keeps the store within its limit: space is made and reserved before a payload is written.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    Cache, Error, Result,
    eviction::{self, PATIENCE},
    explain::Cause,
};
use crate::{namespace::Namespace, store::Stored, sync::lock};

const MAX_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Space {
    /// Held while space is made, reserved or filled.
    pub room: Mutex<()>,
    pub reserved: Mutex<BTreeMap<Namespace, u64>>,
    freed: Notify,
}

/// Space for one entry. Dropping it gives the space back.
pub struct Reservation {
    cache: Arc<Cache>,
    namespace: Namespace,
    pub bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut reserved = lock(&self.cache.space.reserved);
        reserved.entry(self.namespace.clone()).and_modify(|bytes| *bytes -= self.bytes);
        reserved.retain(|_, bytes| *bytes > 0);
        self.cache.space.freed.notify_waiters();
    }
}

impl Cache {
    /// Waits only while the same namespace's writes hold the space, and not for long.
    pub(super) async fn reserve(
        self: &Arc<Self>,
        namespace: &Namespace,
        bytes: u64,
    ) -> Result<Reservation> {
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            let freed = self.space.freed.notified();
            let namespace = namespace.clone();
            let attempt = self.blocking(move |cache| {
                let _room = lock(&cache.space.room);
                Ok(cache.make_room(Some((&namespace, bytes)))?.then(|| {
                    *lock(&cache.space.reserved).entry(namespace.clone()).or_default() += bytes;
                    Reservation { cache: cache.clone(), namespace, bytes }
                }))
            });
            match attempt.await? {
                Some(reservation) => return Ok(reservation),
                None => timeout_at(deadline, freed).await.map_err(|_| Error::Crowded)?,
            }
        }
    }

    /// Evicts until the store and `wanted` fit the limit, or returns false if that has to wait for
    /// a reservation. The caller holds `room`.
    pub(super) fn make_room(&self, wanted: Option<(&Namespace, u64)>) -> Result<bool> {
        loop {
            let mut usage = lock(&self.space.reserved).clone();
            let busy: Vec<_> = usage.keys().cloned().collect();
            let stored = self.store.totals().into_iter().map(|(name, sum)| (name, sum.bytes));
            for (namespace, bytes) in stored.chain(wanted.map(|(name, size)| (name.clone(), size)))
            {
                *usage.entry(namespace).or_default() += bytes;
            }
            if usage.values().sum::<u64>() <= self.limits.max_bytes {
                return Ok(true);
            }
            if let Some((namespace, bytes)) = wanted
                && self.exceeds_share(&usage, namespace, bytes)
            {
                return Err(Error::Share { size: bytes });
            }
            self.save_uses()?;
            let Some(payer) = eviction::payer(&usage, self.limits.max_bytes) else {
                return Ok(true);
            };
            match self.stalest(payer)? {
                Some(victim) => self.evict(&victim, "the store was full")?,
                None => {
                    return match wanted {
                        Some((asker, _)) if asker != payer => Err(Error::Crowded),
                        Some((_, size)) if !busy.contains(payer) => Err(Error::Share { size }),
                        _ => Ok(false),
                    };
                }
            }
        }
    }

    /// Whether an entry would not fit even if it were its owner's only one. Knowing that first
    /// keeps a hopeless write from evicting anything.
    fn exceeds_share(
        &self,
        usage: &BTreeMap<Namespace, u64>,
        owner: &Namespace,
        size: u64,
    ) -> bool {
        let half = self.limits.max_bytes / 2;
        let kept = |namespace: &Namespace| match (namespace.is_published(), owner.is_published()) {
            (true, _) => size.max(half),
            (false, true) if size <= half => 0,
            (false, _) => size,
        };
        let others = usage.iter().filter(|(namespace, _)| *namespace != owner);
        let others: u64 = others.map(|(namespace, bytes)| kept(namespace).min(*bytes)).sum();
        others + size > self.limits.max_bytes
    }

    fn stalest(&self, namespace: &Namespace) -> Result<Option<Stored>> {
        let now = self.store.tick();
        let mut heads = Vec::new();
        for class in (0..PATIENCE.len() as u32).rev() {
            heads.extend(self.store.oldest(namespace, class)?);
        }
        Ok(heads.into_iter().max_by_key(|Stored { slot, .. }| {
            eviction::staleness(now.saturating_sub(slot.used), slot.class)
        }))
    }

    pub(super) fn evict(&self, victim: &Stored, why: &str) -> Result<()> {
        if self.store.remove(victim, &Cause::Evicted.ghost(why))? {
            lock(&self.ledger).count(&victim.id.namespace).evictions += 1;
        }
        Ok(())
    }
}
