//! Finds the images of an executable or a shared library without loading it.
//!
//! No symbol leads to the descriptors of a stripped file. An image's structure is known instead by
//! its first bytes together with its pointer into one of the sections that hold the binaries.

use object::Endianness;
use object::elf::{self, Dyn64, Rela64, Sym64};
use object::read::elf::{Dyn, Rela, Sym};

use super::descriptor::{KIND_SYCL, Memory, Structures, VERSIONS, binary_field};
use super::image::{BUNDLE, Image};
use crate::budget::Budget;
use crate::elf::{Elf, Section};
use crate::error::{Error, Result};

/// The images of an executable or a shared library, in the order in which it registers them.
pub fn images_in_file(bytes: &[u8]) -> Result<Vec<Image<'_>>> {
    images_within(bytes, &Budget::for_input(bytes))
}

/// The folders in the file's `RPATH` and `RUNPATH`, as they are written.
pub fn library_folders(bytes: &[u8]) -> Result<Vec<&str>> {
    const WHAT: &str = "the library search path";
    let budget = Budget::for_input(bytes);
    let elf = Elf::parse(bytes, &budget)?;
    let Some(table) = elf.sections.iter().find(|section| section.kind == elf::SHT_DYNAMIC) else {
        return Ok(Vec::new());
    };
    let strings = elf.sections.get(table.link).ok_or(Error::Damaged(WHAT))?.data;
    let mut folders = Vec::new();
    for entry in table.entries::<Dyn64<Endianness>>()? {
        if matches!(entry.d_tag(elf.endian), elf::DT_RPATH | elf::DT_RUNPATH) {
            let list = strings.get(entry.d_val(elf.endian) as usize..).unwrap_or(&[]);
            folders.extend(budget.c_string(list, WHAT)?.split(':'));
        }
    }
    Ok(folders)
}

pub(crate) fn images_within<'a>(bytes: &'a [u8], budget: &Budget) -> Result<Vec<Image<'a>>> {
    if !bytes.starts_with(&elf::ELFMAG) {
        return Err(Error::UnknownFormat);
    }
    let elf = Elf::parse(bytes, budget)?;
    if !(elf.is_64 && elf.endian == Endianness::Little && elf.sections.iter().any(holds_binaries)) {
        return Err(Error::NoImages);
    }
    if elf.file_type == elf::ET_REL {
        return Err(Error::NotLinked);
    }
    let file = Loaded::new(&elf, budget)?;
    let structures = Structures { memory: &file, budget };
    let mut addresses = Vec::new();
    for section in file.sections.iter().filter(|section| holds_data(section)) {
        budget.read(section.data.len())?;
        addresses.extend(file.image_structures(section));
    }
    addresses.sort_unstable();

    // A linker may drop this list of the images' addresses and sizes.
    let listed = elf.section(".tgtimg").unwrap_or(&[]).as_chunks::<8>().0.len() / 2;
    match addresses.len() {
        found if found < listed && !has_openmp_images(&elf) => {
            Err(Error::MissingImages { found, listed })
        }
        0 => Err(Error::NoImages),
        _ => addresses.into_iter().map(|address| structures.image(address)).collect(),
    }
}

fn holds_binaries(section: &Section<'_>) -> bool {
    section.name.strip_prefix(BUNDLE).is_some_and(|kind| kind.starts_with("sycl"))
}

fn holds_data(section: &Section<'_>) -> bool {
    section.kind == elf::SHT_PROGBITS
        && !section.flags.contains(elf::SHF_EXECINSTR)
        && !holds_binaries(section)
}

/// These are in `.tgtimg` too.
fn has_openmp_images(elf: &Elf<'_>) -> bool {
    elf.sections.iter().any(|section| section.name.starts_with(BUNDLE) && !holds_binaries(section))
}

/// A file as it would be in memory if it were loaded at the addresses that it names.
struct Loaded<'e, 'a> {
    /// By address.
    sections: Vec<&'e Section<'a>>,
    /// By address: where the loader would write a pointer, and which.
    relocations: Vec<(u64, u64)>,
}

