//! The names and the encoding of remote objects. `docs/cluster.md` has the same as a table.

use bytes::Bytes;
use jitcache_proto::{
    Digest, Key,
    limits::{MAX_ENTRY, MAX_VARIANTS},
    v1::{SealedRecord, SealedRecords},
};
use prost::Message;

use super::Error;
use crate::namespace::Namespace;

/// Holds all objects of this layout.
pub const ROOT: &str = "v1";
/// A key's records together. As candidates they fit in one message.
pub const MAX_RECORDS: usize = 3 * MAX_ENTRY;

const MAGIC: &[u8] = b"jitcache records ";
const VERSION: &[u8] = b"1\n";

/// What the names of one key's objects start with.
#[derive(Clone, Debug, PartialEq)]
pub struct Stem(String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Records,
    Content(Digest),
    Lease,
}

impl Stem {
    pub fn new(namespace: &Namespace, key: Key) -> Self {
        let folder = namespace.as_str().replace(':', "-");
        Self(format!("{ROOT}/{folder}/{:.2}/{key}", key))
    }

    pub fn records(&self) -> String {
        format!("{}.records", self.0)
    }

    pub fn content(&self, digest: Digest) -> String {
        format!("{}.{digest}.zst", self.0)
    }

    pub fn lease(&self) -> String {
        format!("{}.lease", self.0)
    }

    /// The object whose creator takes over from a silent holder.
    pub fn takeover(&self, token: Digest) -> String {
        format!("{}.{token}.lease", self.0)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// `None` for a name that is not ours.
    pub fn parse(name: &str) -> Option<(Self, Role)> {
        let [ROOT, _, shelf, file] = name.split('/').collect::<Vec<_>>()[..] else { return None };
        let (key, rest) = file.split_once('.').filter(|(key, _)| key.starts_with(shelf))?;
        key.parse::<Digest>().ok()?;
        let role = match rest.split_once('.').unwrap_or(("", rest)) {
            ("", "records") => Role::Records,
            (digest, "zst") => Role::Content(digest.parse().ok()?),
            (_, "lease") => Role::Lease,
            _ => return None,
        };
        Some((Self(name[..name.len() - rest.len() - 1].into()), role))
    }
}

/// The place that a namespace's bans are sealed for. Older nodes refuse them as misplaced.
pub fn bans(namespace: &Namespace) -> String {
    format!("banned for {namespace}")
}

/// Leaves out the last of `records` if they are too many.
pub fn encode(mut records: Vec<SealedRecord>) -> Bytes {
    records.truncate(MAX_VARIANTS);
    let mut all = SealedRecords { records };
    while MAGIC.len() + VERSION.len() + all.encoded_len() > MAX_RECORDS {
        all.records.pop();
    }
    [MAGIC, VERSION, &all.encode_to_vec()].concat().into()
}

pub fn decode(object: &[u8]) -> Result<Vec<SealedRecord>, Error> {
    let damaged = || Error::Refused("its record is altered or cut short".into());
    let versioned = object.strip_prefix(MAGIC).ok_or_else(damaged)?;
    let Some(body) = versioned.strip_prefix(VERSION) else {
        let digits = versioned.iter().take(9).take_while(|byte| byte.is_ascii_digit()).count();
        let version = String::from_utf8_lossy(&versioned[..digits]);
        let whole = digits > 0 && versioned.get(digits) == Some(&b'\n');
        return Err(if whole { Error::Format(version.into()) } else { damaged() });
    };
    let records = SealedRecords::decode(body).map_err(|_| damaged())?.records;
    if (1..=MAX_VARIANTS).contains(&records.len()) { Ok(records) } else { Err(damaged()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_back_and_others_are_not() {
        let digest = Digest([0xab; 32]);
        let stem = Stem::new(&Namespace::user(7), Key(digest));
        assert_eq!(stem.records(), format!("v1/uid-7/ab/{digest}.records"));
        for (name, role) in [
            (stem.records(), Role::Records),
            (stem.content(digest), Role::Content(digest)),
            (stem.lease(), Role::Lease),
            (stem.takeover(digest), Role::Lease),
        ] {
            assert_eq!(Stem::parse(&name), Some((stem.clone(), role)));
            assert_eq!(Stem::parse(&name.replace("v1", "v2")), None);
            assert_eq!(Stem::parse(&(name + ".backup")), None);
        }
    }
}
