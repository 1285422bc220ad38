//! Whose records a node accepts, and how it signs its own.

use jitcache_proto::{
    Key,
    seal::{Refusal, SigningKey, TrustedKeys},
    v1::{Entry, SealedRecord},
};

use super::{
    error::{Error, Result},
    layout,
};
use crate::namespace::Namespace;

pub const NO_TRUST: &str = "this shared daemon trusts no key and none of the store's writers";

/// What a record says.
pub enum Held {
    Entry(Entry),
    /// An audit by the namespace's owner found this entry's code to be wrong.
    Ban(Entry),
}

pub struct Trust {
    pub signing: Option<SigningKey>,
    /// The signing key is among them.
    pub keys: TrustedKeys,
    pub trusts_nobody: bool,
}

impl Trust {
    /// `trust_writers` says whether a record needs no signature, unless there are keys.
    pub fn new(signing: Option<SigningKey>, mut keys: TrustedKeys, trust_writers: bool) -> Self {
        signing.iter().for_each(|own| keys.add(own));
        Self { trusts_nobody: keys.is_empty() && !trust_writers, signing, keys }
    }

    /// Otherwise its unsigned records would replace signed ones, and its peers would refuse them.
    pub fn may_upload(&self) -> bool {
        self.signing.is_some() || self.keys.is_empty()
    }

    pub fn accept(&self, record: &SealedRecord, namespace: &Namespace, key: Key) -> Result<Held> {
        if self.trusts_nobody {
            return Err(Error::Refused(NO_TRUST.into()));
        }
        open(record, namespace, key, &self.keys)
    }
}

pub(super) fn open(
    record: &SealedRecord,
    namespace: &Namespace,
    key: Key,
    trusted: &TrustedKeys,
) -> Result<Held> {
    let held = match record.open(namespace.as_str(), trusted) {
        Err(Refusal::Misplaced) => record.open(&layout::bans(namespace), trusted).map(Held::Ban),
        other => other.map(Held::Entry),
    };
    let held = held.map_err(|why| Error::Refused(format!("its record {why}")))?;
    let (Held::Entry(entry) | Held::Ban(entry)) = &held;
    if entry.description.as_ref().is_none_or(|description| description.key() != key) {
        return Err(Error::Refused("its record was made for another key".into()));
    }
    Ok(held)
}
