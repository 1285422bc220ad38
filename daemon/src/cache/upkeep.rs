//! The work that no request waits for: saving recency and counters, and recovering from faults.

use std::sync::{Arc, Mutex};

use jitcache_proto::v1::{UsageRequest, UsageRow};

use super::{
    bans::Bans, error::Result, ledger::Ledger, problems::Problems, recency::Recency, usage,
};
use crate::{
    namespace::Caller,
    store::{self, Store},
    sync::lock,
};

/// Its methods block.
pub struct Upkeep {
    pub(super) store: Arc<Store>,
    pub(super) bans: Arc<Bans>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) recency: Arc<Recency>,
    pub problems: Arc<Problems>,
    /// Held while the store is reopened or closed, and while counters are written.
    pub(super) closed: Mutex<bool>,
}

impl Upkeep {
    /// One round of it.
    pub fn run(&self) -> Result<()> {
        self.heal();
        self.store.empty_trash();
        self.store.drop_copies(self.problems.lacks_descriptors());
        let _turn = lock(&self.closed);
        self.save()
    }

    /// Saves what is pending, and lets another daemon have the store.
    pub fn close(&self) {
        let mut closed = lock(&self.closed);
        if let Err(error) = self.save().and_then(|()| Ok(self.store.wipe()?)) {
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
        let fault = self.store.fault();
        let needs_repair = fault.is_some() || self.store.is_salvaging();
        if let Some(fault) = fault {
            let damaged = matches!(fault, store::Error::Damaged(_));
            let outcome = if damaged || self.store.has_room_for(0) {
                self.store.recover()
            } else {
                Err(fault)
            };
            if let Err(error) = outcome {
                return self.problems.note(&error, 0);
            }
            self.ledger.mark_unsaved();
            self.bans.save_all();
        }
        if let Err(error) = self.store.salvage() {
            return self.problems.note(&error, 0);
        }
        if needs_repair {
            self.bans.load();
        }
        if let Some(size) = self.problems.failed_size()
            && self.store.has_room_for(size)
        {
            self.problems.stored(size);
        }
    }

    pub fn usage(&self, caller: &Caller, request: UsageRequest) -> Result<Vec<UsageRow>> {
        let turn = lock(&self.closed);
        // A store that cannot be written still has the earlier days.
        let _ = self.save();
        drop(turn);
        usage::report(&self.store, caller, request)
    }

    fn save(&self) -> Result<()> {
        self.recency.save()?;
        self.ledger.take_usage().save(&self.store)?;
        Ok(self.ledger.take_unsaved().map_or(Ok(()), |statistics| self.store.save(&statistics))?)
    }
}
