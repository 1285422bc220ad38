//! What a device binary holds: its target, its kernels and its members.

mod amd;
pub(crate) mod bitcode;
mod code;
mod intel;
mod nvidia;
mod spirv;

use object::elf::EM_X86_64;
use object::read::archive::ArchiveFile;

use self::code::{Code, text};
use crate::budget::Budget;
use crate::compression::Compression;
use crate::elf::Elf;
use crate::error::{Error, Result};
use crate::fatbin::{self, Kind};
use crate::format::Format;

/// Containers within containers.
pub(crate) const MAX_DEPTH: u8 = 4;

/// A description of a device binary.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Binary {
    /// `None` only for a member or a SYCL image.
    pub format: Option<Format>,
    /// In bytes, after decompression.
    pub size: u64,
    /// What it was compiled for, in the vendor's words: `sm_90a`, `gfx90a`, `tgllp`, `12.55.8`.
    pub target: Option<String>,
    /// Sorted. Those of an archive or a fat binary are in its members.
    pub kernels: Vec<String>,
    pub members: Vec<Member>,
}

/// A member of an archive or a fat binary.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Member {
    /// In an archive, the pointer size and the device, such as `64.12.0.0`. In a fat binary, the
    /// code as `nvcc` names it: `sm_90`, `compute_90` or `lto_90`.
    pub name: String,
    pub compression: Option<Compression>,
    #[serde(flatten)]
    pub binary: Binary,
}

impl Binary {
    /// Describes a binary in any [`Format`].
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Format::identify(bytes).ok_or(Error::UnknownFormat)?;
        Self::parse_within(bytes, &Budget::for_input(bytes), 0)
    }

    pub(crate) fn parse_within(bytes: &[u8], budget: &Budget, depth: u8) -> Result<Self> {
        if depth > MAX_DEPTH {
            return Err(Error::Limit("containers are nested more than 4 deep"));
        }
        let format = Format::identify(bytes);
        let elf = || Elf::parse(bytes, budget);
        let Code { target, mut kernels } = match format {
            Some(Format::Spirv) => spirv::read(bytes)?,
            Some(Format::LlvmBitcode) => bitcode::read(bytes, budget)?,
            Some(Format::Zebin) => intel::read_zebin(&elf()?),
            Some(Format::OpenClExecutable) => read_executable(&elf()?, budget, depth)?,
            Some(Format::Cubin) => nvidia::read_cubin(&elf()?, budget)?,
            Some(Format::Ptx) => nvidia::read_ptx(bytes),
            Some(Format::AmdGpu) => amd::read(&elf()?, budget)?,
            Some(Format::Archive | Format::Fatbin | Format::Pocl) | None => Code::default(),
        };
        let members = match format {
            Some(Format::Archive) => archive_members(bytes, budget, depth + 1)?,
            Some(Format::Fatbin) => fatbin_members(bytes, budget, depth + 1)?,
            _ => Vec::new(),
        };
        kernels.sort_unstable();
        Ok(Self { format, size: bytes.len() as u64, target, kernels, members })
    }
}

/// One of Intel's CPU runtime holds its kernels as another binary.
fn read_executable(elf: &Elf<'_>, budget: &Budget, depth: u8) -> Result<Code> {
    if elf.machine != EM_X86_64 {
        return intel::read_executable(elf);
    }
    let ir = Binary::parse_within(elf.section(".ocl.ir").unwrap_or(&[]), budget, depth + 1)?;
    Ok(Code { target: Some("x86_64".into()), kernels: ir.kernels })
}

fn archive_members(bytes: &[u8], budget: &Budget, depth: u8) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    for member in ArchiveFile::parse(bytes)?.members() {
        let member = member?;
        budget.read(member.name().len())?;
        let data = member.data(bytes)?;
        // ocloc aligns each real member with one of these.
        if !member.name().starts_with(b"pad_") {
            let binary = Binary::parse_within(data, budget, depth)?;
            members.push(Member { name: text(member.name()), compression: None, binary });
        }
    }
    Ok(members)
}

fn fatbin_members(bytes: &[u8], budget: &Budget, depth: u8) -> Result<Vec<Member>> {
    let members = fatbin::members(bytes)?.into_iter().map(|member| {
        let read = || Binary::parse_within(&member.contents_within(budget)?, budget, depth);
        let opaque = || Binary { size: member.payload.len() as u64, ..Binary::default() };
        let (prefix, binary) = match member.kind {
            Kind::Ptx => ("compute".into(), read()?),
            Kind::Cubin => ("sm".into(), read()?),
            Kind::LtoIr => ("lto".into(), opaque()),
            Kind::Other(number) => (format!("kind{number}"), opaque()),
        };
        let name = format!("{prefix}_{}", member.architecture);
        Ok(Member { name, compression: member.compression, binary })
    });
    members.collect()
}
