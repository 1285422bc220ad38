//! What a load call is given, and whether the driver would compile it. No code is read or hashed
//! here: a large framework loads thousands of fat binaries that need nothing.

use std::{ffi::CStr, slice};

use jitcache_image::{
    Format,
    fatbin::{self, Architecture, HEADER_SIZE, Kind, Scope},
};

use crate::cuda::link::WRAPPER_MAGIC;

const FAT_MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();

#[repr(C)]
struct Wrapper {
    magic: u32,
    version: u32,
    image: *const u8,
    /// In version 2, the fat binaries that `image` was linked from, up to a null pointer.
    parts: *const *const u8,
}

pub enum Image<'a> {
    /// With its NUL.
    Ptx(&'a [u8]),
    Fat(&'a [u8]),
    /// Relocatable device code. Where `linked` lacks the GPU, the driver links the parts anew.
    Linked {
        linked: &'a [u8],
        parts: Vec<&'a [u8]>,
    },
}

/// What the driver does with an image on some GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It loads finished code, or fails.
    Nothing,
    Compile,
    /// It compiles from something other than PTX, or might.
    Unknown,
}

impl<'a> Image<'a> {
    /// `None` for a cubin, and for anything that we do not know.
    ///
    /// # Safety
    /// `start` is null or an image for the driver, which outlives `'a`.
    pub unsafe fn at(start: *const u8) -> Option<Self> {
        // SAFETY: the caller's promise. No magic number holds a NUL, and PTX ends with one.
        unsafe {
            match magic(start)? {
                FAT_MAGIC => fat_binary(start).map(Self::Fat),
                WRAPPER_MAGIC => {
                    let wrapper = start.cast::<Wrapper>().read_unaligned();
                    let linked = fat_binary(wrapper.image)?;
                    match wrapper.version {
                        1 => Some(Self::Fat(linked)),
                        2 if !wrapper.parts.is_null() => {
                            let parts = (0..).map(|at| *wrapper.parts.add(at));
                            let parts = parts.take_while(|part| !part.is_null());
                            let parts =
                                parts.map(|part| fat_binary(part)).collect::<Option<_>>()?;
                            Some(Self::Linked { linked, parts })
                        }
                        _ => None,
                    }
                }
                _ => Self::of(CStr::from_ptr(start.cast()).to_bytes_with_nul()),
            }
        }
    }

    /// `bytes` ends in a NUL if it is PTX.
    pub fn of(bytes: &'a [u8]) -> Option<Self> {
        if bytes.starts_with(&FAT_MAGIC) {
            return bytes.get(..fatbin::size(bytes.first_chunk()?).ok()?).map(Self::Fat);
        }
        let text = CStr::from_bytes_until_nul(bytes).ok()?.to_bytes_with_nul();
        (Format::identify(text) == Some(Format::Ptx)).then_some(Self::Ptx(text))
    }

    /// What the driver would compile and link.
    pub fn inputs(&self) -> &[&'a [u8]] {
        match self {
            Self::Ptx(bytes) | Self::Fat(bytes) => slice::from_ref(bytes),
            Self::Linked { parts, .. } => parts,
        }
    }

    /// `ignore_cubins` is for a driver that is told to.
    pub fn need(&self, capability: u32, ignore_cubins: bool) -> Need {
        let (linked, parts) = match self {
            Self::Ptx(_) => return Need::Compile,
            Self::Fat(bytes) => (bytes, &[][..]),
            Self::Linked { linked, parts } => (linked, &parts[..]),
        };
        let kinds = |bytes: &[u8]| -> Vec<Kind> {
            let members = fatbin::members(bytes).unwrap_or_default().into_iter();
            let usable = members.filter(|it| runs_on(it.kind, it.architecture, capability));
            usable.map(|it| it.kind).filter(|&it| !(ignore_cubins && it == Kind::Cubin)).collect()
        };
        let own = kinds(linked);
        if own.contains(&Kind::Cubin) {
            return Need::Nothing;
        }
        let of_parts: Vec<_> = parts.iter().flat_map(|part| kinds(part)).collect();
        let all = || own.iter().chain(&of_parts);
        if all().any(|kind| ![Kind::Ptx, Kind::Cubin].contains(kind))
            || (!parts.is_empty() && !own.is_empty())
        {
            Need::Unknown
        } else if all().any(|&kind| kind == Kind::Ptx) {
            Need::Compile
        } else {
            Need::Nothing
        }
    }
}

fn runs_on(kind: Kind, Architecture { number, scope }: Architecture, capability: u32) -> bool {
    let is_same_family = number / 10 == capability / 10;
    match scope {
        Scope::Exact => number == capability,
        Scope::Portable if kind != Kind::Cubin => number <= capability,
        _ => is_same_family && number <= capability,
    }
}

/// # Safety
/// `start` is null, a C string, or at least four bytes long.
unsafe fn magic(start: *const u8) -> Option<[u8; 4]> {
    // SAFETY: the caller's promise.
    unsafe { (!start.is_null() && libc::strnlen(start.cast(), 4) == 4).then(|| *start.cast()) }
}

/// # Safety
/// As for [`Image::at`].
unsafe fn fat_binary<'a>(start: *const u8) -> Option<&'a [u8]> {
    // SAFETY: a fat binary has a header, and is as long as that says.
    unsafe {
        magic(start).filter(|&magic| magic == FAT_MAGIC)?;
        let size = fatbin::size(&*start.cast::<[u8; HEADER_SIZE]>()).ok()?;
        Some(slice::from_raw_parts(start, size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_runs_where_cudas_rules_of_compatibility_say() {
        for (kind, number, scope, capability, expected) in [
            (Kind::Cubin, 80, Scope::Portable, 86, true),
            (Kind::Cubin, 86, Scope::Portable, 80, false),
            (Kind::Cubin, 80, Scope::Portable, 90, false),
            (Kind::Cubin, 100, Scope::Exact, 103, false),
            (Kind::Ptx, 75, Scope::Portable, 120, true),
            (Kind::Ptx, 100, Scope::Portable, 90, false),
            (Kind::Ptx, 90, Scope::Exact, 90, true),
            (Kind::Ptx, 90, Scope::Exact, 100, false),
            (Kind::Ptx, 100, Scope::Family, 103, true),
            (Kind::Ptx, 100, Scope::Family, 120, false),
        ] {
            let architecture = Architecture { number, scope };
            assert_eq!(
                runs_on(kind, architecture, capability),
                expected,
                "{kind:?} {architecture}"
            );
        }
    }
}
