//! Decompression within a budget.

use std::fmt;

use crate::budget::Budget;
use crate::error::{Error, Result};

const DAMAGED: Error = Error::Damaged("compressed data");

/// How a fat binary's member or a SYCL image is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// One LZ4 block.
    Lz4,
    /// One zstd frame.
    Zstd,
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

impl Compression {
    pub(crate) fn expand(self, bytes: &[u8], size: u64, budget: &Budget) -> Result<Vec<u8>> {
        let size = budget.expand(size)?;
        let expanded = match self {
            Self::Lz4 => lz4_flex::block::decompress(bytes, size).or(Err(DAMAGED))?,
            Self::Zstd => zstd::bulk::decompress(bytes, size).or(Err(DAMAGED))?,
        };
        if expanded.len() == size { Ok(expanded) } else { Err(DAMAGED) }
    }
}

/// The size that a zstd frame says it expands to.
pub(crate) fn zstd_content_size(frame: &[u8]) -> Result<u64> {
    zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().ok_or(DAMAGED)
}
