//! What a load call is given, and whether the driver would compile it. No code is read or hashed
//! here: a large framework loads thousands of fat binaries that need nothing.

use std::{borrow::Cow, ffi::CStr, slice};

use jitcache_flow::{Bypass, Reason};
use jitcache_image::{
    Format,
    fatbin::{self, Architecture, HEADER_SIZE, Kind, Member, Scope},
};

use crate::link::WRAPPER_MAGIC;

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

/// The PTX that the driver would compile.
pub struct Ptx<'a> {
    /// The whole image that it is in.
    pub image: &'a [u8],
    member: Option<Member<'a>>,
    /// What a fat binary holds for the compiler.
    pub options: &'a str,
}

impl<'a> Ptx<'a> {
    /// Without its NUL.
    pub fn text(&self) -> Result<Cow<'a, [u8]>, Bypass> {
        let contents = self.member.map_or(Ok(self.image.into()), |member| member.contents());
        let length = |text: &[u8]| memchr::memchr(0, text).unwrap_or(text.len());
        Ok(match contents.map_err(unknown)? {
            Cow::Borrowed(text) => text[..length(text)].into(),
            Cow::Owned(mut text) => {
                text.truncate(length(&text));
                text.into()
            }
        })
    }
}

fn unknown(detail: impl std::fmt::Display) -> Bypass {
    Reason::UnknownImage.because(detail)
}

fn relocatable() -> Bypass {
    Reason::RelocatableCode.because("the driver links this PTX after compiling it")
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

    /// What the driver would compile for a GPU, or why we cannot do so in its place. `None` if it
    /// loads finished code, or fails. `ignore_cubins` is for a driver that is told to.
    pub fn source(&self, capability: u32, ignore_cubins: bool) -> Option<Result<Ptx<'a>, Bypass>> {
        let (image, parts) = match self {
            Self::Ptx(image) => return Some(Ok(Ptx { image, member: None, options: "" })),
            Self::Fat(image) => (*image, None),
            Self::Linked { linked, parts } => (*linked, Some(parts)),
        };
        let usable = |bytes| {
            let mut members = fatbin::members(bytes).unwrap_or_default();
            members.retain(|it| runs_on(it.kind, it.architecture, capability));
            members.retain(|it| !(ignore_cubins && it.kind == Kind::Cubin));
            members
        };
        let own = usable(image);
        if own.iter().any(|member| member.kind == Kind::Cubin) {
            return None;
        }
        if let Some(parts) = parts {
            let mut all = parts.iter().flat_map(|part| usable(part)).chain(own);
            return all.any(|member| member.kind != Kind::Cubin).then(|| Err(relocatable()));
        }
        (!own.is_empty()).then(|| choose(image, own))
    }
}

/// The driver takes the PTX for the newest architecture, and of `sm_90` and `sm_90a` the latter.
fn choose<'a>(image: &'a [u8], mut usable: Vec<Member<'a>>) -> Result<Ptx<'a>, Bypass> {
    let rank = |it: &Member<'_>| (it.architecture.number, it.architecture.scope == Scope::Exact);
    usable.sort_by_key(rank);
    if usable.iter().any(|member| member.kind != Kind::Ptx) {
        return Err(unknown("a fat binary with more than PTX to compile"));
    }
    let has_family = usable.iter().any(|member| member.architecture.scope == Scope::Family);
    let best = match usable[..] {
        [only] => only,
        [.., second, best] if rank(&second) < rank(&best) && !has_family => best,
        _ => return Err(unknown("a fat binary with several PTX that the driver might choose")),
    };
    let options = str::from_utf8(best.ptx_options().map_err(unknown)?).map_err(unknown)?;
    if options.split_ascii_whitespace().any(|word| ["-c", "--compile-only"].contains(&word)) {
        return Err(relocatable());
    }
    Ok(Ptx { image, member: Some(best), options })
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
