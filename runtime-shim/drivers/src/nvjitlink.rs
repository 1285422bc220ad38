//! nvJitLink, NVIDIA's run-time linker.

use std::ffi::{CStr, CString, c_char};

use crate::ffi::{Address, Error, Getter, Handle, Strings, Symbols, functions};

/// The types of input that need no compiler when they are added, and the one that lists other files.
pub const CUBIN: u32 = 1;
pub const LTO_IR: u32 = 3;
pub const INDEX: u32 = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Cubin,
    Ptx,
    Lto,
    Errors,
    Information,
}

impl Output {
    const ALL: [Self; 5] = [Self::Cubin, Self::Ptx, Self::Lto, Self::Errors, Self::Information];

    /// As in its getter's name.
    pub fn name(self) -> &'static str {
        ["LinkedCubin", "LinkedPtx", "LinkedLTOIR", "ErrorLog", "InfoLog"][self as usize]
    }
}

functions!(Steps {
    create: nvJitLinkCreate(*mut Handle, u32, Strings);
    destroy: nvJitLinkDestroy(*mut Handle);
    add_data: nvJitLinkAddData(Handle, u32, *const u8, usize, *const c_char);
    add_file: nvJitLinkAddFile(Handle, u32, *const c_char);
    complete: nvJitLinkComplete(Handle);
});

pub struct Api {
    pub steps: Steps,
    getters: [Option<Getter>; Output::ALL.len()],
}

/// The first releases have only the names with a version.
struct AnyRelease<'a, S>(&'a S);

impl<S: Symbols> Symbols for AnyRelease<'_, S> {
    fn address(&self, name: &CStr) -> Option<Address> {
        let first = || CString::new([b"__", name.to_bytes(), b"_12_0"].concat()).ok();
        self.0.address(name).or_else(|| self.0.address(&first()?))
    }
}

impl Api {
    pub fn of(library: &impl Symbols) -> Result<Self, Error> {
        let library = AnyRelease(library);
        // SAFETY: each output has such a pair of functions.
        let getter = |it: Output| unsafe {
            Getter::find(&library, &format!("nvJitLinkGet{}", it.name())).ok()
        };
        Ok(Self { steps: Steps::of(&library)?, getters: Output::ALL.map(getter) })
    }

    /// `None` for an output that this release does not know.
    pub fn getter(&self, output: Output) -> Option<Getter> {
        self.getters[output as usize]
    }
}
