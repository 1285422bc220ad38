//! Checks messages against the contract's limits, wherever they come from.

use prost::Message;

use crate::{
    Digest, Invalid, Key,
    limits::{MAX_ENTRY, MAX_FIELDS, MAX_LABEL, MAX_NAME, MAX_PAYLOAD, MAX_TEXT},
    v1::{Bypass, Description, Entry, Kind},
};

impl Description {
    /// The key of a well-formed description.
    pub fn validate(&self) -> Result<Key, Invalid> {
        if self.fields.is_empty() {
            return Err(Invalid::Missing("the description"));
        }
        for (index, field) in self.fields.iter().enumerate() {
            if index == MAX_FIELDS || self.fields[..index].iter().any(|f| f.name == field.name) {
                return Err(Invalid::Fields);
            }
            if field.name.is_empty() {
                return Err(Invalid::Missing("a field's name"));
            }
            Invalid::unless_within("a field's name", field.name.len(), MAX_NAME)?;
            Invalid::unless_within("a field's summary", field.summary.len(), MAX_TEXT)?;
            Digest::try_from(&field.digest[..])?;
        }
        Ok(self.key())
    }
}

impl Entry {
    /// Whether `other` has this payload, or is this build with more parts or fewer. With PoCL, an
    /// entry gains parts after it was stored.
    pub fn has_the_code_of(&self, other: &Self) -> bool {
        let same_build = self.build_micros > 0
            && (self.build_micros, self.parts.first()) == (other.build_micros, other.parts.first());
        self.digest == other.digest || (same_build && self.parts.len() != other.parts.len())
    }

    /// The key and the payload's digest of a well-formed entry.
    pub fn validate(&self) -> Result<(Key, Digest), Invalid> {
        Invalid::unless_within("the entry's header", self.encoded_len(), MAX_ENTRY)?;
        Invalid::unless_within("the format's name", self.format.len(), MAX_NAME)?;
        Invalid::unless_within("the program's name", self.program.len(), MAX_LABEL)?;
        Kind::try_from(self.kind).map_err(|_| Invalid::Kind(self.kind))?;
        if self.parts.first().is_none_or(|binary| binary.size == 0) {
            return Err(Invalid::Missing("the binary"));
        }
        let size = self.size();
        if size > MAX_PAYLOAD {
            return Err(Invalid::TooLarge { what: "the payload", size, limit: MAX_PAYLOAD });
        }
        let description = self.description.as_ref().ok_or(Invalid::Missing("the description"))?;
        Ok((description.validate()?, Digest::try_from(&self.digest[..])?))
    }
}

impl Bypass {
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.reason.is_empty() {
            return Err(Invalid::Missing("the bypass reason"));
        }
        Invalid::unless_within("the bypass reason", self.reason.len(), MAX_NAME)?;
        if !self.reason.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
            return Err(Invalid::Reason);
        }
        Invalid::unless_within("the bypass detail", self.detail.len(), MAX_TEXT)
    }
}
