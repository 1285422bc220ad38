//! Listing, fetching, removing and verifying entries, a page at a time. These methods block.

use std::sync::Arc;

use jitcache_proto::{
    Digest, Key, Variant,
    v1::{Entry, Filter, Kind, Listing},
};

use super::{
    cause::Cause,
    error::{Error, Result},
    ledger::Ledger,
    policy::Policy,
    recency::Recency,
};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    store::{Check, Opened, Payload, Store, Stored},
};

const KEYS_PER_PAGE: usize = 128;

/// A place in a walk over the entries that match a filter.
#[derive(Clone)]
pub struct Cursor {
    namespaces: Vec<Namespace>,
    after: Option<Key>,
    filter: Filter,
    /// The whole bytes of the filter's key prefix.
    prefix: Vec<u8>,
    pub variant: Option<Variant>,
}

impl Cursor {
    /// Leaves out a random part of the walk's beginning.
    pub(super) fn skip_at_random(&mut self) {
        fastrand::shuffle(&mut self.namespaces);
        self.after = Some(Key(Digest(std::array::from_fn(|_| fastrand::u8(..)))));
    }
}

pub struct Catalog {
    pub(super) store: Arc<Store>,
    pub(super) recency: Arc<Recency>,
    pub(super) ledger: Arc<Ledger>,
}

impl Catalog {
    /// A key's binaries in one namespace.
    pub(super) fn binaries(&self, namespace: &Namespace, key: Key) -> Result<Vec<(Stored, Entry)>> {
        let mut found = Vec::new();
        for stored in self.store.variants(namespace, key)? {
            let entry = self.store.record(&stored.id)?.map(|record| record.entry);
            found.extend(
                entry.filter(|entry| entry.kind() == Kind::Binary).map(|entry| (stored, entry)),
            );
        }
        Ok(found)
    }

    /// The space that the namespaces that `covers` picks take up.
    pub fn bytes(&self, covers: impl Fn(&Namespace) -> bool) -> u64 {
        self.store.totals().iter().filter(|(name, _)| covers(name)).map(|(_, sum)| sum.bytes).sum()
    }

    /// Deletes the files that no entry names.
    pub fn sweep(&self) -> Result<()> {
        Ok(self.store.sweep()?)
    }

    /// Ends the reports of a repaired index.
    pub fn acknowledge_damage(&self) -> Result<()> {
        Ok(self.store.acknowledge_damage()?)
    }

    /// The entry of `key` with this payload, among those that `caller` reads.
    pub(super) fn served(&self, caller: &Caller, key: Key, digest: &[u8]) -> Result<Option<Entry>> {
        for namespace in caller.sources() {
            let mut entries = self.binaries(&namespace, key)?.into_iter().map(|(_, entry)| entry);
            if let Some(entry) = entries.find(|entry| entry.digest == digest) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// Starts a walk over the namespaces that `covers` picks.
    pub fn cursor(&self, filter: Filter, covers: impl Fn(&Namespace) -> bool) -> Result<Cursor> {
        let digits = filter.key_prefix.as_bytes();
        if digits.len() > 64 || !digits.iter().all(|d| matches!(d, b'0'..=b'9' | b'a'..=b'f')) {
            return Err(Error::Malformed("a key prefix is up to 64 lower-case hexadecimal digits"));
        }
        Ok(Cursor {
            namespaces: self.store.totals().into_keys().filter(covers).collect(),
            after: None,
            variant: None,
            prefix: hex::decode(&digits[..digits.len() & !1]).unwrap_or_default(),
            filter,
        })
    }

    /// The next entries, of which there may be none, or `None` at the end.
    pub fn advance(&self, cursor: &mut Cursor) -> Result<Option<Vec<Stored>>> {
        let Some(namespace) = cursor.namespaces.last() else { return Ok(None) };
        let mut page = self.store.page(namespace, &cursor.prefix, cursor.after, KEYS_PER_PAGE)?;
        cursor.after = page.last().map(|stored| stored.id.key);
        if page.is_empty() {
            cursor.namespaces.pop();
        }
        let Filter { key_prefix, kind } = &cursor.filter;
        page.retain(|Stored { id, slot }| {
            kind.is_none_or(|kind| kind == slot.kind)
                && cursor.variant.is_none_or(|variant| variant == id.variant)
                && id.key.to_string().starts_with(key_prefix)
        });
        Ok(Some(page))
    }

    pub fn listing(&self, stored: &Stored, dependencies: bool) -> Result<Option<Listing>> {
        let Some(record) = self.store.record(&stored.id)? else { return Ok(None) };
        let mut entry = record.entry;
        if !dependencies {
            entry.dependencies = Vec::new();
        }
        let slot = self.recency.current(stored);
        Ok(Some(Listing {
            key: stored.id.key.0.to_bytes(),
            variant: slot.variant,
            namespace: stored.id.namespace.to_string(),
            entry: Some(entry),
            created: slot.created_seconds,
            last_used: slot.used_seconds,
            hits: slot.hits,
            charge: slot.charge,
        }))
    }

    /// Another user's entry is reported as missing, which is all that the caller may know of it.
    pub fn fetch(
        &self,
        caller: &Caller,
        policy: &Policy,
        id: &EntryId,
    ) -> Result<(Entry, Payload)> {
        let stored = self.store.find(id)?.filter(|_| caller.may_list(&id.namespace));
        let stored = stored.ok_or(Error::NoEntry)?;
        let record = self.store.record(id)?.ok_or(Error::NoEntry)?;
        if record.entry.kind() == Kind::Binary && !policy.may_export(&record.origin) {
            return Err(Error::Untrusted);
        }
        match self.store.payload(&record, Check::IfChanged)? {
            Opened::Sound(payload) => Ok((record.entry, payload)),
            Opened::Damaged(how) => self.discard_damaged(&stored, how).and(Err(Error::NoEntry)),
            Opened::Unchecked => Err(Error::NoEntry),
        }
    }

    /// Whether the entry was still there.
    pub fn remove(&self, stored: &Stored) -> Result<bool> {
        let removed =
            self.store.remove(stored, &Cause::Removed.ghost("it was removed by a command"))?;
        self.store.wipe_later(&stored.id);
        Ok(removed)
    }

    /// Takes what `remove` has removed off the disk.
    pub fn wipe(&self) -> Result<()> {
        Ok(self.store.wipe()?)
    }

    /// Frees an entry's file ahead of its removal, for a disk too full to record that.
    pub fn free_file(&self, stored: &Stored) -> Result<()> {
        Ok(self.store.delete_file(stored)?)
    }

    /// Hashes an entry's payload again, and says whether it had to be removed.
    pub fn verify(&self, stored: &Stored) -> Result<bool> {
        let opened = match self.store.record(&stored.id)? {
            Some(record) => self.store.payload(&record, Check::Always)?,
            None => Opened::Damaged("its record is missing"),
        };
        match opened {
            Opened::Damaged(how) => self.discard_damaged(stored, how),
            _ => Ok(false),
        }
    }

    /// Whether the entry was still there.
    pub(super) fn discard_damaged(&self, stored: &Stored, how: &str) -> Result<bool> {
        let removed = self.store.remove(stored, &Cause::Damaged.ghost(how))?;
        if removed {
            tracing::warn!(key = %stored.id.key, "removed a damaged entry: {how}");
            self.ledger.count(&stored.id.namespace, |counters| counters.damaged += 1);
        }
        Ok(removed)
    }
}
