//! Carries what can still be read of a damaged index into its successor.
//!
//! An entry's own row is enough to list it again, so the loss of any other row costs nothing.

use std::{
    sync::atomic::Ordering,
    time::{Duration, Instant, SystemTime},
};

use jitcache_proto::Digest;
use prost::Message;

use super::{
    Content, Damage, MAX_INLINE, Record, Result, Slot, Store, charge,
    index::{Batch, Wreck},
    rows,
};
use crate::sync::lock;

/// How long a start or a lookup waits. The rest is done in the background.
const STINT: Duration = Duration::from_secs(3);

pub(super) struct Salvage {
    wreck: Wreck,
    /// The last entry's row that was read.
    after: Vec<u8>,
}

impl Store {
    /// Goes on with the salvage for a while, if there is one.
    pub fn salvage(&self) -> Result<()> {
        let mut state = lock(&self.salvage);
        if !self.folder.wreck().exists() || !self.index.is_writable() {
            return Ok(());
        }
        if state.is_none()
            && let Some(wreck) = self.index.wreck(&self.folder.wreck())
        {
            self.carry_books(&wreck)?;
            *state = Some(Salvage { wreck, after: rows::RECORDS.into() });
        }
        let start = Instant::now();
        while let Some(Salvage { wreck, after }) = &mut *state {
            let found = wreck.rows(rows::RECORDS, after);
            let Some([last, _]) = found.last() else { break };
            found.iter().try_for_each(|[row, value]| self.carry_entry(wreck, row, value))?;
            after.clone_from(last);
            if start.elapsed() > STINT {
                return Ok(());
            }
        }
        *state = None;
        self.folder.discard_wreck()?;
        let entries: u64 = self.totals().values().map(|sum| sum.entries).sum();
        tracing::warn!(entries, "the index is repaired");
        self.sweep()
    }

    /// The last damage to the index, until it is acknowledged.
    pub fn damage(&self) -> Option<Damage> {
        lock(&self.damage).clone()
    }

    pub fn acknowledge_damage(&self) -> Result<()> {
        if lock(&self.damage).take().is_none() {
            return Ok(());
        }
        let mut batch = Batch::default();
        batch.delete(rows::DAMAGE);
        self.index.write(batch)
    }

    pub(super) fn note_damage(&self, how: String) -> Result<()> {
        let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut batch = Batch::default();
        batch.put(rows::DAMAGE, lock(&self.damage).insert(Damage { seconds, how }).encode_to_vec());
        self.index.write(batch)
    }

    /// Bans come before any entry that they may concern.
    fn carry_books(&self, wreck: &Wreck) -> Result<()> {
        for table in [rows::BANS, rows::COUNTERS, rows::NOTES, rows::GHOSTS, rows::DAYS] {
            let mut found = wreck.rows(table, table);
            while let Some([last, _]) = found.last() {
                let mut batch = Batch::default();
                for [row, value] in found.iter().filter(|[row, value]| rows::is_sound(row, value)) {
                    if self.index.get(row)?.is_none() {
                        batch.put(row, value);
                    }
                }
                self.index.write(batch)?;
                found = wreck.rows(table, last);
            }
        }
        let clock = wreck.get(rows::CLOCK).and_then(|value| u64::decode(&value[..]).ok());
        self.clock.fetch_max(clock.unwrap_or_default(), Ordering::Relaxed);
        Ok(())
    }

    fn carry_entry(&self, wreck: &Wreck, row: &[u8], value: &[u8]) -> Result<()> {
        let (Some(id), Ok(Record { entry, inline })) = (rows::id_of(row), Record::decode(value))
        else {
            return Ok(());
        };
        let Ok(digest) = Digest::try_from(&entry.digest[..]) else { return Ok(()) };
        if self.find(&id)?.is_some() {
            return Ok(());
        }
        let slots = wreck.get(&rows::slots(&id.namespace, &id.key.0.0)).unwrap_or_default();
        let slots = rows::Slots::decode(&slots[..]).unwrap_or_default().slots;
        let slot = slots.into_iter().find(|slot| slot.variant == id.variant.0.0[..]);
        let slot = Slot { charge: charge(&entry), ..slot.unwrap_or_default() };
        let content =
            if entry.size() > MAX_INLINE { Content::Kept(digest) } else { Content::Inline(inline) };
        self.insert(&id, entry, content, slot)
    }
}
