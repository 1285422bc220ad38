//! The order in which each caller's processes ask for small entries, so that they can be foreseen.

use std::{collections::HashMap, mem, sync::Mutex};

use bytes::Bytes;
use jitcache_proto::{
    Digest, Invalid, Key,
    limits::{MAX_FORESEEN, MAX_LABEL},
    v1::{Entry, ForeseeRequest},
};
use prost::Message;

use super::{Cache, Error, Result, get::Found};
use crate::{
    namespace::{Caller, EntryId, Namespace},
    store::{Check, Payload},
    sync::lock,
};

/// At least this many of the latest hits are remembered, and at most twice as many.
const REMEMBERED: usize = 8192;
/// A reply ends with the entry that takes it past this size.
const MAX_REPLY: usize = 512 << 10;

/// The key that one connection asked for last.
#[derive(Default)]
pub struct Trail(Mutex<Option<Key>>);

#[derive(Clone)]
pub(super) struct Served {
    pub id: EntryId,
    pub backend: String,
    pub build_micros: u64,
}

struct Step {
    served: Served,
    next: Option<Key>,
}

#[derive(Default)]
pub(super) struct Orders {
    newer: HashMap<(Namespace, Key), Step>,
    older: HashMap<(Namespace, Key), Step>,
}

impl Orders {
    fn step(&mut self, reader: &Namespace, key: Key) -> Option<&mut Step> {
        let name = (reader.clone(), key);
        self.newer.get_mut(&name).or_else(|| self.older.get_mut(&name))
    }

    pub fn note(&mut self, reader: &Namespace, served: Served) {
        let key = served.id.key;
        let next = self.step(reader, key).and_then(|step| step.next);
        if self.newer.len() == REMEMBERED {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.insert((reader.clone(), key), Step { served, next });
    }
}

impl Cache {
    /// Notes that a connection has gone on to `key`.
    pub fn follow(&self, caller: &Caller, trail: &Trail, key: Key) {
        let previous = lock(&trail.0).replace(key);
        if let Some(previous) = previous.filter(|previous| *previous != key)
            && let Some(step) = lock(&self.orders).step(&caller.namespace, previous)
        {
            step.next = Some(key);
        }
    }

    /// Counts the hits that `request` lists, and gives what is in memory of those that may follow.
    pub fn foresee(
        &self,
        caller: &Caller,
        trail: &Trail,
        request: ForeseeRequest,
    ) -> Result<Vec<(Key, Entry, Bytes)>> {
        if !caller.rights.read {
            return Err(Error::Denied("read"));
        }
        Invalid::unless_within("the program's name", request.program.len(), MAX_LABEL)?;
        if request.used.len().max(request.count as usize) > MAX_FORESEEN {
            return Err(Error::Malformed("too many entries"));
        }
        let key = |bytes: &Bytes| Digest::try_from(&bytes[..]).map(Key);
        let step = |key| {
            let mut orders = lock(&self.orders);
            orders.step(&caller.namespace, key).map(|step| (step.served.clone(), step.next))
        };
        for used in &request.used {
            let used = key(used)?;
            self.follow(caller, trail, used);
            if let Some((served, _)) = step(used) {
                self.count_hit(caller, &request.program, served, false);
            }
        }
        let (mut found, mut size) = (Vec::<(Key, Entry, Bytes)>::new(), 0);
        let mut next = (request.count > 0).then(|| key(&request.first)).transpose()?;
        while let Some((served, after)) = next.and_then(step)
            && found.len() < request.count as usize
            && size < MAX_REPLY
            && found.iter().all(|it| it.0 != served.id.key)
        {
            let (key, variant) = (served.id.key, served.id.variant);
            let Ok(Some(Found::Hit(_, entry, Payload::Inline(payload)))) =
                self.exactly(caller, request.read_only, (key, variant), Check::InMemory, false)
            else {
                break;
            };
            size += entry.encoded_len() + payload.len();
            found.push((key, *entry, payload));
            next = after;
        }
        Ok(found)
    }
}
