//! The structures that a 64-bit, little-endian program hands to `__sycl_register_lib`.

use super::{Image, Property, Value};
use crate::budget::Budget;
use crate::error::{Error, Result};
use crate::reader::Reader;

pub(super) const KIND_SYCL: u8 = 4;
pub(super) const VERSIONS: std::ops::RangeInclusive<u16> = 1..=3;
const FORMAT_COMPRESSED: u8 = 4;

const IMAGE: &str = "a SYCL image's structure";

/// An address space that holds DPC++'s structures. Each method gives `None` for an address that is
/// not in it.
pub trait Memory<'a> {
    /// `size` bytes at `address`.
    fn bytes(&self, address: u64, size: usize) -> Option<&'a [u8]>;

    /// Bytes from `address` on that include the NUL of the string there.
    fn string(&self, address: u64) -> Option<&'a [u8]>;

    /// The pointer that is stored at `address`, after relocation.
    fn pointer(&self, address: u64) -> Option<u64> {
        self.bytes(address, 8)?.try_into().ok().map(u64::from_le_bytes)
    }
}

/// The images of the descriptor at `address`.
pub fn images_in_memory<'a>(memory: &impl Memory<'a>, address: u64) -> Result<Vec<Image<'a>>> {
    const WHAT: &str = "the SYCL descriptor";
    let structures = Structures { memory, budget: &Budget::unlimited() };
    let mut header = structures.reader(address, 4, WHAT)?;
    let (version, count) = (header.u16()?, header.u16()?);
    if !VERSIONS.contains(&version) {
        return Err(Error::Version { what: WHAT, version });
    }
    let mut next = structures.pointer(address, 8, WHAT)?;
    let images = (0..count).map(|_| {
        let image = structures.image(next)?;
        next = next.wrapping_add(binary_field(image.version) + 48);
        Ok(image)
    });
    images.collect()
}

/// Where an image's structure has the bounds of its binary. Those of its entries and its property
/// sets follow, and end it. Version 3 dropped the manifest that came before.
pub(super) fn binary_field(version: u16) -> u64 {
    if version < 3 { 48 } else { 32 }
}

pub(super) struct Structures<'s, M> {
    pub memory: &'s M,
    pub budget: &'s Budget,
}

impl<'a, M: Memory<'a>> Structures<'_, M> {
    pub fn image(&self, address: u64) -> Result<Image<'a>> {
        let mut header = self.reader(address, 4, IMAGE)?;
        let (version, [_kind, format]) = (header.u16()?, header.array()?);
        if !VERSIONS.contains(&version) {
            return Err(Error::Version { what: IMAGE, version });
        }
        let field = binary_field(version);
        let (start, size) = self.span(address, field, IMAGE)?;
        self.budget.read(size)?;
        Ok(Image {
            version,
            target: self.string(address, 8, "a SYCL image's target")?,
            compile_options: self.string(address, 16, "a SYCL image's options")?,
            link_options: self.string(address, 24, "a SYCL image's options")?,
            binary: self.bytes(start, size, "a SYCL image")?,
            compressed: format == FORMAT_COMPRESSED,
            entries: self.entries(address, field + 16)?,
            properties: self.properties(address, field + 32)?,
        })
    }

    fn entries(&self, image: u64, field: u64) -> Result<Vec<&'a str>> {
        const WHAT: &str = "a SYCL image's list of kernels";
        const NEWER_FORM: [u8; 12] = [0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 8, 0];
        let (start, size) = self.span(image, field, WHAT)?;
        // In the older form a pointer stands there, and in a file it may not be relocated yet.
        let newer = self.bytes(start, size, WHAT)?.starts_with(&NEWER_FORM) && size % 56 == 0;
        let (stride, name) = if newer { (56, 24) } else { (32, 8) };
        self.array(image, field, stride, WHAT)?
            .map(|entry| self.string(entry, name, WHAT))
            .collect()
    }

    fn properties(&self, image: u64, field: u64) -> Result<Vec<Property<'a>>> {
        const WHAT: &str = "a SYCL image's property";
        let mut properties = Vec::new();
        for address in self.array(image, field, 24, WHAT)? {
            let set = self.string(address, 0, WHAT)?;
            for property in self.array(address, 8, 32, WHAT)? {
                let mut fields = self.reader(property.wrapping_add(16), 16, WHAT)?;
                let (kind, _padding, size) = (fields.u32()?, fields.u32()?, fields.u64()?);
                let bytes = || {
                    self.budget.read(size as usize)?;
                    self.bytes(self.pointer(property, 8, WHAT)?, size as usize, WHAT)
                };
                let value = match kind {
                    1 => Value::Number(size as u32),
                    2 => Value::Bytes(bytes()?.get(8..).ok_or(Error::Damaged(WHAT))?),
                    3 => Value::Bytes(bytes()?),
                    _ => return Err(Error::Damaged(WHAT)),
                };
                properties.push(Property { set, name: self.string(property, 0, WHAT)?, value });
            }
        }
        Ok(properties)
    }

    /// The address of each element between the two pointers at `base + field`.
    fn array(
        &self,
        base: u64,
        field: u64,
        stride: usize,
        what: &'static str,
    ) -> Result<impl Iterator<Item = u64>> {
        let (start, size) = self.span(base, field, what)?;
        if size % stride != 0 {
            return Err(Error::Damaged(what));
        }
        self.bytes(start, size, what)?;
        self.budget.read(size)?;
        Ok((start..start + size as u64).step_by(stride))
    }

    /// The start and the size of what lies between the two pointers at `base + field`.
    fn span(&self, base: u64, field: u64, what: &'static str) -> Result<(u64, usize)> {
        let (start, end) = (self.pointer(base, field, what)?, self.pointer(base, field + 8, what)?);
        Ok((start, end.checked_sub(start).ok_or(Error::Damaged(what))? as usize))
    }

    fn string(&self, base: u64, field: u64, what: &'static str) -> Result<&'a str> {
        match self.pointer(base, field, what)? {
            0 => Ok(""),
            at => self.budget.c_string(self.memory.string(at).ok_or(Error::Truncated(what))?, what),
        }
    }

    fn pointer(&self, base: u64, field: u64, what: &'static str) -> Result<u64> {
        base.checked_add(field).and_then(|at| self.memory.pointer(at)).ok_or(Error::Truncated(what))
    }

    fn bytes(&self, address: u64, size: usize, what: &'static str) -> Result<&'a [u8]> {
        match size {
            0 => Ok(&[]),
            _ => self.memory.bytes(address, size).ok_or(Error::Truncated(what)),
        }
    }

    fn reader(&self, address: u64, size: usize, what: &'static str) -> Result<Reader<'a>> {
        Ok(Reader::new(self.bytes(address, size, what)?, what))
    }
}
