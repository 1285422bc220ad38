//! Audits, and the payloads that a namespace is never served again.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use jitcache_proto::{
    Digest, Invalid, Key, Variant, field,
    limits::{MAX_LABEL, MAX_TEXT, clip},
    v1::{Entry, Explanation, Kind, Part, ReportAuditRequest, report_audit_request::Verdict},
};

use super::{Cache, Error, Result, explain::Cause};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    store::{Ban, Note},
    sync::lock,
};

/// Keys with a ban in one namespace. A ban is never forgotten, so further ones are refused.
pub const MAX_BANNED_KEYS: usize = 16_384;
const MAX_BANS_OF_A_KEY: usize = 64;
/// Stands for a key's bans in the upload queue.
pub const BANS: Variant = Variant(Digest([0; 32]));

/// A copy of the index's bans, since every hit is checked against them.
#[derive(Default)]
pub(super) struct Bans(Mutex<HashMap<Namespace, HashMap<Key, Vec<Ban>>>>);

impl Bans {
    pub fn new(saved: Vec<(Namespace, Key, Ban)>) -> Self {
        let bans = Self::default();
        saved.into_iter().for_each(|(namespace, key, ban)| _ = bans.add(&namespace, key, ban));
        bans
    }

    pub fn forbid(&self, reader: &Namespace, key: Key, entry: &Entry) -> bool {
        let all = lock(&self.0);
        let bans = all.get(reader).and_then(|keys| keys.get(&key));
        bans.is_some_and(|bans| bans.iter().any(|ban| ban.entry.has_the_code_of(entry)))
    }

    pub fn of(&self, namespace: &Namespace, key: Key) -> Vec<Ban> {
        lock(&self.0).get(namespace).and_then(|keys| keys.get(&key)).cloned().unwrap_or_default()
    }

    /// What `pick` makes of each ban.
    pub fn select<T>(&self, mut pick: impl FnMut(&Namespace, Key, &Ban) -> Option<T>) -> Vec<T> {
        let mut picked = Vec::new();
        for (namespace, keys) in lock(&self.0).iter() {
            for (key, bans) in keys {
                picked.extend(bans.iter().filter_map(|ban| pick(namespace, *key, ban)));
            }
        }
        picked
    }

    fn add(&self, namespace: &Namespace, key: Key, ban: Ban) -> Result<()> {
        let mut all = lock(&self.0);
        let keys = all.entry(namespace.clone()).or_default();
        if keys.len() >= MAX_BANNED_KEYS && !keys.contains_key(&key) {
            return Err(Error::TooManyBans);
        }
        let bans = keys.entry(key).or_default();
        bans.retain(|old| old.entry.digest != ban.entry.digest);
        if bans.len() >= MAX_BANS_OF_A_KEY {
            return Err(Error::TooManyBans);
        }
        bans.push(ban);
        Ok(())
    }
}

impl Cache {
    pub async fn report_audit(
        self: &Arc<Self>,
        caller: &Caller,
        report: ReportAuditRequest,
    ) -> Result<()> {
        if !caller.rights.read {
            return Err(Error::Denied("read"));
        }
        let ReportAuditRequest { description, digest, verdict, detail, program } = report;
        let verdict = Verdict::try_from(verdict).ok().filter(|it| *it != Verdict::Unspecified);
        let verdict = verdict.ok_or(Error::Malformed("unknown verdict"))?;
        let key = description.as_ref().ok_or(Invalid::Missing("the description"))?.validate()?;
        Digest::try_from(&digest[..])?;
        Invalid::unless_within("the audit's detail", detail.len(), MAX_TEXT)?;
        Invalid::unless_within("the program's name", program.len(), MAX_LABEL)?;
        let backend = description.as_ref().map_or("", |it| it.summary(field::BACKEND));
        let explanation = Explanation {
            program,
            backend: clip(backend, MAX_LABEL).into(),
            key: key.0.to_bytes(),
            ..Cause::Mismatch.explanation("", &detail)
        };
        let caller = caller.clone();
        self.blocking(move |cache| {
            // The entry may have gone since the hit, and could still come back.
            let parts = vec![Part { name: String::new(), size: 1 }];
            let served = cache.served(&caller, key, &digest).ok().flatten();
            let served = served.unwrap_or(Entry { description, digest, parts, ..Entry::default() });
            let note = {
                let mut ledger = lock(&cache.ledger);
                let Explanation { program, backend, .. } = &explanation;
                ledger
                    .usage
                    .of(&caller.namespace, program, backend)
                    .take_hit_back(served.build_micros);
                let counters = ledger.count(&caller.namespace);
                counters.hits = counters.hits.saturating_sub(1);
                counters.saved_micros = counters.saved_micros.saturating_sub(served.build_micros);
                counters.audits += u64::from(verdict != Verdict::Unjudged);
                counters.unjudged += u64::from(verdict == Verdict::Unjudged);
                if verdict != Verdict::Mismatch {
                    return Ok(());
                }
                counters.mismatches += 1;
                ledger.stamp(&caller.namespace, explanation)
            };
            tracing::warn!(%key, "an audit found an entry that differs from a real build");
            let unsent = caller.rights.write && cache.has_room_to_upload();
            cache.ban(&caller.namespace, key, served, Some(note), unsent)?;
            if unsent {
                cache
                    .cluster
                    .uploads
                    .push(EntryId { namespace: caller.namespace, key, variant: BANS }, None);
            }
            Ok(())
        })
        .await
    }

    fn served(&self, caller: &Caller, key: Key, digest: &[u8]) -> Result<Option<Entry>> {
        for namespace in caller.sources() {
            for stored in self.store.variants(&namespace, key)? {
                let entry = self.store.record(&stored.id)?.map(|record| record.entry);
                if let Some(entry) = entry.filter(|entry| entry.digest == digest) {
                    return Ok(Some(entry));
                }
            }
        }
        Ok(None)
    }

    /// Keeps `entry`'s code from `namespace` for good, and removes that namespace's own copies. It
    /// blocks. The ban holds until a restart even if the store cannot be written.
    pub(super) fn ban(
        &self,
        namespace: &Namespace,
        key: Key,
        mut entry: Entry,
        note: Option<Note>,
        unsent: bool,
    ) -> Result<()> {
        entry.dependencies = Vec::new();
        let fields = entry.description.iter_mut().flat_map(|it| &mut it.fields);
        fields.for_each(|field| field.summary = String::new());
        let ban = Ban { entry, note, unsent };
        let added = self.bans.add(namespace, key, ban.clone());
        let saved = added.and_then(|()| Ok(self.store.save_ban(namespace, key, &ban)?));
        for stored in self.store.variants(namespace, key)? {
            if let Some(record) = self.store.record(&stored.id)?
                && record.entry.kind() == Kind::Binary
                && ban.entry.has_the_code_of(&record.entry)
            {
                self.store.remove(&stored, &Cause::distrusted())?;
            }
        }
        saved
    }
}
