//! Whose records a node accepts, and how it signs its own.

use bytes::Bytes;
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
    /// With the public key that signed it, if any.
    Entry(Entry, Bytes),
    /// An audit by the namespace's owner found this entry's code to be wrong.
    Ban(Entry),
}

#[derive(Clone)]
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

    /// The public half of the signing key, or nothing.
    pub fn signer(&self) -> Bytes {
        self.signing.as_ref().map(SigningKey::public).unwrap_or_default()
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
        other => other.map(|entry| Held::Entry(entry, record.signer.clone())),
    };
    let held = held.map_err(|why| Error::Refused(format!("its record {why}")))?;
    let (Held::Entry(entry, _) | Held::Ban(entry)) = &held;
    if entry.description.as_ref().is_none_or(|description| description.key() != key) {
        return Err(Error::Refused("its record was made for another key".into()));
    }
    Ok(held)
}
