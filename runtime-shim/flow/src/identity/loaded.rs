//! The ELF objects in this process, as they lie in memory.

use std::{
    ffi::{CStr, OsStr, c_char, c_int, c_void},
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::Path,
    slice,
};

use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use object::elf;

use crate::process::without_fork;

/// One object. The loader keeps it mapped while [`each`] shows it.
pub struct Object<'a>(&'a dl_phdr_info);

/// Shows each object to `visit`, in the order of loading. `visit` must not call the loader.
pub fn each(mut visit: impl FnMut(&Object<'_>)) {
    type Visit<'a> = &'a mut dyn FnMut(&Object<'_>);
    unsafe extern "C" fn show(object: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid object, and our own closure.
        unsafe { (*visit.cast::<Visit<'_>>())(&Object(&*object)) };
        0
    }
    let mut visit: Visit<'_> = &mut visit;
    // SAFETY: `show` expects this closure.
    without_fork(|| unsafe { libc::dl_iterate_phdr(Some(show), (&raw mut visit).cast()) });
}

/// A word that the loader fills with the address of another object's symbol.
pub(crate) struct Import<'a> {
    pub name: &'a CStr,
    pub version: Option<&'a CStr>,
    pub slot: usize,
    pub is_call: bool,
}

impl<'a> Object<'a> {
    /// As the loader has it. The program's own is empty.
    pub fn path(&self) -> &'a Path {
        // SAFETY: the loader's name is a C string.
        OsStr::from_bytes(unsafe { CStr::from_ptr(self.0.dlpi_name) }.to_bytes()).as_ref()
    }

    /// How many objects the process has unloaded.
    pub(crate) fn unloads(&self) -> u64 {
        self.0.dlpi_subs
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, &'a Elf64_Phdr)> {
        // SAFETY: the loader's list of program headers.
        let all = unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        let base = self.0.dlpi_addr;
        all.iter().filter(move |it| it.p_type == kind).map(move |it| {
            let start = base.wrapping_add(it.p_vaddr) as usize;
            (start..start + it.p_memsz as usize, it)
        })
    }

    /// From its first byte to its last.
    pub fn range(&self) -> Range<usize> {
        let ranges = self.segments(libc::PT_LOAD).map(|it| it.0);
        ranges.reduce(|all, next| all.start..next.end).unwrap_or_default()
    }

    /// Whether the word at `address` can be written, if the page that holds it is made so.
    pub(crate) fn is_data(&self, address: usize) -> bool {
        let mut segments = self.segments(libc::PT_LOAD);
        segments.any(|(range, it)| range.contains(&address) && it.p_flags & libc::PF_W != 0)
    }

    /// Its data that stays writable, in whole words.
    pub fn variables(&self) -> Range<usize> {
        let data = self.segments(libc::PT_LOAD).filter(|it| it.1.p_flags & libc::PF_W != 0).last();
        let data = data.map(|it| it.0).unwrap_or_default();
        data.start.max(self.sealed().end).next_multiple_of(8)..data.end & !7
    }

    /// What the loader makes read-only once it has relocated the object.
    pub(crate) fn sealed(&self) -> Range<usize> {
        self.segments(libc::PT_GNU_RELRO).next().map(|it| it.0).unwrap_or_default()
    }

    pub(crate) fn build_id(&self) -> Option<&'a [u8]> {
        use object::{NativeEndian, read::elf::NoteIterator};
        self.segments(libc::PT_NOTE).find_map(|(range, header)| {
            // SAFETY: notes lie in a loaded segment.
            let data = unsafe { slice::from_raw_parts(range.start as *const u8, range.len()) };
            type Notes<'a> = NoteIterator<'a, elf::FileHeader64<NativeEndian>>;
            let mut notes =
                Notes::new(NativeEndian, header.p_align, data).ok()?.map_while(Result::ok);
            let id = notes.find(|note| {
                note.name() == elf::ELF_NOTE_GNU
                    && note.n_type(NativeEndian) == elf::NT_GNU_BUILD_ID
            });
            Some(id?.desc())
        })
    }

    fn value(&self, tag: elf::DynamicTag) -> Option<usize> {
        let (range, _) = self.segments(libc::PT_DYNAMIC).next()?;
        // SAFETY: the dynamic section is pairs of a tag and a value.
        let all =
            unsafe { slice::from_raw_parts(range.start as *const [usize; 2], range.len() / 16) };
        Some(all.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag.0 as usize)?[1])
    }

    /// The loader adds the base to some of these values, and not to others.
    fn table<T>(&self, tag: elf::DynamicTag) -> Option<*const T> {
        let (value, base) = (self.value(tag)?, self.0.dlpi_addr as usize);
        Some(if self.range().contains(&value) { value } else { value.wrapping_add(base) } as _)
    }

    fn string(&self, at: usize) -> Option<&'a CStr> {
        // SAFETY: callers pass an offset into the string table.
        Some(unsafe { CStr::from_ptr(self.table::<c_char>(elf::DT_STRTAB)?.add(at)) })
    }

    /// The name by which other objects need it.
    pub fn soname(&self) -> Option<&'a CStr> {
        self.string(self.value(elf::DT_SONAME)?)
    }

    /// Whether it exports `name`.
    pub fn defines(&self, name: &CStr) -> bool {
        let find = || {
            let (hashes, symbols) =
                (self.table::<u32>(elf::DT_GNU_HASH)?, self.table::<Elf64_Sym>(elf::DT_SYMTAB)?);
            // SAFETY: a GNU hash table: four counts, a filter, the buckets, then the chains.
            unsafe {
                let [buckets, first, filter, _] = hashes.cast::<[u32; 4]>().read();
                let starts = hashes.add(4 + 2 * filter as usize);
                let bucket = elf::gnu_hash(name.to_bytes()).checked_rem(buckets)?;
                let start = Some(*starts.add(bucket as usize)).filter(|&it| it != 0)?;
                for index in start.. {
                    let symbol = &*symbols.add(index as usize);
                    if symbol.st_shndx != 0 && self.string(symbol.st_name as usize)? == name {
                        return Some(());
                    } else if *starts.add((buckets + index - first) as usize) & 1 != 0 {
                        break;
                    }
                }
                None
            }
        };
        find().is_some()
    }

    /// The imports whose names `wanted` picks.
    pub(crate) fn imports(&self, wanted: impl Fn(&CStr) -> bool) -> Vec<Import<'a>> {
        let relocations = |start, size, skip: usize| {
            let (start, size) = (self.table::<[usize; 3]>(start)?, self.value(size)?);
            // SAFETY: each is an offset, a symbol and a type, and an addend.
            unsafe { slice::from_raw_parts(start, size / 24) }.get(skip..)
        };
        let relative = self.value(elf::DT_RELACOUNT).unwrap_or(0);
        let lists = [
            relocations(elf::DT_RELA, elf::DT_RELASZ, relative),
            relocations(elf::DT_JMPREL, elf::DT_PLTRELSZ, 0),
        ];
        let tables =
            self.table::<Elf64_Sym>(elf::DT_SYMTAB).zip(self.table::<c_char>(elf::DT_STRTAB));
        let Some((symbols, strings)) = tables else { return Vec::new() };
        let import = |&[offset, info, addend]: &[usize; 3]| {
            let (kind, index) = (info as u32, info >> 32);
            // SAFETY: a relocation's index is that of a symbol.
            let symbol = unsafe { &*symbols.add(index) };
            let is_address = jitcache_arch::ADDRESS_RELOCATIONS.contains(&kind) && addend == 0;
            (is_address && symbol.st_shndx == 0).then_some(())?;
            // SAFETY: a symbol's name is an offset into the string table.
            let name = unsafe { CStr::from_ptr(strings.add(symbol.st_name as usize)) };
            Some(Import {
                name: wanted(name).then_some(name)?,
                version: self.needed_version(index),
                slot: offset.wrapping_add(self.0.dlpi_addr as usize),
                is_call: kind == jitcache_arch::JUMP_SLOT,
            })
        };
        lists.into_iter().flatten().flatten().filter_map(import).collect()
    }

    fn needed_version(&self, symbol: usize) -> Option<&'a CStr> {
        // SAFETY: each symbol has a version's number. Each needed file and each of its versions is
        // four words, of which the last leads to the next.
        unsafe {
            let number = *self.table::<u16>(elf::DT_VERSYM)?.add(symbol) & 0x7fff;
            let chain = |first: *const [u32; 4]| {
                let next =
                    |it: &*const [u32; 4]| ((**it)[3] != 0).then(|| it.byte_add((**it)[3] as _));
                std::iter::successors(Some(first), next)
            };
            let files = chain(self.table(elf::DT_VERNEED)?);
            let mut versions = files.flat_map(|file| chain(file.byte_add((*file)[2] as usize)));
            let found = versions.find(|&version| *version.cast::<u16>().add(3) == number)?;
            self.string((*found)[2] as usize)
        }
    }
}
