//! The index's keys and values. `ns` is a namespace behind a length byte, and numbers in keys are
//! big-endian.
//!
//! | Key | Value | For |
//! |---|---|---|
//! | `k` ns key | each variant's size, class and use | lookups and listings |
//! | `e` ns key variant | the entry, and a small payload | hits |
//! | `q` ns class clock key variant | | the eviction queues |
//! | `f` ns family age key variant | | finding the nearest entry to a miss. A family has the same backend and inputs. |
//! | `r` hash ns key variant | | the entries that refer to a file |
//! | `o` hash | | a file that may have no entry |
//! | `g` two bytes | why a key has no entry | explaining its next miss. Keys share 65,536 rows, so old causes fade. |
//! | `n` ns, `c` ns | totals, and counters | starting without a scan |
//! | `x` place | a recent miss or bypass | `jitcache why` |
//! | `m` ns key hash | an audit's mismatch | keeping that payload from that namespace, for good |
//! | `p` destination ns key variant | | an entry that waits for its upload to that remote store |
//! | `u` ns key variant | | the same, as releases before `p` wrote it. It names no store, so it is ignored |
//! | `d` | the last damage to the index | reporting it |
//! | `y` day ns | counts for up to 32 pairs of a program and a backend | `jitcache usage`, for 400 days |
//! | `t` | the clock | eviction |

use bytes::Bytes;
use jitcache_proto::{
    Digest, Hasher, Key, Variant, field,
    v1::{Counters, Description, Entry, Explanation, Kind},
};
use prost::Message;

use crate::namespace::{EntryId, Namespace};

/// Payloads up to this size live in the index, and larger ones in files.
pub const MAX_INLINE: u64 = 32 << 10;
/// About what an entry's other rows take in the index.
const ROW_OVERHEAD: u64 = 512;
const FILE_BLOCK: u64 = 4096;

/// What an entry counts for against the size limit.
pub fn charge(entry: &Entry) -> u64 {
    let size = entry.size();
    let on_disk = if size > MAX_INLINE { size.next_multiple_of(FILE_BLOCK) } else { size };
    on_disk + entry.encoded_len() as u64 + ROW_OVERHEAD
}

/// What eviction and listings need to know of an entry.
#[derive(Clone, PartialEq, Message)]
pub struct Slot {
    #[prost(bytes = "bytes", tag = "1")]
    pub variant: Bytes,
    #[prost(enumeration = "Kind", tag = "2")]
    pub kind: i32,
    /// The digest that names the payload's file, if it has one.
    #[prost(bytes = "bytes", tag = "3")]
    pub blob: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    pub family: Bytes,
    /// What the entry counts for against the size limit.
    #[prost(uint64, tag = "5")]
    pub charge: u64,
    /// The eviction queue that it stands in.
    #[prost(uint32, tag = "6")]
    pub class: u32,
    /// The store's clock when it was stored, which tells it from a replacement.
    #[prost(uint64, tag = "7")]
    pub born: u64,
    /// The store's clock when it was last used.
    #[prost(uint64, tag = "8")]
    pub used: u64,
    #[prost(uint64, tag = "9")]
    pub created_seconds: u64,
    #[prost(uint64, tag = "10")]
    pub used_seconds: u64,
    #[prost(uint64, tag = "11")]
    pub hits: u64,
    // The tag 12 is taken: it marked a `u` row.
    #[prost(message, repeated, tag = "13")]
    pub pending: Vec<Upload>,
    /// The last few destinations that were found to need no further upload of it.
    #[prost(bytes = "bytes", repeated, tag = "14")]
    pub shared: Vec<Bytes>,
}

