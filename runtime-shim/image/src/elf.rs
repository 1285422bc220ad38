//! One view of ELF files of either class and byte order.

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, SectionHeader, Sym};
use object::{Endianness, FileKind};

use crate::budget::Budget;
use crate::error::{Error, Result};

pub(crate) struct Elf<'a> {
    pub is_64: bool,
    pub endian: Endianness,
    pub file_type: elf::FileType,
    pub machine: elf::Machine,
    pub abi_version: u8,
    pub flags: u32,
    pub sections: Vec<Section<'a>>,
}

pub(crate) struct Section<'a> {
    pub name: &'a str,
    pub kind: elf::SectionType,
    pub flags: elf::SectionFlags,
    pub address: u64,
    pub size: u64,
    pub link: usize,
    pub info: usize,
    pub data: &'a [u8],
}

pub(crate) struct Symbol<'a> {
    pub name: &'a str,
    pub kind: elf::SymbolType,
    pub other: u8,
    pub defined: bool,
    pub section: usize,
    pub value: u64,
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8], budget: &Budget) -> Result<Self> {
        match FileKind::parse(bytes)? {
            FileKind::Elf32 => Self::parse_as::<FileHeader32<Endianness>>(bytes, budget),
            _ => Self::parse_as::<FileHeader64<Endianness>>(bytes, budget),
        }
    }

    fn parse_as<Header: FileHeader<Endian = Endianness>>(
        bytes: &'a [u8],
        budget: &Budget,
    ) -> Result<Self> {
        let header = header::<Header>(bytes)?;
        let endian = header.endian()?;
        let headers = header.section_headers(endian, bytes)?;
        let names = match headers {
            [] => &[],
            _ => headers
                .get(header.section_strings_index(endian, bytes)?.0)
                .ok_or(Error::Truncated("the table of section names"))?
                .data(endian, bytes)?,
        };
        let sections = headers.iter().map(|section| {
            let kind = section.sh_type(endian);
            let name = string_at(names, section.sh_name(endian), budget)?;
            // Sections of NVIDIA's own types can have a size and no bytes, as NOBITS has.
            let data = match section.data(endian, bytes) {
                Err(_) if (elf::SHT_LOPROC..=elf::SHT_HIPROC).contains(&kind.0) => &[],
                data => data?,
            };
            Ok(Section {
                name,
                kind,
                flags: section.sh_flags(endian),
                address: section.sh_addr(endian).into(),
                size: section.sh_size(endian).into(),
                link: section.sh_link(endian) as usize,
                info: section.sh_info(endian) as usize,
                data,
            })
        });
        Ok(Self {
            is_64: header.is_type_64(),
            endian,
            file_type: header.e_type(endian),
            machine: header.e_machine(endian),
            abi_version: header.e_ident().abi_version,
            flags: header.e_flags(endian).0,
            sections: sections.collect::<Result<_>>()?,
        })
    }

    /// The bytes of the first section of this name.
    pub fn section(&self, name: &str) -> Option<&'a [u8]> {
        self.sections.iter().find(|section| section.name == name).map(|section| section.data)
    }

    /// The full symbol table, or the dynamic one of a stripped file.
    pub fn symbols(&self, budget: &Budget) -> Result<Vec<Symbol<'a>>> {
        let of_kind = |kind| self.sections.iter().find(|section| section.kind == kind);
        match of_kind(elf::SHT_SYMTAB).or_else(|| of_kind(elf::SHT_DYNSYM)) {
            None => Ok(Vec::new()),
            Some(table) if self.is_64 => self.symbols_as::<elf::Sym64<Endianness>>(table, budget),
            Some(table) => self.symbols_as::<elf::Sym32<Endianness>>(table, budget),
        }
    }

    fn symbols_as<Entry: Sym<Endian = Endianness>>(
        &self,
        table: &Section<'a>,
        budget: &Budget,
    ) -> Result<Vec<Symbol<'a>>> {
        let names = self.sections.get(table.link).ok_or(Error::Damaged("the symbol table"))?.data;
        let symbols = table.entries::<Entry>()?.iter().map(|symbol| {
            Ok(Symbol {
                name: string_at(names, symbol.st_name(self.endian), budget)?,
                kind: symbol.st_type(),
                other: symbol.st_other().0,
                defined: !symbol.is_undefined(self.endian),
                section: symbol.st_shndx(self.endian).0.into(),
                value: symbol.st_value(self.endian).into(),
            })
        });
        symbols.collect()
    }

    /// The type and the description of each note in a section, up to the first unsound one. Intel's
    /// compiler leaves a few stray bytes after the last.
    pub fn notes(&self, section: &str) -> impl Iterator<Item = (u32, &'a [u8])> {
        let endian = self.endian;
        // A note's header is the same in both classes.
        NoteIterator::<FileHeader32<Endianness>>::new(
            endian,
            4,
            self.section(section).unwrap_or(&[]),
        )
        .into_iter()
        .flat_map(|notes| notes.map_while(|note| note.ok()))
        .map(move |note| (note.n_type(endian).0, note.desc()))
    }
}

impl<'a> Section<'a> {
    pub fn entries<Entry: object::Pod>(&self) -> Result<&'a [Entry]> {
        object::pod::slice_from_all_bytes(self.data).or(Err(Error::Damaged("an ELF table")))
    }
}

/// Unlike `FileHeader::parse`, accepts the ELF version 0 that Intel's CPU runtime writes.
pub(crate) fn header<Header: FileHeader>(bytes: &[u8]) -> Result<&Header> {
    let header = object::pod::from_bytes(bytes).or(Err(Error::Truncated("the ELF header")))?;
    Ok(header.0)
}

fn string_at<'a>(table: &'a [u8], offset: u32, budget: &Budget) -> Result<&'a str> {
    budget.c_string(table.get(offset as usize..).unwrap_or(&[]), "a name in the ELF file")
}
