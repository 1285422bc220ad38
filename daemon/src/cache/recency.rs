//! When each entry was last used. A hit changes memory alone, and the store is told in batches.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use crate::{
    clock::now_seconds,
    namespace::EntryId,
    store::{Result, Slot, Store, Stored, Use},
    sync::lock,
};

pub(super) struct Recency {
    store: Arc<Store>,
    unsaved: Mutex<HashMap<EntryId, Use>>,
    /// Eviction must not overtake uses that another thread has taken and not yet written.
    saving: Mutex<()>,
}

impl Recency {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, unsaved: Mutex::default(), saving: Mutex::default() }
    }

    pub fn note_use(&self, id: EntryId) {
        let mut unsaved = lock(&self.unsaved);
        let used = unsaved.entry(id).or_default();
        *used = Use { clock: self.store.tick(), seconds: now_seconds(), hits: used.hits + 1 };
    }

    /// It blocks.
    pub fn save(&self) -> Result<()> {
        let _saving = lock(&self.saving);
        let uses = std::mem::take(&mut *lock(&self.unsaved));
        uses.into_iter().try_for_each(|(id, used)| self.store.touch(&id, used))
    }

    /// An entry's slot, with the uses that are not saved yet.
    pub fn current(&self, Stored { id, slot }: &Stored) -> Slot {
        let unsaved = lock(&self.unsaved).get(id).copied().unwrap_or_default();
        Slot {
            used: slot.used.max(unsaved.clock),
            used_seconds: slot.used_seconds.max(unsaved.seconds),
            hits: slot.hits + unsaved.hits,
            ..slot.clone()
        }
    }
}
