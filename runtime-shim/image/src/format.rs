//! Tells a device binary's format from its first bytes.

use std::fmt;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, FileKind};

const ET_OPENCL_EXECUTABLE: u16 = 0xFF04;
const ET_ZEBIN: u16 = 0xFF12;

/// How far into a text the `.version` directive of PTX is looked for.
const PTX_PREAMBLE: usize = 64 << 10;

/// The format of a device binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// A SPIR-V module, in either byte order.
    Spirv,
    /// An LLVM module.
    LlvmBitcode,
    /// The ELF format of Intel's GPU driver.
    Zebin,
    /// Intel's older GPU format, and the format of its CPU runtime.
    OpenClExecutable,
    /// An `ar` archive, which holds binaries for several devices.
    Archive,
    /// NVIDIA machine code.
    Cubin,
    /// An AMD code object.
    AmdGpu,
    /// A CUDA fat binary.
    Fatbin,
    /// NVIDIA's portable assembly.
    Ptx,
    /// PoCL's program binary.
    Pocl,
}

impl Format {
    /// The format of `bytes`, if it is one that we know.
    ///
    /// Reads only the magic number, an ELF file's section table, or the first 64 KiB of a text. It
    /// does not check that the rest is sound.
    pub fn identify(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0x03, 0x02, 0x23, 0x07, ..] | [0x07, 0x23, 0x02, 0x03, ..] => Some(Self::Spirv),
            [b'B', b'C', 0xC0, 0xDE, ..] => Some(Self::LlvmBitcode),
            [0x50, 0xED, 0x55, 0xBA, ..] => Some(Self::Fatbin),
            [0x7F, b'E', b'L', b'F', ..] => match FileKind::parse(bytes).ok()? {
                FileKind::Elf32 => identify_elf::<FileHeader32<Endianness>>(bytes),
                _ => identify_elf::<FileHeader64<Endianness>>(bytes),
            },
            _ if bytes.starts_with(b"!<arch>\n") => Some(Self::Archive),
            _ if bytes.starts_with(b"poclbin\0") => Some(Self::Pocl),
            _ => is_ptx(&bytes[..bytes.len().min(PTX_PREAMBLE)]).then_some(Self::Ptx),
        }
    }

    /// The name in reports and in cache entries.
    pub fn name(self) -> &'static str {
        match self {
            Self::Spirv => "spirv",
            Self::LlvmBitcode => "llvm-bitcode",
            Self::Zebin => "zebin",
            Self::OpenClExecutable => "opencl-executable",
            Self::Archive => "archive",
            Self::Cubin => "cubin",
            Self::AmdGpu => "amdgpu",
            Self::Fatbin => "fatbin",
            Self::Ptx => "ptx",
            Self::Pocl => "pocl",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl serde::Serialize for Format {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

fn identify_elf<Header: FileHeader>(bytes: &[u8]) -> Option<Format> {
    let header = crate::elf::header::<Header>(bytes).ok()?;
    let endian = header.endian().ok()?;
    match (header.e_type(endian).0, header.e_machine(endian)) {
        (ET_ZEBIN, _) => return Some(Format::Zebin),
        (ET_OPENCL_EXECUTABLE, _) => return Some(Format::OpenClExecutable),
        (_, elf::EM_CUDA) => return Some(Format::Cubin),
        (_, elf::EM_AMDGPU) => return Some(Format::AmdGpu),
        _ => {}
    }
    let sections = header.section_headers(endian, bytes).ok()?;
    let names = sections.get(header.section_strings_index(endian, bytes).ok()?.0)?;
    let names = names.data(endian, bytes).ok()?;
    sections
        .iter()
        .filter_map(|section| names.get(section.sh_name(endian) as usize..))
        .any(|name| name.starts_with(b".ze_info\0"))
        .then_some(Format::Zebin)
}

/// Only comments may precede the `.version` directive.
fn is_ptx(mut text: &[u8]) -> bool {
    loop {
        text = text.trim_ascii_start();
        let (body, end): (_, &[u8]) = match text {
            [b'/', b'/', body @ ..] => (body, b"\n"),
            [b'/', b'*', body @ ..] => (body, b"*/"),
            _ => break,
        };
        let Some(at) = memchr::memmem::find(body, end) else { return false };
        text = &body[at + end.len()..];
    }
    text.strip_prefix(b".version")
        .is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_whitespace))
}
