//! CUDA fat binaries: a header, then members that each have a header and a payload.
//!
//! NVIDIA does not publish the layout. It is tested against `nvcc`'s output.

use std::borrow::Cow;
use std::fmt;

use crate::budget::Budget;
use crate::compression::Compression;
use crate::error::{Error, Result};
use crate::reader::Reader;

/// How many bytes [`size`] reads.
pub const HEADER_SIZE: usize = 16;

const MAGIC: u32 = 0xBA55_ED50;
const MEMBER_HEADER_SIZE: u32 = 64;

/// Where a member's header leads to the offset and the size of its options.
const PTX_HEADER_AT: u32 = 20;

const FLAG_LZ4: u64 = 1 << 13;
const FLAG_ZSTD: u64 = 1 << 15;
const FLAG_ARCHITECTURE_SPECIFIC: u64 = 1 << 20;
const FLAG_FAMILY_SPECIFIC: u64 = 1 << 21;

/// What a member holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Ptx,
    Cubin,
    /// Input for link-time optimization, which only NVIDIA's tools can read.
    LtoIr,
    /// A kind that we do not know, by its number.
    Other(u16),
}

/// Which GPUs some code is for, as in `sm_90a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Architecture {
    /// The compute capability: ten times the major version, plus the minor.
    pub number: u32,
    pub scope: Scope,
}

/// The suffix of an [`Architecture`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// None.
    Portable,
    /// `f`: this and later GPUs of the same family.
    Family,
    /// `a`: exactly this compute capability.
    Exact,
}

impl fmt::Display for Architecture {
    /// The number and the suffix, without `sm_` or `compute_`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.scope {
            Scope::Portable => "",
            Scope::Family => "f",
            Scope::Exact => "a",
        };
        write!(f, "{}{suffix}", self.number)
    }
}

/// One member of a fat binary.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Member<'a> {
    pub kind: Kind,
    pub architecture: Architecture,
    /// The major and minor version of its format. For PTX, that of the `.version` directive.
    pub version: (u16, u16),
    pub compression: Option<Compression>,
    /// As it is stored.
    pub payload: &'a [u8],
    expanded_size: u64,
    header: &'a [u8],
}

impl<'a> Member<'a> {
    /// The payload, decompressed. NULs may follow the text of PTX.
    pub fn contents(&self) -> Result<Cow<'a, [u8]>> {
        self.contents_within(&Budget::for_input(self.payload))
    }

    /// For PTX, the options that `nvcc` left for whoever compiles it, such as `-g` or `-O1`.
    pub fn ptx_options(&self) -> Result<&'a [u8]> {
        const WHAT: &str = "the options of a fat binary's member";
        let from = |at: u32| Reader::new(self.header.get(at as usize..).unwrap_or(&[]), WHAT);
        let mut place = match from(PTX_HEADER_AT).u32()? {
            0 => return Ok(&[]),
            at => from(at),
        };
        from(place.u32()?).take(place.u32()?)
    }

    pub(crate) fn contents_within(&self, budget: &Budget) -> Result<Cow<'a, [u8]>> {
        match self.compression {
            None => Ok(self.payload.into()),
            Some(method) => Ok(method.expand(self.payload, self.expanded_size, budget)?.into()),
        }
    }
}

/// The size of the whole fat binary that starts with `header`.
pub fn size(header: &[u8; HEADER_SIZE]) -> Result<usize> {
    sizes(header).map(|(_, whole)| whole)
}

/// The members of the fat binary at the start of `bytes`. No payload is read.
pub fn members(bytes: &[u8]) -> Result<Vec<Member<'_>>> {
    let (header, whole) = sizes(bytes)?;
    let body = bytes.get(header..whole).ok_or(Error::Truncated("the fat binary"))?;
    let mut body = Reader::new(body, "a member of the fat binary");
    let mut members = Vec::new();
    while !body.is_empty() {
        members.push(read_member(&mut body)?);
    }
    Ok(members)
}

/// The sizes of the header and of the whole.
fn sizes(bytes: &[u8]) -> Result<(usize, usize)> {
    const WHAT: &str = "the fat binary's header";
    let mut header = Reader::new(bytes, WHAT);
    if header.u32()? != MAGIC {
        return Err(Error::UnknownFormat);
    }
    match header.u16()? {
        1 => {}
        version => return Err(Error::Version { what: "CUDA's fat binary", version }),
    }
    let header_size = usize::from(header.u16()?);
    // No slice is longer than isize::MAX, and callers make one from this size.
    isize::try_from(header.u64()?)
        .ok()
        .and_then(|body| body.checked_add_unsigned(header_size))
        .filter(|_| header_size >= HEADER_SIZE)
        .map(|whole| (header_size, whole.unsigned_abs()))
        .ok_or(Error::Damaged(WHAT))
}

fn read_member<'a>(body: &mut Reader<'a>) -> Result<Member<'a>> {
    const DAMAGED: Error = Error::Damaged("a member of the fat binary");
    let mut start = *body;
    let kind = match body.u16()? {
        1 => Kind::Ptx,
        2 => Kind::Cubin,
        8 => Kind::LtoIr,
        other => Kind::Other(other),
    };
    body.take(2)?;
    let (header_size, padded_size, compressed_size) = (body.u32()?, body.u64()?, body.u32()?);
    body.take(4)?;
    let (minor, major, number) = (body.u16()?, body.u16()?, body.u32()?);
    body.take(8)?;
    let flags = body.u64()?;
    body.take(8)?;
    let expanded_size = body.u64()?;
    body.take(header_size.checked_sub(MEMBER_HEADER_SIZE).ok_or(DAMAGED)?)?;
    let header = start.take(header_size)?;
    let padded = body.take(padded_size)?;

    let compression = [(FLAG_ZSTD, Compression::Zstd), (FLAG_LZ4, Compression::Lz4)]
        .into_iter()
        .find_map(|(flag, method)| (flags & flag != 0).then_some(method));
    let payload = match compression {
        Some(_) => padded.get(..compressed_size as usize).ok_or(DAMAGED)?,
        None => padded,
    };
    let scope = [(FLAG_ARCHITECTURE_SPECIFIC, Scope::Exact), (FLAG_FAMILY_SPECIFIC, Scope::Family)]
        .into_iter()
        .find_map(|(flag, scope)| (flags & flag != 0).then_some(scope))
        .unwrap_or(Scope::Portable);
    let architecture = Architecture { number, scope };
    Ok(Member {
        kind,
        architecture,
        version: (major, minor),
        compression,
        payload,
        expanded_size,
        header,
    })
}
