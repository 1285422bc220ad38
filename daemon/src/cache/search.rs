//! Looks a key up in the local store.

use std::{
    cmp::Reverse,
    sync::{Arc, LazyLock},
};

use jitcache_proto::{Variant, v1::Candidate};

use super::{
    bans::Bans,
    catalog::Catalog,
    error::{Result, blocking},
    query::{Found, Obstacles, Query},
    recency::Recency,
    upkeep::Upkeep,
};
use crate::{
    namespace::{Caller, EntryId},
    store::{self, Check, Opened, Record, Store, Stored},
};

static NO_DEPENDENCIES: LazyLock<Variant> = LazyLock::new(|| Variant::of(&[]));

pub(super) struct Search {
    pub store: Arc<Store>,
    pub bans: Arc<Bans>,
    pub recency: Arc<Recency>,
    pub catalog: Arc<Catalog>,
    pub upkeep: Arc<Upkeep>,
}

impl Search {
    /// What is not in memory is read on another thread, so that a slow disk holds up no connection.
    pub async fn find(
        self: &Arc<Self>,
        caller: &Caller,
        query: &Arc<Query>,
        obstacles: &mut Obstacles,
    ) -> Result<Found> {
        match self.look(caller, query, Check::InMemory, obstacles) {
            Ok(Found::Undecided) | Err(_) => {}
            Ok(found) => return Ok(found),
        }
        let (search, caller, query, mut met) =
            (self.clone(), caller.clone(), query.clone(), obstacles.clone());
        let on_disk = blocking(move || {
            match search.look(&caller, &query, Check::IfChanged, &mut met) {
                Err(damage @ store::Error::Damaged(_)) => {
                    met.damage = Some(damage.to_string());
                    // The repaired index may have this entry, and lets its build be stored.
                    search.upkeep.heal();
                    let found = search.look(&caller, &query, Check::IfChanged, &mut met);
                    Ok((found.unwrap_or(Found::Nothing), met))
                }
                found => {
                    Ok((found.inspect_err(|error| search.upkeep.problems.note(error, 0))?, met))
                }
            }
        });
        let found;
        (found, *obstacles) = on_disk.await?;
        Ok(found)
    }

    fn look(
        &self,
        caller: &Caller,
        query: &Query,
        check: Check,
        obstacles: &mut Obstacles,
    ) -> store::Result<Found> {
        let mut open = Vec::new();
        for namespace in query.sources(caller) {
            for stored in self.store.variants_for(&namespace, query.key, check)? {
                if !query.admits(&stored) || obstacles.unusable.contains(&stored.slot.born) {
                    continue;
                }
                let variant = stored.id.variant;
                if Some(variant) != query.variant && variant != *NO_DEPENDENCIES {
                    open.push(stored);
                } else if let Some(found) = self.open(stored, query, check, obstacles)? {
                    return Ok(found);
                }
            }
        }
        open.sort_by_cached_key(|stored| Reverse(self.recency.current(stored).used));
        let mut candidates = Vec::new();
        for Stored { id, slot } in open {
            if let Some(record) = self.store.record_for(&id, check)?
                && !self.refuses(query, &id, &record, obstacles)
            {
                candidates.push(Candidate {
                    variant: slot.variant,
                    dependencies: record.entry.dependencies,
                });
            }
        }
        Ok(Found::offer(candidates))
    }

    fn open(
        &self,
        stored: Stored,
        query: &Query,
        check: Check,
        obstacles: &mut Obstacles,
    ) -> store::Result<Option<Found>> {
        let Some(record) = self.store.record_for(&stored.id, check)? else { return Ok(None) };
        if self.refuses(query, &stored.id, &record, obstacles) {
            return Ok(None);
        }
        match self.store.payload_for(&record, check, query.maps)? {
            Opened::Sound(payload) => Ok(Some(Found::Hit(stored.id, record.entry.into(), payload))),
            Opened::Damaged(how) if check >= Check::IfChanged => {
                obstacles.unusable.push(stored.slot.born);
                // A file also goes missing when its entry is evicted or replaced just now.
                if self.catalog.discard_damaged(&stored, how).unwrap_or(true) {
                    obstacles.damage = Some(how.into());
                }
                Ok(None)
            }
            _ => Ok(Some(Found::Undecided)),
        }
    }

    fn refuses(
        &self,
        query: &Query,
        id: &EntryId,
        Record { entry, origin, .. }: &Record,
        obstacles: &mut Obstacles,
    ) -> bool {
        let rejected = query.rejected.is_some_and(|digest| entry.digest == digest.0[..]);
        if rejected {
            obstacles.rejected_micros = entry.build_micros;
        }
        let banned = self.bans.forbid(&query.reader, query.key, entry);
        obstacles.banned |= banned;
        let untrusted = !query.policy.accepts(origin);
        obstacles.untrusted |= untrusted;
        let revoked = query.policy.suspects(&query.reader, &id.namespace, id.key, entry);
        obstacles.revoked |= revoked;
        rejected || banned || untrusted || revoked
    }
}
