//! The work that no request waits for: saving recency and counters, and recovering from faults.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::sleep;

use super::{Cache, Result};
use crate::{
    namespace::EntryId,
    store::{self, Slot, Stored, Use},
    sync::lock,
};

const PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Recency {
    /// Hits that the store has not been told of.
    pub unsaved: Mutex<HashMap<EntryId, Use>>,
    /// Held while they, or the days' usage, are written.
    pub saving: Mutex<()>,
}

impl Cache {
    pub async fn upkeep(self: Arc<Self>) {
        loop {
            self.cluster.looks.forget_old();
            if let Some(remote) = &self.cluster.remote {
                remote.upkeep(&self.cluster.uploads.namespaces());
            }
            let round = self.blocking(|cache| {
                cache.heal();
                cache.store.empty_trash();
                cache.store.drop_copies(cache.problems.lacks_descriptors());
                cache.save()?;
                // The limit may have been lowered since the store was last used.
                let _room = lock(&cache.space.room);
                cache.make_room(None)
            });
            if let Err(error) = round.await {
                tracing::debug!(%error, "upkeep is put off");
            }
            sleep(PERIOD).await;
        }
    }

    /// Saves what is pending, and lets another daemon have the store.
    pub fn close(&self) {
        let mut closed = lock(&self.closed);
        if let Err(error) = self.save() {
            tracing::warn!(%error, "the latest counters are not saved");
        }
        self.store.close();
        *closed = true;
    }

    /// Tries to end the store's problem, if it has one.
    pub fn heal(&self) {
        let closed = lock(&self.closed);
        if *closed {
            return;
        }
        if let Some(fault) = self.store.fault() {
            let damaged = matches!(fault, store::Error::Damaged(_));
            let outcome = if damaged || self.store.has_room_for(0) {
                self.store.recover()
            } else {
                Err(fault)
            };
            if let Err(error) = outcome {
                return self.problems.note(&error, 0);
            }
            lock(&self.ledger).mark_unsaved();
            for (namespace, key, ban) in self.bans.select(|n, k, b| Some((n.clone(), k, b.clone())))
            {
                // A failure is a fault again, and this is then repeated.
                let _ = self.store.save_ban(&namespace, key, &ban);
            }
        }
        if let Err(error) = self.store.salvage() {
            return self.problems.note(&error, 0);
        }
        if let Some(size) = self.problems.failed_size()
            && self.store.has_room_for(size)
        {
            self.problems.stored(size);
        }
    }

    fn save(&self) -> Result<()> {
        self.save_uses()?;
        self.save_usage()?;
        let unsaved = lock(&self.ledger).take_unsaved();
        Ok(unsaved.map_or(Ok(()), |books| self.store.save(&books))?)
    }

    pub(super) fn save_uses(&self) -> Result<()> {
        // Eviction must not overtake uses that another thread has taken and not yet written.
        let _saving = lock(&self.recency.saving);
        let uses = std::mem::take(&mut *lock(&self.recency.unsaved));
        if let Some(remote) = &self.cluster.remote {
            uses.keys().for_each(|id| remote.count_use(id));
        }
        Ok(uses.into_iter().try_for_each(|(id, used)| self.store.touch(&id, used))?)
    }

    pub(super) fn with_unsaved_use(&self, Stored { id, slot }: &Stored) -> Slot {
        let unsaved = lock(&self.recency.unsaved).get(id).copied().unwrap_or_default();
        Slot {
            used: slot.used.max(unsaved.clock),
            used_seconds: slot.used_seconds.max(unsaved.seconds),
            hits: slot.hits + unsaved.hits,
            ..slot.clone()
        }
    }
}
