//! ZEBIN, and Intel's older GPU format.

use object::Endian;

use super::code::{Code, text};
use crate::elf::Elf;
use crate::error::{Error, Result};
use crate::reader::Reader;

const NOTE_PRODUCT_FAMILY: u32 = 1;
const NOTE_CORE_FAMILY: u32 = 2;
const NOTE_IP_VERSION: u32 = 6;

/// The compiler keeps functions and variables that belong to no kernel in a kernel of this name.
const PLACEHOLDER_KERNEL: &str = "Intel_Symbol_Table_Void_Program";

pub(super) fn read_zebin(elf: &Elf<'_>) -> Code {
    let note = |wanted| {
        let (_, value) = elf.notes(".note.intelgt.compat").find(|(kind, _)| *kind == wanted)?;
        Some(elf.endian.read_u32(*value.first_chunk()?)).filter(|n| *n != 0)
    };
    let target = (note(NOTE_IP_VERSION).map(ip_version))
        .or_else(|| note(NOTE_PRODUCT_FAMILY).map(product_name))
        .or_else(|| note(NOTE_CORE_FAMILY).map(core_name));
    let kernels = elf.sections.iter().filter_map(|section| section.name.strip_prefix(".text."));
    let kernels = kernels.filter(|name| *name != PLACEHOLDER_KERNEL).map(str::to_owned).collect();
    Code { target, kernels }
}

pub(super) fn read_executable(elf: &Elf<'_>) -> Result<Code> {
    elf.section("Intel(R) OpenCL Device Binary").map_or(Ok(Code::default()), read_patch_tokens)
}

fn read_patch_tokens(bytes: &[u8]) -> Result<Code> {
    const WHAT: &str = "the Intel GPU program";
    let mut program = Reader::new(bytes, WHAT);
    if program.take(4)? != b"CTNI" {
        return Err(Error::Damaged(WHAT));
    }
    let (_version, core, _pointer_size) = (program.u32()?, program.u32()?, program.u32()?);
    let (count, _stepping, tokens_size) = (program.u32()?, program.u32()?, program.u32()?);
    program.take(tokens_size)?;
    let mut kernels = Vec::new();
    for _ in 0..count {
        let (_checksum, _hash, name_size) = (program.u32()?, program.u64()?, program.u32()?);
        // The sizes of its tokens and of four heaps.
        let body_size: Result<u64> = (0..5).map(|_| program.u32().map(u64::from)).sum();
        let _unpadded_size = program.u32()?;
        kernels.push(text(program.take(name_size)?));
        program.take(body_size?)?;
    }
    kernels.retain(|name| name != PLACEHOLDER_KERNEL);
    Ok(Code { target: Some(core_name(core)), kernels })
}

/// Architecture, release and revision, as `ocloc -device` takes them.
fn ip_version(packed: u32) -> String {
    format!("{}.{}.{}", packed >> 22, packed >> 14 & 0xFF, packed & 0x3F)
}

fn product_name(family: u32) -> String {
    let name = match family {
        16 => "bdw",
        18 => "skl",
        19 => "kbl",
        20 => "cfl",
        22 => "bxt",
        23 => "glk",
        26 => "icllp",
        27 => "lkf",
        28 => "ehl",
        29 => "tgllp",
        30 => "rkl",
        31 => "adl-s",
        32 => "adl-p",
        33 => "adl-n",
        1210 => "dg1",
        1250 => "xe-hp-sdv",
        1270 => "dg2",
        1271 => "pvc",
        _ => return format!("product family {family}"),
    };
    name.into()
}

fn core_name(family: u32) -> String {
    let name = match family {
        11 => "gen8",
        12 => "gen9",
        15 => "gen11",
        18 => "gen12lp",
        0xC05 => "xe-hp",
        0xC07 => "xe-hpg",
        0xC08 => "xe-hpc",
        _ => return format!("core family {family}"),
    };
    name.into()
}