impl<'e, 'a> Loaded<'e, 'a> {
    fn new(elf: &'e Elf<'a>, budget: &Budget) -> Result<Self> {
        let mut sections: Vec<_> = (elf.sections.iter())
            .filter(|section| section.flags.contains(elf::SHF_ALLOC) && !section.data.is_empty())
            .filter(|section| section.address.checked_add(section.data.len() as u64).is_some())
            .collect();
        sections.sort_by_key(|section| section.address);
        let mut relocations = Vec::new();
        // Packed relocations need no reading: their addends are in place.
        for table in sections.iter().filter(|section| section.kind == elf::SHT_RELA) {
            budget.read(table.data.len())?;
            let symbols = elf.sections.get(table.link).map_or(Ok(&[][..]), Section::entries)?;
            let entries = table.entries::<Rela64<Endianness>>()?.iter();
            relocations.extend(entries.filter_map(|entry| relocate(elf, entry, symbols)));
        }
        relocations.sort_by_key(|(address, _)| *address);
        Ok(Self { sections, relocations })
    }

    fn section_at(&self, address: u64) -> Option<(&Section<'a>, &'a [u8])> {
        let after = self.sections.partition_point(|section| section.address <= address);
        let section = self.sections[..after].last()?;
        let rest = section.data.get((address - section.address) as usize..)?;
        (!rest.is_empty()).then_some((section, rest))
    }

    fn image_structures(&self, section: &Section<'a>) -> Vec<u64> {
        let mut found = Vec::new();
        for version in VERSIONS {
            let [low, high] = version.to_le_bytes();
            for offset in memchr::memmem::find_iter(section.data, &[low, high, KIND_SYCL]) {
                let address = section.address + offset as u64;
                if address.is_multiple_of(8) && self.is_image(address, version).unwrap_or(false) {
                    found.push(address);
                }
            }
        }
        found
    }

    /// Whether the fields at `address` bound a binary and name a target.
    fn is_image(&self, address: u64, version: u16) -> Option<bool> {
        let field = |offset| self.pointer(address.checked_add(offset)?);
        let (start, end) = (field(binary_field(version))?, field(binary_field(version) + 8)?);
        let (section, rest) = self.section_at(start)?;
        let target = self.string(field(8)?)?;
        Some(
            holds_binaries(section)
                && end.checked_sub(start)? <= rest.len() as u64
                && target.first().is_some_and(u8::is_ascii_lowercase),
        )
    }
}

fn relocate(
    elf: &Elf<'_>,
    entry: &Rela64<Endianness>,
    symbols: &[Sym64<Endianness>],
) -> Option<(u64, u64)> {
    let endian = elf.endian;
    let base = match (elf.machine, entry.r_type(endian, false)) {
        (elf::EM_X86_64, elf::R_X86_64_RELATIVE) | (elf::EM_AARCH64, elf::R_AARCH64_RELATIVE) => 0,
        (elf::EM_X86_64, elf::R_X86_64_64) | (elf::EM_AARCH64, elf::R_AARCH64_ABS64) => {
            symbols.get(entry.r_sym(endian, false) as usize)?.st_value(endian)
        }
        _ => return None,
    };
    Some((entry.r_offset(endian), base.wrapping_add_signed(entry.r_addend(endian))))
}

impl<'a> Memory<'a> for Loaded<'_, 'a> {
    fn bytes(&self, address: u64, size: usize) -> Option<&'a [u8]> {
        self.string(address)?.get(..size)
    }

    fn string(&self, address: u64) -> Option<&'a [u8]> {
        self.section_at(address).map(|(_, rest)| rest)
    }

    fn pointer(&self, address: u64) -> Option<u64> {
        match self.relocations.binary_search_by_key(&address, |(address, _)| *address) {
            Ok(index) => Some(self.relocations[index].1),
            Err(_) => self.string(address)?.first_chunk().copied().map(u64::from_le_bytes),
        }
    }
}
