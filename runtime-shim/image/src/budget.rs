//! Bounds the work on one input. Tables can name the same bytes again and again, and compressed
//! data can claim any size, so a small file could otherwise cost any amount.

use std::cell::Cell;

use crate::error::{Error, Result};

const READS_PER_BYTE: u64 = 8;
const FREE_READS: u64 = 1 << 20;
const EXPANSION_PER_BYTE: u64 = 256;
const FREE_EXPANSION: u64 = 16 << 20;
const MAX_EXPANDED: u64 = 1 << 30;

pub(crate) struct Budget {
    reads: Cell<u64>,
    expansion: Cell<u64>,
}

impl Budget {
    pub fn for_input(bytes: &[u8]) -> Self {
        let size = bytes.len() as u64;
        Self {
            reads: Cell::new(FREE_READS + READS_PER_BYTE * size),
            expansion: Cell::new(FREE_EXPANSION + EXPANSION_PER_BYTE * size),
        }
    }

    /// For structures in the process's own memory, which have no length.
    pub fn unlimited() -> Self {
        Self { reads: Cell::new(u64::MAX), expansion: Cell::new(u64::MAX) }
    }

    /// Accounts for `size` bytes that were reached through an offset or a pointer.
    pub fn read(&self, size: usize) -> Result<()> {
        take(&self.reads, size as u64, "its tables name more than 8 times the bytes that it has")
    }

    /// Accounts for a decompression to `size` bytes, before it is done.
    pub fn expand(&self, size: u64) -> Result<usize> {
        if size > MAX_EXPANDED {
            return Err(Error::Limit("a compressed part expands to more than 1 GiB"));
        }
        take(&self.expansion, size, "it expands to more than 256 times its size")?;
        self.reads.set(self.reads.get().saturating_add(size));
        Ok(size as usize)
    }

    /// The start of `bytes`, up to a NUL.
    pub fn c_string<'a>(&self, bytes: &'a [u8], what: &'static str) -> Result<&'a str> {
        let text = std::ffi::CStr::from_bytes_until_nul(bytes).or(Err(Error::Truncated(what)))?;
        self.read(text.count_bytes())?;
        text.to_str().or(Err(Error::Damaged(what)))
    }
}

fn take(account: &Cell<u64>, amount: u64, limit: &'static str) -> Result<()> {
    account.set(account.get().checked_sub(amount).ok_or(Error::Limit(limit))?);
    Ok(())
}
