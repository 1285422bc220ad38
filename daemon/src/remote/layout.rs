//! The names and the encoding of remote objects.
//!
//! All of a key's objects are in `PREFIX/v1/NAMESPACE/XX/`. `NAMESPACE` is `published`, `uid-N` or
//! `net-NAME`, and `XX` is the start of the key.
//!
//! | Object | Content |
//! |---|---|
//! | `KEY.HASH.zst` | a payload, compressed with zstd. It is written first |
//! | `KEY.records` | the line `jitcache records 1`, then `SealedRecords`: up to 16 variants and bans in 3 MiB. A node downloads only the variant whose included files match |
//! | `KEY.lease` | `jitcache lease 1 HOLDER RENEWAL [after NODE]`, or `jitcache lease 1 failed` |
//! | `KEY.TOKEN.lease` | created by the node that takes over a silent lease |
//! | `KEY.hint` | `jitcache hint 1`, then a sealed `Hint` |
//! | `../revoked/KEY.TIME.HASH.revoked` | `jitcache revocation 1`, then a sealed `Revocation`. `TIME` is its `before_micros`, or 0 for a ban. It is never rewritten, so no upload can undo it |
//! | `../packs/HASH.pack` | `jitcache pack 1`, then a `Pack`, compressed |
//! | `../used/HASH.used` | `jitcache used 1`, then 8 bytes of the hash of each used key's or pack's name |

use bytes::Bytes;
use jitcache_proto::{
    Digest, Key,
    limits::{MAX_ENTRY, MAX_VARIANTS},
    v1::{SealedRecord, SealedRecords},
};
use prost::Message;

use super::error::Error;
use crate::namespace::Namespace;

/// Holds all objects of this layout.
pub const ROOT: &str = "v1";
/// A key's records together. As candidates they fit in one message.
pub const MAX_RECORDS: usize = 3 * MAX_ENTRY;

/// The first lines of the other objects that have a format of ours.
pub const HINT: &[u8] = b"jitcache hint 1\n";
pub const PACK: &[u8] = b"jitcache pack 1\n";
pub const REVOCATION: &[u8] = b"jitcache revocation 1\n";
pub const USED: &[u8] = b"jitcache used 1\n";

pub const BANNED: &str = "banned for ";

const PACKS: &str = "packs";
const REVOKED: &str = "revoked";
const MARKS: &str = "used";
const MAGIC: &[u8] = b"jitcache records ";
const VERSION: &[u8] = b"1\n";

/// What the names of one key's objects start with. A pack has one too, and so do marks of use.
#[derive(Clone, Debug, PartialEq)]
pub struct Stem(String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Records,
    Content(Digest),
    Lease,
    Hint,
    Pack,
    Used,
}

pub fn folder(namespace: &Namespace) -> String {
    format!("{ROOT}/{}", namespace.as_str().replace(':', "-"))
}

/// The folder of a namespace's revocations.
pub fn revocations(namespace: &Namespace) -> String {
    format!("{}/{REVOKED}", folder(namespace))
}

pub fn revocation(namespace: &Namespace, key: Key, before: u64, object: Digest) -> String {
    format!("{}/{key}.{before}.{object}.{REVOKED}", revocations(namespace))
}

/// What [`revocation`] was given, or `None` for another name.
pub fn parse_revocation(name: &str) -> Option<(Key, u64, Digest)> {
    let [ROOT, _, REVOKED, file] = name.split('/').collect::<Vec<_>>()[..] else { return None };
    let [key, before, object, REVOKED] = file.split('.').collect::<Vec<_>>()[..] else {
        return None;
    };
    Some((Key(key.parse().ok()?), before.parse().ok()?, object.parse().ok()?))
}

/// The most that `size` bytes can take when they are compressed.
pub fn max_packed(size: u64) -> u64 {
    zstd::zstd_safe::compress_bound(size as usize) as u64 + 1024
}

impl Stem {
    pub fn new(namespace: &Namespace, key: Key) -> Self {
        Self(format!("{}/{key:.2}/{key}", folder(namespace)))
    }

    pub fn of_pack(namespace: &Namespace, digest: Digest) -> Self {
        Self(format!("{}/{PACKS}/{digest}", folder(namespace)))
    }

    pub fn of_marks(namespace: &Namespace, digest: Digest) -> Self {
        Self(format!("{}/{MARKS}/{digest}", folder(namespace)))
    }

    pub fn key(&self) -> Option<Key> {
        let (rest, digest) = self.0.rsplit_once('/')?;
        digest.parse().ok().map(Key).filter(|_| !rest.ends_with(PACKS) && !rest.ends_with(MARKS))
    }

    /// As its folder is called.
    pub fn namespace(&self) -> &str {
        self.0.split('/').nth(1).unwrap_or_default()
    }

    pub fn hint(&self) -> String {
        format!("{}.hint", self.0)
    }

    pub fn pack(&self) -> String {
        format!("{}.pack", self.0)
    }

    pub fn used(&self) -> String {
        format!("{}.used", self.0)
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
        let [ROOT, _, shard, file] = name.split('/').collect::<Vec<_>>()[..] else { return None };
        let (key, rest) = file.split_once('.')?;
        key.parse::<Digest>().ok()?;
        let role = match rest.split_once('.').unwrap_or(("", rest)) {
            ("", "pack") if shard == PACKS => Role::Pack,
            ("", "used") if shard == MARKS => Role::Used,
            _ if !key.starts_with(shard) => return None,
            ("", "hint") => Role::Hint,
            ("", "records") => Role::Records,
            (digest, "zst") => Role::Content(digest.parse().ok()?),
            (_, "lease") => Role::Lease,
            _ => return None,
        };
        Some((Self(name[..name.len() - rest.len() - 1].into()), role))
    }
}

/// The place that a namespace's bans are sealed for.
pub fn bans(namespace: &Namespace) -> String {
    format!("{BANNED}{namespace}")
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
        // Another version would be sealed in another way, so this one's digit has been damaged.
        let ours = SealedRecords::decode(versioned.get(digits + 1..).unwrap_or_default());
        let is_ours =
            ours.is_ok_and(|all| all.records.first().is_some_and(SealedRecord::is_intact));
        return Err(if whole && !is_ours { Error::Format(version.into()) } else { damaged() });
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
            (stem.hint(), Role::Hint),
            (stem.takeover(digest), Role::Lease),
        ] {
            assert_eq!(Stem::parse(&name), Some((stem.clone(), role)));
            assert_eq!(Stem::parse(&name.replace("v1", "v2")), None);
            assert_eq!(Stem::parse(&(name + ".backup")), None);
        }
    }
}