/// An upload that is still to be made.
#[derive(Clone, PartialEq, Message)]
pub struct Upload {
    /// A hash that stands for a remote store and a signing key.
    #[prost(bytes = "bytes", tag = "1")]
    pub destination: Bytes,
    /// What it does about an entry that is there already.
    #[prost(int32, tag = "2")]
    pub mode: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Source {
    /// A release that did not record it stored the entry.
    Unknown = 0,
    Built = 1,
    Bundle = 2,
    Remote = 3,
}

/// Where an entry came from.
#[derive(Clone, PartialEq, Message)]
pub struct Origin {
    #[prost(enumeration = "Source", tag = "1")]
    pub source: i32,
    /// A hash that stands for the remote store.
    #[prost(bytes = "bytes", tag = "2")]
    pub store: Bytes,
    /// The public key that signed its record, if any.
    #[prost(bytes = "bytes", tag = "3")]
    pub signer: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Slots {
    #[prost(message, repeated, tag = "1")]
    pub slots: Vec<Slot>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Record {
    #[prost(message, required, tag = "1")]
    pub entry: Entry,
    /// The payload, when it is not in a file.
    #[prost(bytes = "bytes", tag = "2")]
    pub inline: Bytes,
    #[prost(message, required, tag = "3")]
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Totals {
    #[prost(uint64, tag = "1")]
    pub bytes: u64,
    #[prost(uint64, tag = "2")]
    pub entries: u64,
    /// The part of `bytes` whose payloads are in files. It leaves out what earlier releases stored.
    #[prost(uint64, tag = "3")]
    pub file_bytes: u64,
}

/// Why a key that was built has no entry.
#[derive(Clone, PartialEq, Message)]
pub struct Ghost {
    #[prost(string, tag = "1")]
    pub cause: String,
    #[prost(string, tag = "2")]
    pub detail: String,
}

/// One remembered miss or bypass.
#[derive(Clone, PartialEq, Message)]
pub struct Note {
    #[prost(uint64, tag = "1")]
    pub sequence: u64,
    #[prost(string, tag = "2")]
    pub namespace: String,
    #[prost(message, required, tag = "3")]
    pub explanation: Explanation,
}

/// A payload that an audit found to be wrong.
#[derive(Clone, PartialEq, Message)]
pub struct Ban {
    /// Without its dependencies and summaries.
    #[prost(message, required, tag = "1")]
    pub entry: Entry,
    /// Unset if the audit was on another node.
    #[prost(message, optional, tag = "2")]
    pub note: Option<Note>,
    /// The destination that has yet to learn of it, if any.
    #[prost(bytes = "bytes", tag = "4")]
    pub pending: Bytes,
}

/// When and how the index was last found damaged.
#[derive(Clone, PartialEq, Message)]
pub struct Damage {
    #[prost(uint64, tag = "1")]
    pub seconds: u64,
    #[prost(string, tag = "2")]
    pub how: String,
}

/// Counters and notes, as they are saved and loaded.
#[derive(Default)]
pub struct Statistics {
    pub counters: Vec<(Namespace, Counters)>,
    /// By place. A note takes over the place of an older one.
    pub notes: Vec<(u16, Note)>,
}

/// What builds of the same code for the same API have in common.
pub fn family(description: &Description) -> Digest {
    let mut hasher = Hasher::default();
    for field in &description.fields {
        if [field::BACKEND, field::INPUTS].contains(&field.name.as_str()) {
            hasher.piece(&field.digest);
        }
    }
    hasher.finish()
}

pub(super) const BANS: &[u8] = b"m";
pub(super) const CLOCK: &[u8] = b"t";
pub(super) const COUNTERS: &[u8] = b"c";
pub(super) const DAMAGE: &[u8] = b"d";
pub(super) const DAYS: &[u8] = b"y";
pub(super) const GHOSTS: &[u8] = b"g";
pub(super) const NOTES: &[u8] = b"x";
pub(super) const ORPHANS: &[u8] = b"o";
pub(super) const RECORDS: &[u8] = b"e";
pub(super) const TOTALS: &[u8] = b"n";

/// Whether a row of the statistics would be understood.
pub(super) fn is_sound(row: &[u8], value: &[u8]) -> bool {
    match &row[..1] {
        BANS => id_of(row).is_some() && Ban::decode(value).is_ok(),
        COUNTERS => namespace_of(row).is_some() && Counters::decode(value).is_ok(),
        DAYS => day_of(row).is_some() && Day::decode(value).is_ok(),
        NOTES => row.len() == 3 && Note::decode(value).is_ok(),
        _ => value.get(32..).is_some_and(|ghost| Ghost::decode(ghost).is_ok()),
    }
}

/// `table`, then the namespace behind its length, then `rest`.
pub(super) fn key(table: &[u8], namespace: &Namespace, rest: &[&[u8]]) -> Vec<u8> {
    let name = namespace.as_str().as_bytes();
    let mut key = Vec::with_capacity(128);
    for piece in [table, &[name.len() as u8], name].iter().chain(rest) {
        key.extend_from_slice(piece);
    }
    key
}

/// The namespace of a key that has nothing after it.
pub(super) fn namespace_of(key: &[u8]) -> Option<Namespace> {
    Namespace::parse(str::from_utf8(key.get(2..)?).ok()?)
}

/// The entry that the end of a queue's or a family's key names.
pub(super) fn entry_of(namespace: &Namespace, key: &[u8]) -> Option<EntryId> {
    let (rest, variant) = key.split_last_chunk()?;
    Some(EntryId {
        namespace: namespace.clone(),
        key: Key(Digest(*rest.last_chunk()?)),
        variant: Variant(Digest(*variant)),
    })
}

/// The entry of a key that has nothing between its namespace and that.
pub(super) fn id_of(key: &[u8]) -> Option<EntryId> {
    entry_of(&namespace_of(key.split_last_chunk::<64>()?.0)?, key)
}

pub(super) fn slots(namespace: &Namespace, key_start: &[u8]) -> Vec<u8> {
    key(b"k", namespace, &[key_start])
}

pub(super) fn record(id: &EntryId) -> Vec<u8> {
    key(RECORDS, &id.namespace, &[&id.key.0.0, &id.variant.0.0])
}

pub(super) fn queue(namespace: &Namespace, class: u32) -> Vec<u8> {
    key(b"q", namespace, &[&[class as u8]])
}

pub(super) fn queued(id: &EntryId, slot: &Slot) -> Vec<u8> {
    let queue = queue(&id.namespace, slot.class);
    [&queue[..], &slot.used.to_be_bytes(), &id.key.0.0, &id.variant.0.0].concat()
}

pub(super) fn relatives(namespace: &Namespace, family: &[u8]) -> Vec<u8> {
    key(b"f", namespace, &[family])
}

/// Sorts the newest first.
pub(super) fn relative(id: &EntryId, slot: &Slot) -> Vec<u8> {
    let family = relatives(&id.namespace, &slot.family);
    [&family[..], &(!slot.born).to_be_bytes(), &id.key.0.0, &id.variant.0.0].concat()
}

pub(super) fn references(blob: &[u8]) -> Vec<u8> {
    [b"r", blob].concat()
}

pub(super) fn reference(id: &EntryId, slot: &Slot) -> Vec<u8> {
    key(&references(&slot.blob), &id.namespace, &[&id.key.0.0, &id.variant.0.0])
}

pub(super) fn uploads(destination: &[u8]) -> Vec<u8> {
    [b"p", destination].concat()
}

pub(super) fn upload(id: &EntryId, upload: &Upload) -> Vec<u8> {
    key(&uploads(&upload.destination), &id.namespace, &[&id.key.0.0, &id.variant.0.0])
}

pub(super) fn orphan(blob: &[u8]) -> Vec<u8> {
    [ORPHANS, blob].concat()
}

/// A ghost's row, and the tag that its value starts with. Ghosts share 65,536 rows, so they need
/// no eviction of their own.
pub(super) fn ghost(namespace: &Namespace, key: Key) -> ([u8; 3], [u8; 32]) {
    let tag = Hasher::default().piece(namespace.as_str()).piece(key.0.0).finish().0;
    ([GHOSTS[0], tag[0], tag[1]], tag)
}

/// One namespace's use on one day.
#[derive(Clone, PartialEq, Message)]
pub struct Day {
    #[prost(message, repeated, tag = "1")]
    pub cells: Vec<Cell>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Cell {
    #[prost(string, tag = "1")]
    pub program: String,
    #[prost(string, tag = "2")]
    pub backend: String,
    #[prost(sint64, tag = "3")]
    pub hits: i64,
    #[prost(sint64, tag = "4")]
    pub misses: i64,
    #[prost(sint64, tag = "5")]
    pub bypasses: i64,
    #[prost(sint64, tag = "6")]
    pub saved_micros: i64,
}

/// Days count from 1970.
pub(super) fn day_start(day: u32) -> Vec<u8> {
    [DAYS, &day.to_be_bytes()].concat()
}

pub(super) fn day_of(row: &[u8]) -> Option<(u32, Namespace)> {
    let day = u32::from_be_bytes(*row.get(1..)?.first_chunk()?);
    Some((day, namespace_of(&row[4..])?))
}
