//! Keeps the store within its limit: space is made and reserved before a payload is written.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jitcache_proto::v1::Entry;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::{
    cause::Cause,
    error::{Error, Result, blocking},
    eviction::{self, WEIGHTS},
    ledger::Ledger,
    recency::Recency,
};
use crate::{
    namespace::Namespace,
    store::{self, Store, Stored},
    sync::lock,
};

const MAX_WAIT: Duration = Duration::from_secs(30);
/// One part in so many of the index's size is kept free.
const OVERHEAD_SHARE: u64 = 5;
/// A smaller store's index is mostly RocksDB's fixed files, which no eviction shrinks.
const MIN_FOR_OVERHEAD: u64 = 16 << 20;

pub(super) struct Space {
    store: Arc<Store>,
    recency: Arc<Recency>,
    ledger: Arc<Ledger>,
    max_bytes: u64,
    /// Held while space is made, reserved or filled.
    room: Mutex<()>,
    reserved: Mutex<BTreeMap<Namespace, u64>>,
    freed: Notify,
    is_compacting: AtomicBool,
}

/// Space for one entry. Dropping it gives the space back.
pub struct Reservation {
    space: Arc<Space>,
    namespace: Namespace,
    pub bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut reserved = lock(&self.space.reserved);
        reserved.entry(self.namespace.clone()).and_modify(|bytes| *bytes -= self.bytes);
        reserved.retain(|_, bytes| *bytes > 0);
        self.space.freed.notify_waiters();
    }
}

impl Space {
    pub fn new(
        store: Arc<Store>,
        recency: Arc<Recency>,
        ledger: Arc<Ledger>,
        max_bytes: u64,
    ) -> Self {
        let (room, reserved, freed, is_compacting) = Default::default();
        Self { store, recency, ledger, max_bytes, room, reserved, freed, is_compacting }
    }

    /// What an entry counts for against the size limit.
    pub fn charge(&self, entry: &Entry) -> Result<u64> {
        let charge = store::charge(entry);
        if charge > self.max_bytes {
            return Err(Error::OverLimit { size: charge, limit: self.max_bytes });
        }
        Ok(charge)
    }

    /// While this is held, no space is made, and an entry can take its reservation's place.
    pub fn hold(&self) -> MutexGuard<'_, ()> {
        lock(&self.room)
    }

    /// Evicts what a lowered limit leaves no room for. It blocks.
    pub fn shrink(&self) -> Result<()> {
        let _room = self.hold();
        self.make_room(None).map(drop)
    }

    /// Waits only while the same namespace's writes or removed rows hold the space, and not for long.
    pub async fn reserve(
        self: &Arc<Self>,
        namespace: &Namespace,
        bytes: u64,
    ) -> Result<Reservation> {
        let deadline = Instant::now() + MAX_WAIT;
        loop {
            let freed = self.freed.notified();
            let (space, namespace) = (self.clone(), namespace.clone());
            let attempt = blocking(move || {
                let _room = space.hold();
                let has_room =
                    space.fits_on_disk() && space.make_room(Some((&namespace, bytes)))?;
                Ok(has_room.then(|| {
                    *lock(&space.reserved).entry(namespace.clone()).or_default() += bytes;
                    Reservation { space: space.clone(), namespace, bytes }
                }))
            });
            match attempt.await? {
                Some(reservation) => return Ok(reservation),
                None => timeout_at(deadline, freed).await.map_err(|_| Error::Crowded)?,
            }
        }
    }

    /// Small deletions do not make RocksDB compact, so files that push entries out of the index can
    /// fill the disk twice. This starts a compaction in time, and is false if writes have outrun it.
    fn fits_on_disk(self: &Arc<Self>) -> bool {
        if self.max_bytes < MIN_FOR_OVERHEAD {
            return true;
        }
        let files: u64 = self.store.totals().values().map(|sum| sum.file_bytes).sum();
        let on_disk = files + self.store.index_bytes();
        if on_disk > self.max_bytes - self.max_bytes / 20
            && self.store.removed_bytes() > self.max_bytes / 16
            && !self.is_compacting.swap(true, Ordering::SeqCst)
        {
            let space = self.clone();
            tokio::task::spawn_blocking(move || {
                // A failure shows as the index's fault.
                let _ = space.store.compact();
                space.is_compacting.store(false, Ordering::SeqCst);
                space.freed.notify_waiters();
            });
        }
        on_disk <= self.max_bytes || !self.is_compacting.load(Ordering::SeqCst)
    }

    /// Evicts until the store and `wanted` fit the limit, or returns false if that has to wait for
    /// a reservation. The caller holds `room`.
    fn make_room(&self, wanted: Option<(&Namespace, u64)>) -> Result<bool> {
        // The index holds removed rows for a while, and copies rows as it compacts them.
        let overhead = if self.max_bytes < MIN_FOR_OVERHEAD {
            0
        } else {
            self.store.index_bytes() / OVERHEAD_SHARE
        };
        loop {
            let mut usage = lock(&self.reserved).clone();
            let busy: Vec<_> = usage.keys().cloned().collect();
            let stored = self.store.totals().into_iter().map(|(name, sum)| (name, sum.bytes));
            for (namespace, bytes) in stored.chain(wanted.map(|(name, size)| (name.clone(), size)))
            {
                *usage.entry(namespace).or_default() += bytes;
            }
            let used = usage.values().sum::<u64>();
            let fits = used <= self.max_bytes;
            if used + overhead <= self.max_bytes {
                return Ok(true);
            }
            if let Some((namespace, bytes)) = wanted
                && !fits
                && self.exceeds_share(&usage, namespace, bytes)
            {
                return Err(Error::Share { size: bytes });
            }
            self.recency.save()?;
            let Some(largest_user) = eviction::largest_user(&usage, self.max_bytes) else {
                return Ok(true);
            };
            match self.stalest(largest_user)? {
                Some(victim) => self.evict(&victim, "the store was full")?,
                None if fits => return Ok(true),
                None => {
                    return match wanted {
                        Some((asker, _)) if asker != largest_user => Err(Error::Crowded),
                        Some((_, size)) if !busy.contains(largest_user) => {
                            Err(Error::Share { size })
                        }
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
        let half = self.max_bytes / 2;
        let kept = |namespace: &Namespace| match (namespace.is_published(), owner.is_published()) {
            (true, _) => size.max(half),
            (false, true) if size <= half => 0,
            (false, _) => size,
        };
        let others = usage.iter().filter(|(namespace, _)| *namespace != owner);
        let others: u64 = others.map(|(namespace, bytes)| kept(namespace).min(*bytes)).sum();
        others + size > self.max_bytes
    }

    fn stalest(&self, namespace: &Namespace) -> Result<Option<Stored>> {
        let now = self.store.tick();
        let mut heads = Vec::new();
        for class in (0..WEIGHTS.len() as u32).rev() {
            heads.extend(self.store.oldest(namespace, class)?);
        }
        Ok(heads.into_iter().max_by_key(|Stored { slot, .. }| {
            eviction::staleness(now.saturating_sub(slot.used), slot.class)
        }))
    }

    pub fn evict(&self, victim: &Stored, why: &str) -> Result<()> {
        if self.store.remove(victim, &Cause::Evicted.ghost(why))? {
            self.ledger.count(&victim.id.namespace, |counters| counters.evictions += 1);
        }
        Ok(())
    }
}
