//! Machine code in an ELF file: what is loaded, how it is relocated, and how a driver launches it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use memchr::memmem;
use object::Endianness;
use object::elf::{self, SHF_ALLOC};

use super::pieces::{Pieces, steady};
use crate::budget::Budget;
use crate::elf::{Elf, Section};
use crate::error::{Error, Result};

/// The starts of the names of sections that are not loaded, and describe kernels.
const LAUNCH_TABLES: [&str; 2] = [".nv.info", ".ze_info"];

/// What a linker derives from the symbols, or says of itself.
const RESTATING: [elf::SectionType; 6] = [
    elf::SHT_NOTE,
    elf::SHT_STRTAB,
    elf::SHT_DYNSYM,
    elf::SHT_HASH,
    elf::SHT_GNU_HASH,
    elf::SHT_DYNAMIC,
];

fn counts(section: &Section<'_>) -> bool {
    let is_loaded = section.flags.0 & SHF_ALLOC.0 != 0 && !RESTATING.contains(&section.kind);
    is_loaded || LAUNCH_TABLES.iter().any(|start| section.name.starts_with(start))
}

pub(super) fn pieces(elf: &Elf<'_>, budget: &Budget) -> Result<Pieces> {
    if !elf.is_64 || elf.endian != Endianness::Little {
        return Err(Error::UnknownFormat);
    }
    let hash =
        |name: &str| BuildHasherDefault::<DefaultHasher>::new().hash_one(steady(name.as_bytes()));
    let sections: Vec<_> =
        elf.sections.iter().map(|it| counts(it).then(|| hash(it.name))).collect();
    let symbols = elf.symbols(budget)?;
    // A symbol's index depends on debug information and on the names of files.
    let places = symbols
        .iter()
        .map(|it| (sections.get(it.section).copied().flatten(), hash(it.name), it.value));
    let mut places: Vec<_> = places.collect();

    let mut pieces = Pieces::default();
    pieces.add("the target", (elf.machine.0, elf.flags));
    for section in &elf.sections {
        budget.read(section.data.len())?;
        let name = String::from_utf8_lossy(&steady(section.name.as_bytes())).into_owned();
        let is_relocated = sections.get(section.info).is_some_and(Option::is_some);
        let size = match section.kind {
            _ if counts(section) => {
                pieces.add(&name, (section.size, section.data));
                continue;
            }
            elf::SHT_REL if is_relocated => 2,
            elf::SHT_RELA if is_relocated => 3,
            _ => continue,
        };
        let entries = section.data.as_chunks::<8>().0.chunks_exact(size).map(|entry| {
            let info = u64::from_le_bytes(entry[1]);
            (entry[0], info as u32, places.get((info >> 32) as usize), entry.get(2))
        });
        pieces.add(&name, entries.collect::<Vec<_>>());
    }
    places.retain(|place| place.0.is_some());
    places.sort_unstable();
    pieces.add("the symbols", places);

    let strings = || elf.sections.iter().filter(|it| counts(it) && it.name.contains("rodata"));
    let is_quoted = |text: &[u8]| strings().any(|it| memmem::find(it.data, text).is_some());
    let file = symbols.iter().find(|symbol| symbol.kind == elf::STT_FILE).map(|it| it.name);
    pieces.quoted_source =
        file.map(|name| [name.as_bytes(), b"\0"].concat()).filter(|it| is_quoted(it));
    // hipRTC's random id may be a digit shorter, which can move what follows it.
    if symbols.iter().any(|symbol| symbol.name.starts_with("__hip_cuid_")) {
        pieces.quoted_source = elf.section(".dynstr").map(|names| names.len().to_le_bytes().into());
    }
    // PoCL and hipRTC compile a temporary file, and their output does not say which.
    pieces.is_unsteady = is_quoted(b"/tempfile") || is_quoted(b"/comgr-");
    Ok(pieces)
}
