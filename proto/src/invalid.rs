use crate::limits::MAX_FIELDS;

/// How a message breaks the contract.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Invalid {
    #[error("a digest must be 32 bytes")]
    Digest,
    #[error("{0} is missing or empty")]
    Missing(&'static str),
    #[error("{what} is {size} bytes; the limit is {limit}")]
    TooLarge { what: &'static str, size: u64, limit: u64 },
    #[error("a description has at most {MAX_FIELDS} fields, with distinct names")]
    Fields,
    #[error("a bypass reason holds only a-z, 0-9 and \"-\"")]
    Reason,
    #[error("unknown kind of entry: {0}")]
    Kind(i32),
}

impl Invalid {
    /// Refuses a `size` past `limit`.
    pub fn unless_within(what: &'static str, size: usize, limit: usize) -> Result<(), Self> {
        if size > limit {
            return Err(Self::TooLarge { what, size: size as u64, limit: limit as u64 });
        }
        Ok(())
    }
}
